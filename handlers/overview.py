"""The overview job: writes a workspace's index.md from the summaries of its runs."""

import os
import re
import time
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from urllib.parse import quote

from runclerk.git import check_ignore, hiding, ignore_lines, repositories
from runclerk.git.check_ignore import Match
from runclerk.layouts.base import Column, Layout, OverviewSpec
from runclerk.layouts.overview_spec import Phrase
from runclerk.model import blank_files, generated
from runclerk.model.context import PassContext
from runclerk.model.markdown import split_bom
from runclerk.model.state import Summary
from runclerk.schemas.errors import Finding, Problem
from runclerk.schemas.text import printable
from runclerk.storage.flush import is_blank
from runclerk.storage.folder import NARRATIVE_LIMIT, Content
from runclerk.storage.system.churn import DeletionProbe
from runclerk.storage.writes import deletion, replace

NAME = "index.md"
OTHER_NAME = "index.runclerk.md"
FIRST_LINE = generated.OVERVIEW_MARK
MOST_FINISHED = 200
_MOST_FINDINGS = 50
_WORTH_ASKING_GIT = 100
"""For fewer runs, reading the ignore files is quicker than starting git."""
_WORDS: dict[str, Phrase] = {
    "title": ("Runs", "运行索引"),
    "resume": ("To resume work", "恢复工作"),
    "active": ("Active", "活跃"),
    "finished": ("Finished", "已完成"),
    "newest": ("The newest {} of {}.", "最新 {} 个，共 {} 个。"),
    "none": ("None.", "无。"),
    "attention": ("Needs attention", "需要处理"),
    "more": (
        "{} more; `runclerk doctor` lists them all.",
        "另有 {} 项；`runclerk doctor` 可全部列出。",
    ),
    "pointers": ("Pointers", "指针"),
    "show": (
        "`runclerk show RUN`: all that is needed to pick up a run",
        "`runclerk show RUN`：接手一个运行所需的全部信息",
    ),
}
# An underscore inside a word, as in IN_PROGRESS, means nothing to Markdown.
_MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")

_TIME = re.compile(rb"\d{4}-\d\d-\d\d \d\d:\d\d UTC")
_HARMLESS = re.compile(r"[A-Za-z0-9 ./-]*")


def _text(value: str) -> str:
    """Escape a user's text, so that no Markdown, HTML or terminal escape in it takes effect."""
    if _HARMLESS.fullmatch(value):
        return value
    escaped = _MARKUP.sub(r"\\\g<0>", printable(value))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _link(label: str, relative: str) -> str:
    target = (
        relative.replace(" ", "%20")
        if _HARMLESS.fullmatch(relative)
        else quote(os.fsencode(relative))
    )
    return f"[{_text(label)}]({target})"


@lru_cache(maxsize=256)
def _minute(count: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(count * 60))


