"""A planned rewrite, and the effects that go with it."""

from support import write

from runclerk.storage.writes.change import Change, apply_effects, nothing_logged
from runclerk.storage.writes.sidecar import fingerprint


def test_a_changes_effects_say_what_was_written_and_where_the_log_ended(site, run):
    write(run / "log", "12345")
    site.remember(written={"other.md": {}})
    effects = Change("a.md", b"old", b"newer", "log", b"line\n").effects(site, site.identity)
    version = {"sha": fingerprint(b"newer"), "size": 5, "identity": site.identity}
    assert effects == {"log_path": "log", "log_offset": 5, "memo": {"written": {"other.md": {}, "a.md": version}}}
    assert site.identity[0] == run.stat().st_ino and nothing_logged(site, effects)
    write(run / "log", "123456")
    assert not nothing_logged(site, effects) and nothing_logged(site, {**effects, "log_path": ""})


def test_a_change_to_the_whole_file_fits_nothing_longer():
    assert Change("a", b"old", b"").fits(b"old and more") and not Change("a", b"old", b"").fits(b"ol")
    assert Change("a", b"old", b"", whole=True).fits(b"old") and not Change("a", b"old", b"", whole=True).fits(b"old!")


def test_lines_are_logged_once_for_a_change_however_often_it_is_recovered(site, run):
    effects = Change("a.md", b"", b"", "log", b"line\n").effects(site, site.identity)
    for again, count in ((False, 1), (True, 1), (False, 2)):
        apply_effects(site, effects, b"line\n", again=again)
        assert (run / "log").read_bytes() == b"line\n" * count


def test_nothing_was_logged_into_a_folder(site, run):
    effects = Change("a.md", b"", b"", "log", b"line\n").effects(site, site.identity)
    write(run / "log/file")
    assert nothing_logged(site, effects)


def test_a_change_with_no_lines_to_log_makes_no_log(site, run):
    apply_effects(site, Change("a.md", b"", b"", "log").effects(site, site.identity), b"", again=True)
    assert not (run / "log").exists()
