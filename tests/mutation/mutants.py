"""Makes the mutants of a module: mutmut's, and a few more that take a guard or a step away."""

import ast
import inspect
import re
import sys
from typing import NamedTuple

from mutmut.mutation.file_mutation import create_mutations

_PACKAGES = r"(storage(\.\w+)?|history\.store|git|engine\.hooks)"
_ERRORS = {"Problem": 2, "Finding": 2} | dict.fromkeys(
    ["Busy", "OverLimit", "ValueError", "FileExistsError", "PermissionError", "ProcessLookupError"],
    0,
)
"""From which argument on an error has only words for people."""


class Mutant(NamedTuple):
    module: str
    owner: str
    """The function, `Class.method` or constant that it changes."""
    lines: range
    change: str
    definition: ast.stmt
    original: ast.stmt

    @property
    def name(self):
        return f"{self.module}.{self.owner}: {self.change}"

    def activate(self):
        """Put it in place in this process, for all who have imported the original."""
        module = next(
            each
            for name, each in sys.modules.items()
            if re.fullmatch(rf"runclerk\.{_PACKAGES}\.{self.module}", name)
        )
        *holder, name = self.owner.split(".")
        tree, made = ast.parse("".join(f"class {outer}: pass" for outer in holder)), {}
        (tree.body[0] if holder else tree).body = [self.definition]
        exec(compile(tree, module.__file__, "exec"), vars(module), made)
        if not isinstance(self.definition, ast.FunctionDef):
            for name, value in made.items():
                original = getattr(module, name)
                for user in [
                    user for key, user in sys.modules.items() if key.startswith("runclerk.")
                ]:
                    if vars(user).get(name, made) is original:
                        setattr(user, name, value)
            return
        old = vars(getattr(module, holder[0]) if holder else module)[name]
        old = inspect.unwrap(getattr(old, "fget", None) or getattr(old, "func", old))
        new = vars(made[holder[0]])[name] if holder else made[name]
        old.__code__, old.__defaults__, old.__kwdefaults__ = (
            new.__code__,
            new.__defaults__,
            new.__kwdefaults__,
        )


def _span(node):
    return node.lineno, node.col_offset, node.end_lineno, node.end_col_offset


def _by_mutmut(source):
    module, mutations, _, _ = create_mutations("", source)
    for mutation in mutations:
        at = mutation.source_span
        yield (
            (at.start_line, at.start_column, at.end_line, at.end_column),
            module.code_for_node(mutation.mutated_node),
        )


def _removals(tree):
    """mutmut never drops a statement or a condition, and that is how a guard or an fsync goes
    missing.
    """
    for node in ast.walk(tree):
        is_call = isinstance(node, ast.Expr) and not isinstance(node.value, ast.Constant)
        if is_call or isinstance(node, ast.Raise | ast.Continue | ast.Break | ast.Return):
            yield _span(node), "pass"
        elif isinstance(node, ast.If | ast.comprehension):
            for test in [node.test] if isinstance(node, ast.If) else node.ifs:
                yield from ((_span(test), truth) for truth in ("True", "False"))
        elif isinstance(node, ast.BoolOp):
            yield from ((_span(value), str(isinstance(node.op, ast.And))) for value in node.values)
        elif isinstance(node, ast.withitem) and node.optional_vars is None:
            yield (
                _span(node.context_expr),
                'memoryview(b"")',
            )  # A context manager that does nothing.


def _definitions(tree):
    for node in tree.body:
        if isinstance(node, ast.ClassDef):
            yield from (
                (f"{node.name}.{one.name}", one)
                for one in node.body
                if isinstance(one, ast.FunctionDef)
            )
        elif isinstance(node, ast.FunctionDef):
            yield node.name, node
        elif isinstance(node, ast.Assign) and ast.unparse(node.targets[0]).isupper():
            yield ast.unparse(node.targets[0]).strip("()").replace(", ", "|"), node


class _WithoutWording(ast.NodeTransformer):
    """A mutant does not count if it changes only a message, a `strict=`, or a keyword's False into
    None.
    """

    def visit_Call(self, node):
        if getattr(node.func, "id", None) in _ERRORS:
            node.args = node.args[: _ERRORS[node.func.id]]
        return self.generic_visit(node)

    def visit_keyword(self, node):
        is_off = isinstance(node.value, ast.Constant) and node.value.value is False
        return (
            None
            if node.arg == "strict"
            else ast.keyword(node.arg, ast.Constant(None))
            if is_off
            else node
        )

    def visit_Assign(self, node):
        return (
            None
            if getattr(node.targets[0], "id", None) in ("message", "fix")
            else self.generic_visit(node)
        )


def _meaning(text):
    return ast.dump(_WithoutWording().visit(ast.parse(text)))


def _difference(old, new):
    """`old -> new`, cut down to what differs and a little on each side."""
    old, new = (re.findall(r"\w+\s?|\S\s?", " ".join(text.split())) for text in (old, new))
    while len(old) > 3 and len(new) > 3 and old[:4] == new[:4]:
        old, new = old[1:], new[1:]
    while len(old) > 3 and len(new) > 3 and old[-3:] == new[-3:]:
        old, new = old[:-1], new[:-1]
    return f"{''.join(old).strip()} -> {''.join(new).strip()}"


def mutants_of(module, path, wanted):
    source = re.sub(
        r"(?m)^ *@.*$", "", path.read_text()
    )  # mutmut passes over a function that has a decorator.
    tree, lines = ast.parse(source), source.splitlines(keepends=True)
    definitions = [
        (owner, node) for owner, node in _definitions(tree) if wanted(f"{module}.{owner}")
    ]
    edits = definitions and sorted([*_by_mutmut(source), *_removals(tree)])
    for owner, node in definitions:
        top, bottom = node.lineno - 1, node.end_lineno
        heading = "\n" * (top - 1) + ("if 1:\n" if node.col_offset else "\n")
        seen = {_meaning(heading + "".join(lines[top:bottom])).lower()}
        for (first, start, last, end), replacement in (
            edit for edit in edits if top < edit[0][0] <= bottom
        ):
            old = "".join(lines[first - 1 : last])
            new = lines[first - 1][:start] + replacement + lines[last - 1][end:]
            text = heading + "".join([*lines[top : first - 1], new, *lines[last:bottom]])
            try:
                meaning = _meaning(text)
            except SyntaxError:
                continue
            if (
                meaning.lower() not in seen
            ):  # A string in another letter case adds nothing to one in "XX".
                seen.add(meaning.lower())
                definition = ast.parse(text).body[0]
                definition = definition.body[0] if node.col_offset else definition
                yield Mutant(
                    module, owner, range(first, last + 1), _difference(old, new), definition, node
                )
