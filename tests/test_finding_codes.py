"""Every finding code is in the manual and has a test."""

import ast
import re
from functools import cache

import pytest
from support import REPOSITORY

from runclerk.schemas.errors import FAILURES

_CODE = re.compile(r"[a-z]+(-[a-z]+)*")
_MAKES_A_FINDING = re.compile(r"Finding|Problem|_?report|__init__")


def _codes_at(node):
    """Codes are given as the first argument of a finding, or under the name `code`."""
    match node:
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name), args=[first, _, _, *_]):
            given = [first] if _MAKES_A_FINDING.fullmatch(name) else []
        case (
            ast.keyword(arg="code", value=value)
            | ast.Assign(targets=[ast.Name(id="code")], value=value)
        ):
            given = [value]
        case _:
            given = []
    for value in given:
        for choice in (value.body, value.orelse) if isinstance(value, ast.IfExp) else (value,):
            if isinstance(choice, ast.Constant) and _CODE.fullmatch(str(choice.value)):
                yield choice.value


@cache
def source():
    packages = re.search(r"(?m)^SOURCE := (.*)", (REPOSITORY / "Makefile").read_text())[1].split()
    return [
        path.read_text() for package in packages for path in (REPOSITORY / package).rglob("*.py")
    ]


@cache
def in_source():
    texts = (text for text in source() if re.search(r"Finding|Problem|report|code", text))
    return FAILURES | {
        code for text in texts for node in ast.walk(ast.parse(text)) for code in _codes_at(node)
    }


@cache
def in_manual():
    """The first column of each table of findings, and the codes of `verify`."""
    docs = REPOSITORY / "docs"
    text = "\n".join(path.read_text() for path in [docs / "findings.md", *docs.glob("layout*.md")])
    tables = re.findall(r"(?m)^\| (?:Code|Finding) \|.*\n((?:\|.*\n)+)", text)
    cells = re.findall(r"(?m)^\|([^|]*)", "".join(tables)) + re.findall(
        r"codes of its own: (.*)", text
    )
    return set(re.findall(r"`([^`]+)`", "".join(cells)))


def test_every_code_is_in_the_manual():
    assert {"bad-state", "disk-full", "owned-elsewhere", "stale"} < in_source()
    assert not in_source() - in_manual()


def test_the_manual_has_no_code_that_is_never_raised():
    assert not {
        code
        for code in in_manual() - in_source()
        if not any(f'"{code}"' in text for text in source())
    }


def test_every_code_has_a_test():
    tests = "".join(
        path.read_text()
        for path in (REPOSITORY / "tests").rglob("test_*.py")
        if not path.samefile(__file__)
    )
    assert not {code for code in in_source() | in_manual() if f'"{code}"' not in tests}


@pytest.mark.parametrize(
    "line",
    [
        'run.report("new", path, message, fix)',
        'raise Problem("new" if a else other, path, message, fix)',
        'run.document(path, code="new")',
        'code = "new"',
    ],
)
def test_a_new_code_is_seen(line):
    assert [code for node in ast.walk(ast.parse(line)) for code in _codes_at(node)] == ["new"]
