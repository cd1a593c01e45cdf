"""A planned rewrite, and the effects that go with it."""

from support import write

from runclerk.storage.writes.change import Change, apply_effects, nothing_logged
from runclerk.storage.writes.sidecar import fingerprint


def test_a_changes_effects_say_what_was_written_and_where_the_log_ended(open_folder, run):
    write(run / "log", "12345")
    open_folder.remember(written={"other.md": {}})
    effects = Change("a.md", b"old", b"newer", "log", b"line\n").effects(
        open_folder, open_folder.identity
    )
    version = {"sha": fingerprint(b"newer"), "size": 5, "identity": open_folder.identity}
    assert effects == {
        "log_path": "log",
        "log_offset": 5,
        "memo": {"written": {"other.md": {}, "a.md": version}},
    }
    assert open_folder.identity[0] == run.stat().st_ino and nothing_logged(open_folder, effects)
    write(run / "log", "123456")
    assert not nothing_logged(open_folder, effects) and nothing_logged(
        open_folder, {**effects, "log_path": ""}
    )


def test_a_change_to_the_whole_file_fits_nothing_longer():
    assert Change("a", b"old", b"").fits(b"old and more") and not Change("a", b"old", b"").fits(
        b"ol"
    )
    assert Change("a", b"old", b"", whole=True).fits(b"old") and not Change(
        "a", b"old", b"", whole=True
    ).fits(b"old!")


def test_lines_are_logged_once_for_a_change_however_often_it_is_recovered(open_folder, run):
    effects = Change("a.md", b"", b"", "log", b"line\n").effects(open_folder, open_folder.identity)
    for again, count in ((False, 1), (True, 1), (False, 2)):
        apply_effects(open_folder, effects, b"line\n", again=again)
        assert (run / "log").read_bytes() == b"line\n" * count


def test_nothing_was_logged_into_a_folder(open_folder, run):
    effects = Change("a.md", b"", b"", "log", b"line\n").effects(open_folder, open_folder.identity)
    write(run / "log/file")
    assert nothing_logged(open_folder, effects)


def test_a_change_with_no_lines_to_log_makes_no_log(open_folder, run):
    apply_effects(
        open_folder,
        Change("a.md", b"", b"", "log").effects(open_folder, open_folder.identity),
        b"",
        again=True,
    )
    assert not (run / "log").exists()
