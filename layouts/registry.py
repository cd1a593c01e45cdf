"""The layouts by name."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from runclerk.layouts.base import Layout
from runclerk.layouts.custom import Custom
from runclerk.layouts.recognition import DEEPEST_RUN as DEEPEST_RUN
from runclerk.layouts.recognition import Recogniser
from runclerk.layouts.recognition import Search as Search
from runclerk.layouts.recognition import address as address
from runclerk.layouts.recognition import folder_at as folder_at
from runclerk.layouts.specs import SPECS
from runclerk.layouts.tools.conductor.layout import Conductor
from runclerk.layouts.tools.devloop.layout import DevLoop
from runclerk.layouts.tools.gsd.layout import Gsd
from runclerk.layouts.tools.harness.layout import Harness
from runclerk.layouts.tools.octopus.layout import Octopus
from runclerk.layouts.tools.openspec.layout import OpenSpec
from runclerk.layouts.tools.plain.layout import ObservedPlain, Plain
from runclerk.layouts.tools.planning.layout import Planning, PlanningRoot
from runclerk.layouts.tools.ralph.layout import Ralph
from runclerk.layouts.tools.ralph_loop.layout import RalphLoop
from runclerk.schemas.layout_spec import LayoutSpec

BUILT_IN: tuple[type[Layout], ...] = (
    Ralph, Harness, Gsd, Planning, DevLoop, Octopus, OpenSpec, Conductor, RalphLoop, PlanningRoot, Plain,
    ObservedPlain,
)  # fmt: skip
"""The layouts that have code, in the order in which they are tried. Any other file in `builtin/` is all data."""
HOMES = tuple(kind.home for kind in BUILT_IN if kind.home)


def layouts(custom: Sequence[LayoutSpec]) -> dict[str, Callable[[], Layout]]:
    """A maker for each name, in the order in which they are tried. A workspace gets an instance of its own."""
    makers: dict[str, Callable[[], Layout]] = {spec.name: partial(Custom, spec) for spec in custom}
    for kind in BUILT_IN:
        makers.setdefault(kind.name, kind)
    for name, spec in SPECS.items():
        makers.setdefault(name, partial(Custom, spec))
    return makers


def reserved_names() -> set[str]:
    """Those that a user's layout cannot take. It may take an observed one's, which it then replaces."""
    return {"auto", *(kind.name for kind in BUILT_IN if not kind.spec.observed)}


def recogniser(wanted: str, custom: Sequence[LayoutSpec]) -> Recogniser:
    return Recogniser({name: make() for name, make in layouts(custom).items()}, wanted)


def search(
    path: str, wanted: str, custom: Sequence[LayoutSpec], known: Mapping[str, str] = {}, *, thorough: bool = True
) -> Search:
    """The workspaces of one project or folder. `wanted` is a layout's name or "auto"; `known` is an earlier result."""
    return recogniser(wanted, custom).search(path, known, thorough=thorough)
