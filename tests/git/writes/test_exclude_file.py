"""runclerk's block in `info/exclude`. Every byte outside it is the user's, and stays."""

import os
from contextlib import suppress

import pytest
from support import append, write
from support.disk import save_by_rename

from runclerk.git import exclude_file
from runclerk.git.exclude_file import Owner, Rules
from runclerk.schemas.errors import Busy, Problem
from runclerk.storage.system import locks

RULES = Rules(hidden=frozenset({"/runs/*/index.json"}))
SWAP = "(exchange|move) one/info/exclude"


@pytest.fixture
def owner(run, disk, clock):
    """The run's folder stands in for `.git`."""
    return Owner(str(run), "", "runs")


@pytest.fixture
def file(run):
    return write(run / "info/exclude", "mine\n")


def test_it_tells_which_workspaces_of_a_worktree_have_rules(owner, run):
    assert exclude_file.is_unfinished(str(run)) is False
    exclude_file.add(owner, RULES)
    assert [exclude_file.workspaces_in(str(run), worktree) for worktree in ("", "fix")] == [
        ["runs"],
        [],
    ]


@pytest.mark.parametrize(
    "before", [None, b"", b"mine\n", b"mine", b"caf\xe9\r\n", b"# <<< runclerk\n"]
)
def test_adding_and_removing_leaves_the_file_as_it_was(owner, run, disk, before):
    file = run / "info/exclude"
    if before is not None:
        write(file, before).chmod(0o640)
    exclude_file.add(owner, RULES)
    disk.assert_order("fsync one/info/exclude.*", f"{SWAP}.*")
    assert file.read_bytes().splitlines()[: bool(before)] == (before or b"").splitlines()
    assert (
        exclude_file.rules_of(owner) == RULES
        and b"/runs/*/index.json" in file.read_bytes().splitlines()
    )
    assert before is None or file.stat().st_mode & 0o777 == 0o640
    disk.reset()
    exclude_file.add(owner, RULES)
    assert not disk.steps
    exclude_file.add(owner, Rules(kept=frozenset({"/more"})))
    exclude_file.remove(owner)
    assert [path.read_bytes() for path in file.parent.iterdir()] == (
        [] if before is None else [before]
    )


@pytest.mark.parametrize(("before", "left"), [(None, "later\n"), ("mine", "mine\nlater\n")])
@pytest.mark.parametrize("ending", [b"\n", b"\r\n"])
def test_lines_after_the_block_stay(owner, run, before, left, ending):
    file = write(run / "info/exclude", before) if before else run / "info/exclude"
    exclude_file.add(owner, RULES)
    write(file, (file.read_bytes() + b"later\n").replace(b"\n", ending))
    exclude_file.add(owner, Rules(kept=frozenset({"/more"})))
    assert exclude_file.users_text(owner.common_folder) == left.encode().replace(b"\n", ending)
    exclude_file.remove(owner)
    assert file.read_bytes() == left.encode().replace(b"\n", ending)


def test_a_block_that_has_lost_its_end_swallows_nothing(owner, file):
    exclude_file.add(owner, RULES)
    damaged = file.read_text().replace("# <<< runclerk\n", "later\n")
    write(file, damaged)
    exclude_file.add(owner, RULES)
    exclude_file.remove(owner)
    assert file.read_text() == damaged


def test_a_newer_releases_block_is_left_alone(owner, file):
    exclude_file.add(owner, RULES)
    write(file, file.read_text().replace("format 1", "format 22"))
    with pytest.raises(Problem) as raised:
        exclude_file.remove(owner)
    assert raised.value.finding[:2] == ("git-failed", str(file))


