"""Adds the old names of table.py to a module that has just been imported.

A row whose target has gone is skipped here and reported by the tests, so that it can never stop runclerk itself.
"""

from collections.abc import Callable
from functools import update_wrapper, wraps
from importlib import import_module
from operator import attrgetter
from types import FunctionType, ModuleType
from typing import Any

from runclerk.compat.table import KEYWORDS, MEMBERS, NAMES

Renames = dict[str, str]
"""New names by old name."""
_CO_VARKEYWORDS = 0x08
"""As in `inspect`, which is slow to import."""


def add_aliases(module: ModuleType) -> None:
    name = module.__name__.removeprefix("runclerk.")
    prefix = f"{name}:"
    keywords = {key.removeprefix(prefix): row for key, row in KEYWORDS.items() if key.startswith(prefix)}
    members = {key.removeprefix(prefix): row for key, row in MEMBERS.items() if key.startswith(prefix)}
    for owner in {key.partition(".")[0] for key in (*keywords, *members)} & vars(module).keys():
        value = getattr(module, owner)
        if isinstance(value, type):
            methods = {key.partition(".")[2]: row for key, row in keywords.items() if key.startswith(f"{owner}.")}
            _alias_class(value, members.get(owner, {}), methods)
        else:
            setattr(module, owner, _with_old_keywords(value, keywords.get(owner, {})))
    if name in NAMES:
        _alias_names(module, NAMES[name])


# Functions, classes and constants


def _locate(target: str) -> tuple[ModuleType, str]:
    module, _, name = target.partition(":")
    return import_module(f"runclerk.{module}"), name


def _alias_names(module: ModuleType, row: Renames) -> None:
    """Make each old name a property of the module, so that it imports nothing until used and a patch carries."""

    def forward(target: str) -> property:
        return property(
            lambda _: getattr(*_locate(target)),
            lambda _, value: setattr(*_locate(target), value),
            lambda _: delattr(*_locate(target)),
        )

    def names(_: ModuleType) -> list[str]:
        return sorted({*vars(module), *row})

    attributes = {old: forward(target) for old, target in row.items() if old not in vars(module)}
    everything = property(lambda _: [name for name in names(module) if not name.startswith("_")])
    module.__class__ = type("module", (ModuleType,), {**attributes, "__dir__": names, "__all__": everything})


# Members


class _Attribute:
    """An old member that stands for a member, or for a member of a member."""

    def __init__(self, path: str) -> None:
        self.path, self._get = path, attrgetter(path)

    def __get__(self, instance: object, owner: type) -> Any:
        if instance is None:
            return getattr(owner, self.path, self)
        return getattr(instance, "_overridden", {}).get(self.path) or self._get(instance)

    def __set__(self, instance: object, value: object) -> None:
        holder, _, name = self.path.rpartition(".")
        setattr(attrgetter(holder)(instance) if holder else instance, name, value)

    def __call__(self, instance: object, /, *arguments: Any, **keywords: Any) -> Any:
        """For `Class.method(instance)`."""
        return self.__get__(instance, type(instance))(*arguments, **keywords)


def _carry_overrides(cls: Any, moved: dict[str, _Attribute]) -> None:
    """Where a subclass or a patch replaces a method that has moved to a part, have each new instance's part use it."""
    initialise = cls.__init__

    @wraps(initialise)
    def __init__(self: Any, *arguments: Any, **keywords: Any) -> None:
        initialise(self, *arguments, **keywords)
        for old, alias in moved.items():
            if isinstance(getattr(type(self), old), FunctionType):
                vars(self).setdefault("_overridden", {})[alias.path] = alias.__get__(self, cls)  # For `super()`.
                alias.__set__(self, getattr(self, old))

    cls.__init__ = __init__


