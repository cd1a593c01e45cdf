"""A person's note is in the narrative whole, or not at all."""

import pytest
from support import append, leftovers, write

from runclerk.schemas.errors import Busy
from runclerk.storage.writes import notes, recovery

NOTE = b"- " + b"a long note " * 500 + b"\n"
BEGIN = "write one/progress.md"


def add(site, note=NOTE):
    with notes.turn(site) as journal:
        notes.append(site, journal, "progress.md", note)


def test_it_is_journalled_on_disk_first_and_needs_no_owner(site, run, disk, workspace):
    site.sidecar.release()
    (workspace / ".runclerk").rename(workspace / "away")
    add(site)
    disk.assert_order(r"fsync journal/\*.note", "fsync journal", BEGIN, "fsync one/progress.md", "unlink journal.*")
    assert (run / "progress.md").read_bytes() == NOTE and not leftovers(workspace)
    assert (workspace / ".runclerk/.gitignore").read_text() == "*\n"


def test_notes_take_turns(site, clock):
    with notes.turn(site):
        assert notes.recover(site) is False
        with pytest.raises(Busy), notes.turn(site, 1):
            pass
    assert 1 <= clock.slept < 1.1


@pytest.mark.parametrize("earlier", [b"", b"words\n", b"no line end"])
def test_wherever_it_is_stopped_it_is_whole_or_absent(at_every_step, start, run, workspace, earlier):
    file, whole = run / "progress.md", earlier + b"\n" * (earlier == b"no line end") + NOTE

    def build():
        write(file, earlier)
        return start()

    for site in at_every_step(build, add):
        append(file, "a late line\n")
        before = file.read_bytes()
        assert recovery.recover(site) == (file.read_bytes() != before)
        assert file.read_bytes() in (earlier + b"a late line\n", whole + b"a late line\n") and not leftovers(workspace)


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
def test_only_its_own_bytes_are_completed(site, run, crashed, found, healed):
    file = write(run / "progress.md", NOTE)
    site = crashed(BEGIN, add, site)
    append(file, found)
    notes.recover(site)
    assert file.read_bytes() == NOTE + healed


def test_a_narrative_that_was_saved_anew_is_left_alone(site, run, crashed):
    file = write(run / "progress.md", "a long text\n")
    site = crashed(BEGIN, add, site)
    write(file, "new\n")
    assert not notes.recover(site) and file.read_text() == "new\n"


def test_one_that_began_by_ending_the_line_before_is_completed_too(site, run, crashed):
    file = write(run / "progress.md", "no line end")
    site = crashed(f"torn-{BEGIN}", add, site)
    site = crashed(r"fsync journal/\*.note", add, site, b"- never begun\n")
    assert notes.recover(site) is True and file.read_bytes() == b"no line end\n" + NOTE
