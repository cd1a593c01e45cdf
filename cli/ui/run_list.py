"""The list of runs. It draws only the lines in view, so 20,000 runs cost no more than ten."""

from typing import ClassVar

from rich.style import Style
from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from runclerk.cli.ui import texts
from runclerk.cli.ui.texts import Row

_LINES = 2
_FAR = 10**9


def _index_of(run: Row, rows: list[Row]) -> int | None:
    """Return where a run is in the list. It may share its folder, or have moved to another."""
    for keys in (("path", "name"), ("path",), ("id", "project", "worktree")):
        for index, row in enumerate(rows):
            if row[keys[0]] == run[keys[0]] and all(row[key] == run[key] for key in keys):
                return index
    return None


class RunList(ScrollView, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down,j", "move(1)", show=False),
        Binding("up,k", "move(-1)", show=False),
        Binding("pagedown", "page(1)", show=False),
        Binding("pageup", "page(-1)", show=False),
        Binding("end,G", f"move({_FAR})", show=False),
        Binding("home,g", f"move({-_FAR})", show=False),
    ]

    class Moved(Message):
        """Another run is selected."""

    def __init__(self) -> None:
        super().__init__()
        self.rows: list[Row] = []
        self.index = 0

    @property
    def selected(self) -> Row | None:
        return self.rows[self.index] if self.rows else None

    def show(self, rows: list[Row]) -> None:
        """Replace the rows. The selection stays on its run, wherever that has gone in the list."""
        before = self.selected
        index = _index_of(before, rows) if before else None
        has_moved = index != self.index
        self.rows = rows
        self.index = max(0, min(self.index if index is None else index, len(rows) - 1))
        self.virtual_size = Size(0, _LINES * len(rows))
        if has_moved:
            self.call_after_refresh(self.action_move, 0)
        self.refresh()

    def action_move(self, by: int) -> None:
        self.index = max(0, min(self.index + by, len(self.rows) - 1))
        self.scroll_to_region(
            Region(0, _LINES * self.index, 1, _LINES), animate=False, immediate=True, force=True
        )
        self.refresh()
        self.post_message(self.Moved())

    def action_page(self, by: int) -> None:
        self.action_move(by * (self.size.height // _LINES))

    def on_click(self, event: events.Click) -> None:
        self.action_move((self.scroll_offset.y + event.y) // _LINES - self.index)

    def render_line(self, y: int) -> Strip:
        index, part = divmod(self.scroll_offset.y + y, _LINES)
        width = self.scrollable_content_region.width
        if index >= len(self.rows):
            return Strip.blank(width, self.rich_style)
        text = texts.run_lines(self.rows[index], width)[part]
        is_marked = index == self.index and part == 0
        if is_marked:
            text = Text(f">{text.plain[1:]}")
        strip = Strip(text.render(self.app.console)).adjust_cell_length(width)
        return strip.apply_style(self.rich_style + Style(reverse=is_marked))
