"""The layouts by name."""

from collections.abc import Callable, Sequence
from functools import partial

from runclerk.layouts.base import Layout
from runclerk.layouts.custom import Custom
from runclerk.layouts.recognition import Recogniser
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
    Ralph, Harness, Gsd, Planning, DevLoop, Octopus, OpenSpec, Conductor, RalphLoop, PlanningRoot,
    Plain, ObservedPlain,
)  # fmt: skip
"""The layouts that have code, in the order in which they are tried.

Any other folder in `tools/` is all data.
"""


def layouts(custom: Sequence[LayoutSpec]) -> dict[str, Callable[[], Layout]]:
    """Return a factory for each layout name, in the order in which layouts are tried.

    Each workspace gets an instance of its own.
    """
    makers: dict[str, Callable[[], Layout]] = {spec.name: partial(Custom, spec) for spec in custom}
    for kind in BUILT_IN:
        makers.setdefault(kind.name, kind)
    for name, spec in SPECS.items():
        makers.setdefault(name, partial(Custom, spec))
    return makers


def reserved_names() -> set[str]:
    """Return the names that a user's layout cannot take.

    It may take the name of an observed layout, which it then replaces.
    """
    return {"auto", *(kind.name for kind in BUILT_IN if not kind.spec.observed)}


def recogniser(wanted: str, custom: Sequence[LayoutSpec]) -> Recogniser:
    """Return a Recogniser for all layouts. `wanted` is a layout's name or "auto"."""
    return Recogniser({name: make() for name, make in layouts(custom).items()}, wanted)