class _Adapter:
    """An old member that a function of another module plays."""

    def __init__(self, target: str) -> None:
        self._target = target

    def __get__(self, instance: object, owner: type) -> Any:
        function = getattr(*_locate(self._target))
        if instance is not None:
            return function.__get__(instance, owner)

        def method(self: object, *arguments: Any, **keywords: Any) -> Any:
            return function(self, *arguments, **keywords)

        first = getattr(function, "__wrapped__", function).__code__.co_varnames[0]
        method.__wrapped__ = _ReleasedSignature(function, {"self": first})  # type: ignore[attr-defined]
        return method


def _alias_class(cls: type, members: Renames, keywords: dict[str, Renames]) -> None:
    methods = {old: new for old, new in members.items() if isinstance(getattr(cls, new, None), FunctionType)}
    for old in members.keys() - methods.keys():
        setattr(cls, old, _Adapter(members[old]) if ":" in members[old] else _Attribute(members[old]))

    def link(each: Any) -> None:
        _link_methods(each, methods, keywords)
        for subclass in each.__subclasses__():
            link(subclass)

    earlier_hook = vars(cls).get("__init_subclass__")

    def on_subclass(subclass: Any, /, **options: Any) -> None:
        if earlier_hook:
            earlier_hook.__func__(subclass, **options)
        else:
            super(cls, subclass).__init_subclass__(**options)  # type: ignore[arg-type]
        link(subclass)

    link(cls)
    if moved := {old: vars(cls)[old] for old, new in members.items() if "." in new and ":" not in new}:
        _carry_overrides(cls, moved)
    cls.__init_subclass__ = classmethod(on_subclass)  # type: ignore[assignment]


def _link_methods(cls: type, methods: Renames, keywords: dict[str, Renames]) -> None:
    """Put each renamed method in a class under both its names, whichever of them the class or a mixin defines.

    So runclerk calls an override that has the old name, and `super()` finds the next class's under either name.
    """
    for old, new in methods.items():
        nearest = next(vars(base) for base in cls.__mro__ if old in vars(base) or new in vars(base))
        if old not in nearest:
            setattr(cls, old, _with_old_keywords(nearest[new], keywords.get(new, {})))
        elif new not in nearest:
            setattr(cls, new, nearest[old])
    for name in keywords.keys() - methods.values():
        if name == "__new__" and name in vars(cls):
            setattr(cls, name, staticmethod(_with_old_keywords(cls.__new__, keywords[name])))
        elif name in vars(cls):
            setattr(cls, name, _with_old_keywords(vars(cls)[name], keywords[name]))


# Parameters


class _ReleasedSignature:
    """Shows `inspect` a function's old parameter names. It is worked out only when asked for."""

    def __init__(self, function: Callable[..., Any], renames: Renames) -> None:
        self.__wrapped__, self._old_names = function, {new: old for old, new in renames.items()}

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.__wrapped__(*arguments, **keywords)

    @property
    def __signature__(self) -> Any:
        import inspect

        signature = inspect.signature(self.__wrapped__)
        renamed = [each.replace(name=self._old_names.get(name, name)) for name, each in signature.parameters.items()]
        return signature.replace(parameters=renamed)


def _with_old_keywords(function: Any, renames: Renames) -> Any:
    """The function, taking its parameters by their old names too. One that has them already is left as it is."""
    if not isinstance(function, FunctionType):
        return function
    code = function.__code__
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    takes_any = code.co_flags & _CO_VARKEYWORDS
    renames = {old: new for old, new in renames.items() if old not in parameters and (takes_any or new in parameters)}
    if not renames:
        return function

    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        if keywords:
            # `dataclasses.replace` passes the new name as well, with the value that is to be replaced.
            keywords |= {new: keywords.pop(old) for old, new in renames.items() if old in keywords}
        return function(*arguments, **keywords)

    update_wrapper(wrapper, function)
    wrapper.__wrapped__ = _ReleasedSignature(function, renames)  # type: ignore[attr-defined]
    return wrapper
