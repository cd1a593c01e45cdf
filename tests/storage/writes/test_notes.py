"""A person's note is in the narrative whole, or not at all."""

import pytest
from support import append, leftovers, write

from runclerk.schemas.errors import Busy
from runclerk.storage.writes import notes, recovery

NOTE = b"- " + b"a long note " * 500 + b"\n"
BEGIN = "write one/progress.md"


def add(open_folder, note=NOTE):
    with notes.turn(open_folder) as journal:
        notes.append(open_folder, journal, "progress.md", note)


def test_it_is_journalled_on_disk_first_and_needs_no_owner(open_folder, run, disk, workspace):
    open_folder.sidecar.release()
    (workspace / ".runclerk").rename(workspace / "away")
    add(open_folder)
    disk.assert_order(
        r"fsync journal/\*.note",
        "fsync journal",
        BEGIN,
        "fsync one/progress.md",
        "unlink journal.*",
    )
    assert (run / "progress.md").read_bytes() == NOTE and not leftovers(workspace)
    assert (workspace / ".runclerk/.gitignore").read_text() == "*\n"


def test_notes_take_turns(open_folder, clock):
    with notes.turn(open_folder):
        assert notes.recover(open_folder) is False
        with pytest.raises(Busy), notes.turn(open_folder, 1):
            pass
    assert 1 <= clock.slept < 1.1


@pytest.mark.parametrize("earlier", [b"", b"words\n", b"no line end"])
def test_wherever_it_is_stopped_it_is_whole_or_absent(
    at_every_step, start, run, workspace, earlier
):
    file, whole = run / "progress.md", earlier + b"\n" * (earlier == b"no line end") + NOTE

    def build():
        write(file, earlier)
        return start()

    for open_folder in at_every_step(build, add):
        append(file, "a late line\n")
        before = file.read_bytes()
        assert recovery.recover(open_folder) == (file.read_bytes() != before)
        assert file.read_bytes() in (
            earlier + b"a late line\n",
            whole + b"a late line\n",
        ) and not leftovers(workspace)


@pytest.mark.parametrize(
    ("found", "healed"),
    [
        (NOTE[:9], NOTE),
        (bytes(len(NOTE)), NOTE),
        (NOTE[:9] + bytes(5) + b"XX late\n", NOTE + b"XX late\n"),
        (bytes(len(NOTE) + 2) + b"theirs\n", NOTE + b"\0\0theirs\n"),
        (b"- a long note of another's\n", b"- a long note of another's\n"),
        (NOTE[:8] + b"!", NOTE[:8] + b"!"),
    ],
)
def test_only_its_own_bytes_are_completed(open_folder, run, crashed, found, healed):
    file = write(run / "progress.md", NOTE)
    open_folder = crashed(BEGIN, add, open_folder)
    append(file, found)
    notes.recover(open_folder)
    assert file.read_bytes() == NOTE + healed


def test_a_narrative_that_was_saved_anew_is_left_alone(open_folder, run, crashed):
    file = write(run / "progress.md", "a long text\n")
    open_folder = crashed(BEGIN, add, open_folder)
    write(file, "new\n")
    assert not notes.recover(open_folder) and file.read_text() == "new\n"


def test_one_that_began_by_ending_the_line_before_is_completed_too(open_folder, run, crashed):
    file = write(run / "progress.md", "no line end")
    open_folder = crashed(f"torn-{BEGIN}", add, open_folder)
    open_folder = crashed(r"fsync journal/\*.note", add, open_folder, b"- never begun\n")
    assert notes.recover(open_folder) is True and file.read_bytes() == b"no line end\n" + NOTE