def test_a_path_with_user_data_is_hidden_in_no_worktree(owner, run, file):
    linked = owner._replace(worktree="linked")
    (run / "worktrees/linked").mkdir(parents=True)
    ours = Rules(RULES.hidden | {"/runs/index.md"}, frozenset(), frozenset({"!/a", "/b"}))
    theirs = Rules(
        shown=frozenset({"/runs/index.md", "/runs/one/index.json", "/runs/one/deep/index.json"})
    )
    exclude_file.add(owner, ours)
    exclude_file.add(linked, theirs)
    assert file.read_text().splitlines()[1:] == [
        "# >>> runclerk, format 1: edits in this block are overwritten",
        '# hidden in "runs"', "/runs/*/index.json", "#/runs/index.md",
        '# shown in "runs" of worktree "linked"',
        "#/runs/index.md", "#/runs/one/deep/index.json", "!/runs/one/index.json",
        '# kept in "runs"', "/b", "!/a",
        "# <<< runclerk",
    ]  # fmt: skip
    assert exclude_file.all_rules(owner.common_folder) == [ours, theirs]
    (run / "worktrees/linked").rmdir()
    for kind, other in (("shown", "hidden"), ("hidden", "shown")):
        exclude_file.add(owner, Rules(**{kind: frozenset({"/runs/index.md"})}))
        (rules,) = exclude_file.all_rules(owner.common_folder)
        assert (
            "/runs/index.md" in getattr(rules, kind) - getattr(rules, other)
            and rules.kept == ours.kept
        )


@pytest.mark.parametrize("removing", [False, True])
@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize("save", [append, write, save_by_rename])
def test_a_write_at_the_instant_of_the_swap_is_kept(owner, run, disk, save, exists, removing):
    file = write(run / "info/exclude", "mine\n") if exists else run / "info/exclude"
    if removing:
        exclude_file.add(owner, RULES)
    disk.before(SWAP, lambda: save(file, b"theirs\n"))
    exclude_file.remove(owner) if removing else exclude_file.add(owner, RULES)
    assert (
        exclude_file.users_text(owner.common_folder)
        == b"mine\n" * (exists and save is append) + b"theirs\n"
    )
    assert exclude_file.rules_of(owner) == (Rules() if removing else RULES) and os.listdir(
        file.parent
    ) == ["exclude"]


def test_a_line_added_just_after_it_keeps_a_file_that_was_to_go(owner, run, disk):
    exclude_file.add(owner, RULES)
    disk.before(
        "open one/info/exclude.runclerk-aside", lambda: append(run / "info/exclude", "theirs\n")
    )
    exclude_file.remove(owner)
    assert (run / "info/exclude").read_text() == "theirs\n"


def test_a_file_that_a_crash_left_aside_is_merged_once_its_writer_has_let_go(owner, file):
    with open(file.with_name("exclude.runclerk-aside"), "w") as writer:
        with pytest.raises(Busy):
            exclude_file.add(owner, RULES)
        writer.write("mine\none\ntwo\n")
    exclude_file.add(owner, RULES)
    assert exclude_file.users_text(owner.common_folder) == b"mine\none\ntwo\n" and os.listdir(
        file.parent
    ) == ["exclude"]


def test_an_open_that_was_under_way_is_waited_for(owner, file, clock):
    def write_late():
        clock.on_sleep = lambda: None
        append(f"/proc/self/fd/{found}", "late\n")

    found, clock.on_sleep = os.open(file, os.O_PATH), write_late
    exclude_file.add(owner, RULES)
    os.close(found)
    assert exclude_file.users_text(owner.common_folder) == b"mine\nlate\n"


@pytest.mark.parametrize("seconds", [0.1, 60])
def test_a_writer_that_holds_the_file_loses_nothing(owner, file, clock, seconds):
    def finish():
        if not writer.closed:
            writer.write("late\n")
            writer.close()

    clock.on_sleep = lambda: finish() if clock.slept > seconds else clock.advance(0.004)
    with open(file, "a") as writer:
        with suppress(Busy):
            exclude_file.add(owner, RULES)
        finish()
    assert exclude_file.users_text(owner.common_folder) == b"mine\nlate\n"


