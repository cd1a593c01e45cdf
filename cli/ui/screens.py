"""The screens that open over the list: a page of text, a question, a choice, and the versions."""

import asyncio
from typing import Any, ClassVar

from rich.text import Text
from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import OptionList, Static

from runclerk.cli import run_tables
from runclerk.cli.ui import operations, texts
from runclerk.schemas.errors import RunclerkError
from runclerk.schemas.text import printable

KEPT = "What is there now is kept as a version."
_CLOSE = Binding("escape,q", "dismiss")
_MOST_VERSIONS = 500


def keys(line: str) -> Static:
    """Return the bottom line. Each key is two spaces from the words of the one before."""
    text = Text(line, no_wrap=True)
    text.highlight_regex(r"(?:^| {2})\S+", "bold")
    return Static(text, classes="keys")


class Pane(VerticalScroll):
    """Text that scrolls."""

    BINDINGS: ClassVar[list[BindingType]] = [("j", "scroll_down", ""), ("k", "scroll_up", "")]

    def __init__(self, text: Text | None = None) -> None:
        self._body = Static(text or Text())
        super().__init__(self._body)

    def show(self, text: Text, *, from_top: bool = True) -> None:
        self._body.update(text)
        if from_top:
            self.scroll_home(animate=False)


class Options(OptionList):
    BINDINGS: ClassVar[list[BindingType]] = [("j", "cursor_down", ""), ("k", "cursor_up", "")]

    def __init__(self, labels: list[str]) -> None:
        super().__init__(*(Text(printable(label)) for label in labels), markup=False)


class Page(ModalScreen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [_CLOSE, ("question_mark", "dismiss", "")]

    def __init__(self, text: Text) -> None:
        super().__init__()
        self._text = text

    def compose(self) -> ComposeResult:
        yield Pane(self._text)
        yield keys("j/k scroll  q back")


class Question(ModalScreen[bool]):
    BINDINGS: ClassVar[list[BindingType]] = [
        ("y", "dismiss(True)", ""),
        ("n,q,escape", "dismiss(False)", ""),
    ]

    def __init__(self, question: str) -> None:
        super().__init__()
        self._question = question

    def compose(self) -> ComposeResult:
        yield Static(
            Text.assemble(
                printable(self._question), "\n\n", ("y", "bold"), " yes  ", ("n", "bold"), " no"
            )
        )


class FileChoice(ModalScreen[str | None]):
    BINDINGS: ClassVar[list[BindingType]] = [_CLOSE]

    def __init__(self, files: list[str]) -> None:
        super().__init__()
        self._files = files

    def compose(self) -> ComposeResult:
        yield Options(self._files)
        yield keys("j/k move  Enter open in the editor  q back")

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(self._files[event.option_index])


class Versions(ModalScreen[dict[str, Any] | None]):
    """The versions of a run's files, each with its diff. Its result is the one to restore."""

    BINDINGS: ClassVar[list[BindingType]] = [_CLOSE, ("r", "restore", "")]

    def __init__(self, run: str, versions: list[dict[str, Any]]) -> None:
        super().__init__()
        self._run = run
        self._versions = versions[::-1][:_MOST_VERSIONS]

    def compose(self) -> ComposeResult:
        labels = [
            f"{run_tables.age(each['time']):>4}  v{each['version']}  {each['file']}"
            for each in self._versions
        ]
        yield Horizontal(Options(labels), Pane())
        yield keys("j/k move  Tab scroll the diff  r restore this version  q back")

    def on_mount(self) -> None:
        """Begin at the newest version that a later one has replaced, since that has a diff."""
        files = [each["file"] for each in self._versions]
        replaced = (index for index, file in enumerate(files) if file in files[:index])
        self.query_one(Options).highlighted = next(replaced, 0)

    def on_option_list_option_highlighted(self, event: OptionList.OptionHighlighted) -> None:
        self._show_diff(self._versions[event.option_index])

    @work(exclusive=True)
    async def _show_diff(self, version: dict[str, Any]) -> None:
        await asyncio.sleep(0.03)  # A key that is held down asks for no diff on its way.
        try:
            lines = await asyncio.to_thread(
                operations.diff, self._run, version["file"], version["version"]
            )
        except (RunclerkError, OSError) as error:
            lines = [(str(error), "red")]
        self.query_one(Pane).show(texts.styled_lines(lines))

    def action_restore(self) -> None:
        version = self._versions[self.query_one(Options).highlighted or 0]

        def answered(is_yes: bool | None) -> None:
            if is_yes:
                self.dismiss(version)

        question = f"Restore version {version['version']} of {version['file']}? {KEPT}"
        self.app.push_screen(Question(question), answered)
