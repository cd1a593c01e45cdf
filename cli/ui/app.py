"""The main screen: the runs on the left, the selected one on the right, and what each key does."""

import asyncio
import os
import shlex
import subprocess
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any, ClassVar, TypeVar

from rich.text import Text
from textual import work
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.widgets import Input, Static

from runclerk.cli import queries
from runclerk.cli.ui import operations, screens, texts
from runclerk.cli.ui.feed import Feed, Snapshot
from runclerk.cli.ui.run_list import RunList
from runclerk.cli.ui.screens import Pane
from runclerk.cli.ui.texts import Row
from runclerk.commands.session import Session
from runclerk.schemas.errors import RunclerkError
from runclerk.schemas.text import printable

Result = TypeVar("Result")
HELP = """\
The runs that need you come first. The list keeps itself up to date.

j, k, arrows   Move. PageUp, PageDown, g and G go further.
Tab            Go to the other side, to scroll it.
/              Filter by name, project, title or activity. Esc clears that.
v              List the versions of the run's files, each with a diff.
r              Restore what was overwritten. It asks first.
d              Dismiss the run until it changes again.
c              Show what agents did in the last twelve hours.
e              Open the run's plan or notes in $EDITOR.
f              Choose any file of the run to open there.
q              Go back, or quit.

blocked        It waits for you.
stalled        Its agent died or stopped, with work left.
overwritten    Its plan or notes lost most of their text.
working        Its agent is in a turn, or has just written to it.
idle           It is open, and nobody is at work on it."""
_NEEDS_RUN = ("versions", "restore", "dismiss_run", "edit", "choose_file")