def test_it_gives_way_to_another_runclerk_and_to_endless_saves(owner, file, top, disk):
    with top.child("one/info") as info, pytest.raises(Busy):
        locks.take(info.descriptor)
        exclude_file.add(owner, RULES)
    for attempt in range(5):
        disk.before(
            SWAP, lambda attempt=attempt: write(file, f"save {attempt}\n"), nth=2 * attempt + 1
        )
    with pytest.raises(Busy):
        exclude_file.add(owner, RULES)
    assert file.read_text() == "save 4\n"


def test_wherever_it_is_stopped_the_users_lines_are_there(at_every_step, start, owner, run):
    def build():
        write(run / "info/exclude", "mine\n")
        return start()

    for _ in at_every_step(build, lambda _: exclude_file.add(owner, RULES)):
        exclude_file.add(owner, RULES)
        assert (
            exclude_file.users_text(owner.common_folder) == b"mine\n"
            and exclude_file.rules_of(owner) == RULES
        )


@pytest.mark.parametrize("has_rename_flags", [True, False])
@pytest.mark.parametrize("save", [append, write, save_by_rename])
def test_a_line_saved_during_a_write_outlives_a_stop(
    at_every_step, start, owner, run, disk, monkeypatch, save, has_rename_flags
):
    file, disk.has_rename_flags, saves, render = (
        run / "info/exclude",
        has_rename_flags,
        [],
        exclude_file._render,
    )

    def render_and_save(parsed):
        while saves:
            saves.pop()(file, b"theirs\n")
        return render(parsed)

    def build():
        write(file, "mine\n")
        saves[:] = [save]
        return start()

    monkeypatch.setattr(exclude_file, "_render", render_and_save)
    for _ in at_every_step(build, lambda _: exclude_file.add(owner, RULES)):
        exclude_file.add(owner, RULES)
        assert exclude_file.users_text(owner.common_folder).splitlines().count(b"theirs") == 1
        assert exclude_file.rules_of(owner) == RULES and os.listdir(file.parent) == ["exclude"]


def test_a_line_added_between_the_swap_and_the_swap_back_is_kept(owner, file, disk):
    disk.before(SWAP, lambda: write(file, "theirs\n"))
    disk.before(SWAP, lambda: append(file, "late\n"), nth=2)
    exclude_file.add(owner, RULES)
    assert exclude_file.users_text(owner.common_folder) == b"theirs\nlate\n"


def test_a_file_that_is_deleted_at_the_swap_gets_no_line_back(owner, file, disk):
    disk.before(SWAP, file.unlink)
    exclude_file.add(owner, RULES)
    assert exclude_file.users_text(owner.common_folder) == b"" and os.listdir(file.parent) == [
        "exclude"
    ]


def test_what_the_user_ignored_stays_ignored_with_no_other_rule(owner, file):
    exclude_file.add(owner, Rules(kept=frozenset({"/runs/completed/one/secret"})))
    assert "/runs/completed/one/secret" in file.read_text().splitlines()


def test_a_rule_covers_only_paths_of_its_shape():
    assert [exclude_file.covers("/a/*/c", path) for path in ("/a/b/c", "/a/b/d", "/a/b")] == [
        True,
        False,
        False,
    ]


def test_a_link_in_place_of_the_draft_is_not_written_through(owner, file, run, disk):
    other = write(run / "other", "words")
    disk.before(
        "create one/info/exclude.", lambda: (run / "info/exclude.runclerk-draft").symlink_to(other)
    )
    with pytest.raises(FileExistsError):
        exclude_file.add(owner, RULES)
    assert other.read_text() == "words"


def test_only_the_first_releases_own_lines_are_taken_out(owner, file):
    write(file, "mine\n/old\r\n/oldX\n/old \n")
    exclude_file.add(owner, RULES)
    append(file, "/old\nlater")
    exclude_file.update(owner, lambda _: Rules(), [b"/old"])
    assert file.read_bytes() == b"mine\n/oldX\n/old \nlater"
