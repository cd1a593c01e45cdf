"""Parsing within limits, and editing another tool's JSON without disturbing it."""

import pytest

from runclerk.storage import documents
from runclerk.storage.documents import edit_json, parse


@pytest.mark.parametrize(
    ("before", "values", "after"),
    [
        ('{"a": 1,\r\n\t"b" : 2.50 }\n', {("a",): "é"}, '{"a": "é",\r\n\t"b" : 2.50 }\n'),
        (' \n{"a":1,"a":2,"z":{}}', {("a",): None}, ' \n{"a":1,"a":null,"z":{}}'),
        (
            '{"a": {"a": "}", "b": [1]}, "b": 1}',
            {("a", "b"): 7},
            '{"a": {"a": "}", "b": 7}, "b": 1}',
        ),
        ('{"a": 1\n}', {("b",): [2], ("a",): 3}, '{"a": 3, "b": [2]\n}'),
        ('{"a": { }}', {("a", "b"): 1}, '{"a": {"b": 1 }}'),
        ('{"a": {"b": {}}}', {("a", "b", "c"): 1}, '{"a": {"b": {"c": 1}}}'),
        ("{}", {("a",): "caf\udce9"}, '{"a": "caf\\udce9"}'),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_edit_keeps_every_other_byte(before, values, after, encoding):
    assert edit_json(before.encode(encoding), values) == after.encode(encoding)


def test_what_is_written_reads_back_the_same():
    document = {"név": ["caf\udce9"]}
    assert documents.pretty(document) == '{\n  "név": [\n    "caf\\udce9"\n  ]\n}\n'.encode()
    assert parse("a.json", documents.encode(documents.compact(document))) == document


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.b.JSON", '{"at": "2026-01-01", "n": [1]}'.encode("utf-16")),
        ("a.b.YAML", b"at: 2026-01-01\nn: [1]"),
        ("a.yml", b"at: 2026-01-01\nn: [1]"),
        ("a.toml", 'at = "2026-01-01"\nn = [1]'.encode("utf-8-sig")),
    ],
)
def test_the_ending_picks_the_format_and_times_stay_text(name, content):
    assert parse(name, content) == {"at": "2026-01-01", "n": [1]}


@pytest.fixture
def small_limits(monkeypatch):
    limits = {
        "NESTING": 3,
        "CONTAINER": 4,
        "VALUE": 4,
        "TOML": 10,
        "YAML_ALIAS": 2,
        "YAML_NODE": 10,
    }
    for name, limit in limits.items():
        monkeypatch.setattr(documents, f"{name}_LIMIT", limit)


@pytest.mark.parametrize(
    ("name", "within", "beyond", "cause"),
    [
        ("a.json", '[{"a": []}]', '[{"a": [[]]}]', "levels deep"),
        ("a.json", '[[], {}, [], "[[{{"]', "[[], {}, [], {}]", "lists and objects"),
        ("a.json", '[1, 2, 3, 4, ",,"]', "[1, 2, 3, 4, 5, 6]", "values"),
        ("a.toml", "a = 123456", "a = 1234567", "limit for TOML"),
        ("a.yaml", "[[[]]]", "[[[[]]]]", "levels deep"),
        ("a.yaml", "[&a 1, *a, *a]", "[&a 1, *a, *a, *a]", "aliases"),
        ("a.yaml", "[0, &a [1, 2, 3], *a]", "[0, &a [1, 2, 3], *a, 4]", "values"),
        ("a.yaml", "[&a 1, *a, 3, 4, 5, 6, 7, 8, 9]", "&a [*a]", "values"),
        ("a.yaml", f"'{'1' * 1001}'", "1" * 1001, "digits"),
        ("a.yaml", "!!bool yes", "!!bool perhaps", "type"),
        ("a.yaml", "[]", "[", "line 2"),
    ],
    ids=range(11),
)
def test_limits(small_limits, name, within, beyond, cause):
    assert parse(name, within.encode()) is not None
    with pytest.raises(ValueError, match=cause):
        parse(name, beyond.encode())
