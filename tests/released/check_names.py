"""Compares today's code with names.txt."""

import ast
import dis
import importlib
import inspect
import re
from inspect import Parameter
from pathlib import Path

_LINE = re.compile(r"(?P<name>[\w.:]+)(?P<parameters>\(.*\))?(?P<bases>.*)")


def released():
    """The parameters and bases of each released name, with inherited members filled in."""
    lines = map(_LINE.fullmatch, Path(__file__).with_name("names.txt").read_text().splitlines())
    names = {line["name"]: (line["parameters"], line["bases"].split(" < ")[1:]) for line in lines}
    for name, (_, bases) in list(names.items()):
        for base in bases:
            for member in [each for each in names if each.startswith(f"{base}.")]:
                names.setdefault(name + member.removeprefix(base), names[member])
    return names


def find(name):
    module, _, path = name.partition(":")
    value = importlib.import_module(f"runclerk.{module}")
    for part in path.split(".") if path else ():
        value = getattr(value, part)
    return value


def has_attribute(cls, name):
    """Whether the class has it, or its instances will."""
    if alias := getattr(inspect.getattr_static(cls, name, None), "path", None):
        return has_attribute(cls, alias.partition(".")[0])
    if hasattr(cls, name) or any(name in vars(base).get("__annotations__", ()) for base in cls.__mro__):
        return True
    constructors = (inspect.unwrap(vars(base).get("__init__")) for base in cls.__mro__)
    steps = (step for each in constructors if inspect.isfunction(each) for step in dis.get_instructions(each))
    return any(step.opname == "STORE_ATTR" and step.argval == name for step in steps)


def require_call_shapes(function, parameters):
    """Raise TypeError unless each call that fitted the released parameters still fits, and means the same."""
    if hasattr(function, "model_rebuild"):  # A deferred pydantic model shows its fields only once it is built.
        function.model_rebuild()
    old = ast.parse(f"def _{parameters.replace('=', '=0')}: ...").body[0].args
    positional = [each.arg for each in (*old.posonlyargs, *old.args)]
    named = {each.arg: each.arg for each in old.kwonlyargs if not each.arg.startswith("_")}
    needed = {each.arg: 0 for each, default in zip(old.kwonlyargs, old.kw_defaults, strict=True) if default is None}
    today = inspect.signature(function)
    today.bind(*positional[: len(positional) - len(old.defaults)], **needed)
    by_name = today.bind(*positional[: len(old.posonlyargs)], **{each.arg: each.arg for each in old.args}, **named)
    if today.bind(*positional, **named).arguments != by_name.arguments:
        raise TypeError("its parameters are in another order")
    kinds = {each.kind for each in today.parameters.values()}
    if old.vararg and Parameter.VAR_POSITIONAL not in kinds:
        raise TypeError(f"it no longer takes *{old.vararg.arg}")
    if old.kwarg and Parameter.VAR_KEYWORD not in kinds:
        raise TypeError(f"it no longer takes **{old.kwarg.arg}")


def check(name, parameters, bases):
    """Raise ImportError, AttributeError or TypeError if the name does not work as it did."""
    if "." in name.partition(":")[2]:
        owner, _, member = name.rpartition(".")
        cls = find(owner)
        if not has_attribute(cls, member):
            raise AttributeError(f"{cls.__module__}:{cls.__name__} has no {member}")
        # A method of a member is only there on an instance, where test_compat.py looks for it.
        if not parameters or "." in getattr(inspect.getattr_static(cls, member, None), "path", ""):
            return
    value = find(name)
    if parameters:
        require_call_shapes(value, parameters)
    for base in bases:
        is_public = not base.partition(":")[2].startswith("_")
        if is_public and find(base) not in value.__mro__:
            raise TypeError(f"it is no longer a subclass of {base}")


def faults():
    """A line for each released name that does not work. The members of a lost module or class are left out."""
    found = {}
    for name, (parameters, bases) in released().items():
        if not any(name.startswith((f"{lost}:", f"{lost}.")) for lost in found):
            try:
                check(name, parameters, bases)
            except (ImportError, AttributeError, TypeError) as error:
                found[name] = f"{name}{parameters or ''}: {error}"
    return list(found.values())
