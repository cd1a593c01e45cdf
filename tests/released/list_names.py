"""Prints the public Python names of the source in a folder, with their parameters. This is names.txt.

A line is `module`, `module:name` or `module:Class.member`. What can be called has its parameters after it, with `=`
on those that may be left out. A class also has `< module:Base` for each base, whose members it inherits.
"""

import ast
import importlib
import inspect
import sys
from pathlib import Path


def defined(body):
    """The syntax node of each name that a module or class defines. A class's include those set in `__init__`."""
    found = {}
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            found[node.name] = node
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            found |= {each.id: node for each in ast.walk(node) if _is_stored(each, ast.Name)}
        elif isinstance(node, ast.If | ast.Try):
            found |= defined(node.body)
    for node in ast.walk(found["__init__"]) if "__init__" in found else ():
        if _is_stored(node, ast.Attribute) and ast.unparse(node.value) == "self":
            found[node.attr] = node
    return {name: node for name, node in found.items() if not name.startswith("_")}


def _is_stored(node, kind):
    return isinstance(node, kind) and isinstance(node.ctx, ast.Store)


def parameters(function):
    if hasattr(function, "model_rebuild"):  # A deferred pydantic model shows its fields only once it is built.
        function.model_rebuild()
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):  # A property, or a class with a built-in constructor.
        return ""
    bare = [
        each.replace(annotation=each.empty, default=each.empty if each.default is each.empty else ...)
        for each in signature.parameters.values()
    ]
    return str(inspect.Signature(bare)).replace("=Ellipsis", "=")


def describe(module_name, source):
    module = importlib.import_module(f"runclerk.{module_name}")
    yield module_name
    for name, node in defined(ast.parse(source).body).items():
        if not hasattr(module, name):  # It is for another platform.
            continue
        value, line = getattr(module, name), f"{module_name}:{name}"
        if not isinstance(node, ast.ClassDef):
            yield line + (parameters(value) if isinstance(node, ast.FunctionDef) else "")
            continue
        bases = [base for base in value.__mro__[1:] if base.__module__.startswith("runclerk.")]
        is_protocol = vars(value).get("_is_protocol")
        yield " < ".join(
            [line + ("" if is_protocol else parameters(value))]
            + [f"{base.__module__.removeprefix('runclerk.')}:{base.__name__}" for base in bases]
        )
        for member, child in defined(node.body).items():
            yield f"{line}.{member}" + (
                parameters(getattr(value, member)) if isinstance(child, ast.FunctionDef) else ""
            )


def listing(folder):
    """The lines for the source in `folder`. This process must not have imported runclerk yet."""
    sys.path.insert(0, str(folder))
    for file in sorted(folder.glob("runclerk/*/*.py")):
        if file.stem != "__main__":
            yield from describe(f"{file.parent.name}.{file.stem}".removesuffix(".__init__"), file.read_text())


if __name__ == "__main__":
    print(*listing(Path(sys.argv[1])), sep="\n")