def _cell(run: Summary, name: str) -> str:
    match name:
        case "run":
            return _link(run.id, f"{run.relative}/{run.narrative if run.has_narrative else ''}")
        case "state":
            return _text(f"{run.phase} / {run.status}" if run.phase else run.status)
        case "changed":
            return _minute(int(run.last_change // 60))
        case "artifacts":
            return str(run.artifacts)
        case "title" | "status" | "heading":
            return _text(getattr(run, name)[:200])
    return _text(run.extra.get(name, ""))


class Overview:
    """Renders and writes a workspace's overview.

    It remembers each run's row, so that one change renders one row.
    """

    def __init__(self) -> None:
        self._rows: dict[str, tuple[Summary, str]] = {}
        self._existed = False
        self._is_ignored: tuple[object, dict[str, bool]] = None, {}
        """A version of the ignore rules, and which runs they ignore better than the overview."""
        self._deletion = DeletionProbe()

    def _table(
        self, runs: Sequence[Summary], columns: Sequence[Column], language: int
    ) -> Iterator[str]:
        groups: dict[str, list[Summary]] = {}
        for run in runs:
            groups.setdefault(run.extra.get("group", ""), []).append(run)
        for group, members in sorted(groups.items()):
            if group:
                yield f"### {_text(group)}"
                yield ""
            yield from _head([column.heading for column in columns], language)
            for run in members:
                cached = self._rows.get(run.relative)
                if cached is None or cached[0] is not run:
                    row = _row([_cell(run, column.cell) for column in columns])
                    cached = self._rows[run.relative] = (run, row)
                yield cached[1]
            yield ""
        if not runs:
            yield _WORDS["none"][language]
            yield ""

    def render(
        self,
        context: PassContext,
        outline: OverviewSpec,
        runs: Sequence[Summary],
        findings: Sequence[Finding],
    ) -> bytes:
        """Return the overview as Markdown."""
        language = int(context.settings.language == "zh")
        words = {key: phrase[language] for key, phrase in _WORDS.items()}
        if len(self._rows) > 2 * len(runs):
            self._rows.clear()
        active = sorted((run for run in runs if not run.finished), key=lambda run: run.relative)
        finished = sorted(
            (run for run in runs if run.finished), key=lambda run: (-run.last_change, run.relative)
        )
        lines = [
            FIRST_LINE,
            f"# {words['title']}" + (f" · {_text(outline.project)}" if outline.project else ""),
            "",
            f"## {words['resume']}",
            "",
            outline.resume[language],
            "",
        ]
        groups = outline.groups
        if groups:
            lines += [f"## {groups.title[language]}", "", *_head(groups.headings, language)]
            for name, path, cells in groups.rows:
                lines.append(_row([_link(name, f"{path}/"), *map(_text, cells)]))
            lines.append("")
        lines += [
            f"## {words['active']} ({len(active)})",
            "",
            *self._table(active, outline.active, language),
        ]
        lines += [f"## {words['finished']} ({len(finished)})", ""]
        if len(finished) > MOST_FINISHED:
            lines += [words["newest"].format(MOST_FINISHED, len(finished)), ""]
        lines += self._table(finished[:MOST_FINISHED], outline.finished, language)
        lines += [f"## {words['attention']}", ""]
        blocked = [run for run in active if run.condition == "blocked"]
        for run in blocked:
            lines.append(
                f"- **blocked** {_cell(run, 'run')}"
                + (f": {_cell(run, 'title')}" if run.title else "")
            )
        for finding in sorted(findings)[:_MOST_FINDINGS]:
            where = os.path.relpath(finding.path, context.top.path)
            # The overview may be committed, so it names no path of this machine.
            fix = (
                finding.fix.replace("`", "")
                .replace(f"{context.top.path}/", "")
                .replace(context.top.path, ".")
            )
            lines.append(
                f"- **{finding.code}** {_text(where)}: {_text(finding.message)}. {_text(fix)}"
            )
        if len(findings) > _MOST_FINDINGS:
            lines.append("- " + words["more"].format(len(findings) - _MOST_FINDINGS))
        if not (findings or blocked):
            lines.append(words["none"])
        lines += ["", f"## {words['pointers']}", ""]
        lines += [f"- `{path}`: {phrase[language]}" for path, phrase in outline.outside]
        for path, phrase in outline.pointers:
            if context.top.has_file(path) or context.top.has_folder(path):
                shown = f"{path}/" if context.top.has_folder(path) else path
                lines.append(f"- {_link(shown, shown)}: {phrase[language]}")
        return "\n".join([*lines, f"- {words['show']}", ""]).encode()

    def _without_ignored_text(
        self, context: PassContext, name: str, runs: Sequence[Summary]
    ) -> Sequence[Summary]:
        """Return the runs, without the text of those that git ignores.

        `npm pack` would ship that text in an overview that is only hidden.
        """
        repository = repositories.ignoring_repository_of(context.top.path)
        if repository is None:
            return runs
        try:
            version = check_ignore.version(repository, context.top.path_of(name))
            known = self._is_ignored[1] if version == self._is_ignored[0] else {}
            unknown = [run for run in runs if run.relative not in known]
            if unknown:
                paths = [
                    os.path.normpath(f"{context.top.path}/{run.relative}/{run.narrative}")
                    for run in unknown
                ]
                own, *theirs = [Match()] * (1 + len(paths))
                if len(paths) > _WORTH_ASKING_GIT or ignore_lines.may_ignore(
                    repository, context.top.path, paths
                ):
                    own, *theirs = check_ignore.matches(
                        repository, [context.top.path_of(name), *paths]
                    )
                known |= {
                    run.relative: match.cover > own.cover
                    for run, match in zip(unknown, theirs, strict=True)
                }
        except Problem:  # Where git cannot be asked, the overview is still written.
            return runs
        self._is_ignored = version, {run.relative: known[run.relative] for run in runs}
        return [_without_text(run) if known[run.relative] else run for run in runs]

    def update(
        self,
        context: PassContext,
        layout: Layout,
        outline: OverviewSpec,
        runs: Sequence[Summary],
        findings: Sequence[Finding],
        denied: int,
    ) -> None:
        """Write the overview if it has changed.

        `denied` has the mode bits of those who may not read its sources.
        """
        name = NAME
        seen, ours = _read(context, name)
        if not ours:
            name = OTHER_NAME
            seen, ours = _read(context, name)
        if not ours:
            message = f"both this and {NAME} are someone else's, so there is no overview"
            raise Problem(
                "foreign-overview", context.top.path_of(name), message, "Rename one of them."
            )
        # It may have gone in an `rm -r` of the workspace, which a new one would make fail.
        if seen is None and self._existed and context.mode.live:
            left = self._deletion.wait_left(context.top)
            if left:
                context.wake_at(context.now + left)
                return
        if seen and is_blank(seen.data) and not blank_files.may_fill(context, name, seen):
            return
        data = self.render(
            context, outline, self._without_ignored_text(context, name, runs), findings
        )
        is_too_open = seen and seen.status.st_mode & denied
        if (
            seen is None
            or is_too_open
            or _must_change(context, name, split_bom(seen.data)[1].replace(b"\r\n", b"\n"), data)
        ):
            hiding.require_change_allowed(context, layout, name, is_generated=True)
            write = partial(
                replace.replace, context.open_folder, name, seen, data, durable=False, denied=denied
            )
            context.perform(
                "overview",
                f"wrote {name}",
                "runs changed" if seen else "there was none",
                write,
                name,
                "generated",
            )
        self._existed = True
        spare = deletion.look(context.top, OTHER_NAME) if context.top.has_file(OTHER_NAME) else None
        if name == NAME and spare and all(_read(context, OTHER_NAME)):
            remove = partial(deletion.delete, context.open_folder, spare)
            context.perform(
                "overview",
                f"removed {OTHER_NAME}",
                f"{NAME} is free again",
                remove,
                OTHER_NAME,
                "generated",
            )


def _without_text(run: Summary) -> Summary:
    extra = {key: value for key, value in run.extra.items() if key in ("id", "group")}
    return run._replace(title="", phase="", heading="", extra=extra)


def _must_change(context: PassContext, name: str, old: bytes, new: bytes) -> bool:
    """Return whether the overview has to be rewritten.

    A tracked overview is not rewritten for times alone, or for the order that they give: git does
    not store them.
    """
    if old == new or not hiding.is_tracked(context, name):
        return old != new
    return sorted(_TIME.sub(b"", old).splitlines()) != sorted(_TIME.sub(b"", new).splitlines())


def _read(context: PassContext, name: str) -> tuple[Content | None, bool]:
    """Return the file, and whether runclerk may write under its name."""
    try:
        seen = context.top.read(name, NARRATIVE_LIMIT)
    except Problem:
        return None, False
    if seen is None or is_blank(seen.data):
        return seen, True
    return seen, generated.is_overview(seen.data)


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _head(headings: Sequence[Phrase], language: int) -> list[str]:
    return [_row([heading[language] for heading in headings]), _row(["---"] * len(headings))]