class Browser(App[None]):
    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False
    AUTO_FOCUS = "RunList, Options, Pane"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("q", "quit"),
        Binding("ctrl+c", "quit", priority=True),
        Binding("question_mark", "help"),
        # This takes effect before the next key is read, so typed-ahead letters are no commands.
        Binding("slash", "filter", priority=True),
        Binding("escape", "clear_filter"),
        Binding("v", "versions"),
        Binding("r", "restore"),
        Binding("d", "dismiss_run"),
        Binding("c", "changes"),
        Binding("e", "edit"),
        Binding("f", "choose_file"),
    ]

    def __init__(self, root: str | None = None) -> None:
        super().__init__(ansi_color=True)  # Otherwise NO_COLOR gives black on black.
        self.theme = "ansi-dark"
        self._root = root
        self._feed = Feed(root)
        self._rows: list[Row] = []
        self._wanted_now = asyncio.Event()
        self.details: dict[str, Any] | None = None
        self.headline = Static(Text("Reading the runs…"), id="headline")
        self.runs = RunList()
        self.pane = Pane()
        self.filter = Input(placeholder="Filter", compact=True, select_on_focus=False)

    def compose(self) -> ComposeResult:
        yield self.headline
        yield Horizontal(self.runs, self.pane)
        yield self.filter
        yield screens.keys(
            "/ filter  v versions  r restore  d dismiss  c changes  e edit  ? help  q quit"
        )

    def on_mount(self) -> None:
        self.filter.display = False
        self._follow()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "filter":
            return len(self.screen_stack) == 1 and self.focused is not self.filter
        return action not in _NEEDS_RUN or self.runs.selected is not None

    @work
    async def _follow(self) -> None:
        while True:
            self._wanted_now.clear()
            try:
                self._show(await asyncio.to_thread(self._feed.live))
                self._show(await asyncio.to_thread(self._feed.full))
            except (RunclerkError, OSError) as error:
                self.headline.update(Text(printable(str(error)), "red"))
            self._load_details()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wanted_now.wait(), self._feed.pause)

    def _show(self, snapshot: Snapshot | None) -> None:
        if snapshot:
            notices = [(notice, "yellow") for notice in snapshot.notices[:3]]
            self.headline.update(texts.styled_lines([(snapshot.headline, "bold"), *notices]))
            self._rows = snapshot.rows
            self._apply_filter()

    def _apply_filter(self) -> None:
        words = self.filter.value.casefold().split()

        def matches(row: Row) -> bool:
            project = row["project"].rpartition("/")[2]
            text = f"{row['name']} {project} {row['title']} {texts.activity_of(row)}".casefold()
            return all(word in text for word in words)

        self.runs.show([*filter(matches, self._rows)] if words else self._rows)

    def on_run_list_moved(self) -> None:
        self._load_details()

    @work(exclusive=True, group="details")
    async def _load_details(self) -> None:
        await asyncio.sleep(0.03)  # A key that is held down loads nothing on its way.
        row = self.runs.selected
        before = self.details
        try:
            run = row and operations.address(row)
            details = await asyncio.to_thread(queries.show, run, whole_plan=True) if run else None
            text = texts.details(details) if details else Text("No runs.", "dim")
        except (RunclerkError, OSError) as error:
            details = None
            text = Text(printable(str(error)), "red")
        self.details = details
        self.pane.show(
            text, from_top=not (before and details and before["path"] == details["path"])
        )

    async def _try(
        self, function: Callable[..., Result], *arguments: Any, **options: Any
    ) -> Result | None:
        """Call a slow function in a thread. If it fails, say why and return None."""
        try:
            return await asyncio.to_thread(function, *arguments, **options)
        except (RunclerkError, OSError) as error:
            self.notify(printable(str(error)), severity="error", markup=False, timeout=10)
            return None

    async def _change(self, function: Callable[..., str], *arguments: Any) -> None:
        said = await self._try(function, *arguments)
        if said:
            self.notify(printable(said), markup=False)
        self._feed.expire()
        self._wanted_now.set()

    def _selected_run(self) -> str:
        assert self.runs.selected
        return operations.address(self.runs.selected)

    def action_help(self) -> None:
        self.push_screen(screens.Page(Text(HELP)))

    def action_filter(self) -> None:
        self.filter.display = True
        self.screen.set_focus(self.filter)

    def action_clear_filter(self) -> None:
        self.filter.value = ""
        self.on_input_submitted()

    def on_input_changed(self) -> None:
        self._apply_filter()

    def on_input_submitted(self) -> None:
        self.filter.display = bool(self.filter.value)
        self.runs.focus()

    @work(exclusive=True, group="keys")
    async def action_changes(self) -> None:
        lines = await self._try(operations.changes, self._root)
        if lines:
            self.push_screen(screens.Page(texts.styled_lines(lines)))

    @work(exclusive=True, group="keys")
    async def action_versions(self) -> None:
        await self._choose_version(self._selected_run())

    async def _choose_version(self, run: str) -> None:
        versions = await self._try(queries.history, run)
        if versions == []:
            self.notify("This run has no versions yet; the daemon or `runclerk sync` makes them.")
        if not versions:
            return
        chosen = await self.push_screen_wait(screens.Versions(run, versions))
        if chosen:
            await self._change(operations.restore, run, chosen["file"], chosen["version"])

    @work(exclusive=True, group="keys")
    async def action_restore(self) -> None:
        """Undo the run's overwrites. If it has none, let the user choose a version."""
        run = self._selected_run()
        details = await self._try(queries.show, run)
        findings = details["finding_details"] if details else []
        paths = [finding["path"] for finding in findings if finding["code"] == "overwritten"]
        for path in paths:
            question = f"Restore {os.path.basename(path)} as it was before it was overwritten?"
            if await self.push_screen_wait(screens.Question(f"{question} {screens.KEPT}")):
                await self._change(operations.restore, run, path, None)
        if details and not paths:
            await self._choose_version(run)

    @work(group="writes")
    async def action_dismiss_run(self) -> None:
        run = self._selected_run()
        question = screens.Question("Accept the overwrite? The lost text stays in the history.")
        is_overwritten = self.runs.selected and self.runs.selected["overwritten"]
        if not is_overwritten or await self.push_screen_wait(question):
            await self._change(operations.dismiss, run)

    @work(exclusive=True, group="keys")
    async def action_edit(self) -> None:
        await self._edit(may_choose=False)

    @work(exclusive=True, group="keys")
    async def action_choose_file(self) -> None:
        await self._edit(may_choose=True)

    async def _edit(self, *, may_choose: bool) -> None:
        details = await self._try(queries.show, self._selected_run())
        files = [file["path"] for file in details["files"]] if details else []
        if not (details and files):
            return
        main = [name for name in (details["plan_file"], details["narrative_file"]) if name in files]
        if main and not may_choose:
            file: str | None = main[0]
        else:
            file = await self.push_screen_wait(screens.FileChoice(files))
        if file:
            path = details["path"]
            self.open_in_editor(f"{path}/{file}" if os.path.isdir(path) else path)

    def open_in_editor(self, path: str) -> None:
        editor = os.environ.get("EDITOR") or os.environ.get("VISUAL") or "vi"
        with nullcontext() if self.is_headless else self.suspend():
            code = subprocess.run(f"{editor} {shlex.quote(path)}", shell=True).returncode
        if code:
            self.notify(
                f"{editor} exited with {code}; set $EDITOR.", severity="error", markup=False
            )
        self._wanted_now.set()


def browse(root: str | None) -> None:
    """Run the browser until the user quits. A faulty ROOT or settings file is reported first."""
    with Session() as session:
        given = session.environment.config.given_roots([root] if root else [])
    Browser(given[0].path if given else None).run()
