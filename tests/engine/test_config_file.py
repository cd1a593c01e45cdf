"""Reading and editing config.toml."""

import dataclasses
import tomllib
from datetime import datetime

import pytest
from support import write

from runclerk.engine.config import config_file
from runclerk.schemas.config_model import LayoutEntry, Options
from runclerk.schemas.cron import next_time
from runclerk.schemas.errors import UsageError
from runclerk.schemas.layout_spec import LayoutSpec
from runclerk.schemas.settings import Settings
from runclerk.storage.state.cache import Cache


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[defaults]\nprogres_quiet = '1s'", ["progres_quiet", "progress_quiet"]),
        ("[defaults]\nrelocate_after = 'soon'", ["defaults.relocate_after", "10s"]),
        ("[defaults]\nrelocate_after = 60", ["defaults.relocate_after", "10s"]),
        ("[defaults]\nlanguage = 'zn'", ["defaults.language", "did you mean"]),
        ("[defaults]\ncompress_schedule = '61 * * * *'", ["compress_schedule", "minute"]),
        ("[defaults]\nevent_patterns = ['(']", ["event_patterns[0]"]),
        ("[defaults]\nignore = 'build/'", ["defaults.ignore", "a list"]),
        ("relocate = false", ["[defaults]"]),
        ("[[roots]]\npath = '/x'\nlayout = 'ralf'", ["roots[0].layout", '"ralph"']),
        ("[[roots]]\npath = 'relative'", ["roots[0].path"]),
        ("[[roots]]\nlayout = 'plain'", ["roots[0].path"]),
        ("[layouts.mine]\nruns = '../*'", ["layouts.mine.runs"]),
        ("version = 2", ["version"]),
        ("[defaults", ["TOML"]),
    ],
)
def test_a_bad_setting_is_named(clerk, text, words):
    write(clerk.home / "config.toml", text)
    with pytest.raises(UsageError) as refusal:
        config_file.load(clerk.places)
    assert all(word in str(refusal.value) for word in ["config.toml", *words]), refusal.value


def test_a_root_overrides_the_defaults(clerk):
    clerk.configure(
        [{"path": "/a", "relocate_after": "1h30m"}], relocate_after="200ms", compress=False
    )
    loaded = config_file.load(clerk.places)
    assert loaded.root_for("/a/inner").options == {"relocate_after": 5400, "compress": False}
    assert loaded.root_for("/ab").options == {"relocate_after": 0.2, "compress": False}


def test_every_setting_has_a_default():
    assert Options.model_fields.keys() == {field.name for field in dataclasses.fields(Settings)}
    assert dataclasses.asdict(LayoutSpec("x")) == {"name": "x", **dict(LayoutEntry())}


COMMENTED = """\
# top
[[roots]]
path = "/a"

# about b
[[roots]]
path = "/b"  # beside b

# about the defaults
[defaults]
language = "zh"  # why
"""


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("removed", ["/a", "/b"])
def test_edits_keep_comments(clerk, removed, line_end):
    file = write(clerk.home / "config.toml", COMMENTED.replace("\n", line_end))
    assert not config_file.edit_roots(clerk.places, "/a", present=True)
    assert config_file.edit_roots(clerk.places, '/c "d" 中', present=True, layout="plain")
    assert config_file.edit_roots(clerk.places, removed, present=False)
    text = file.read_text()
    assert [root["path"] for root in tomllib.loads(text)["roots"]] == [
        *({"/a", "/b"} - {removed}),
        '/c "d" 中',
    ]
    assert all(
        comment in text for comment in ("# top", "# about b", "# about the defaults", "# why")
    )
    assert file.read_bytes().count(b"\r\n") == (text.count("\n") if line_end == "\r\n" else 0)


@pytest.mark.parametrize("before", ["", 'roots = [{path = "/a"}]\n', "[defaults]\nlease = false"])
def test_add_then_remove_in_any_style(clerk, before):
    file = write(clerk.home / "config.toml", before)
    config_file.edit_roots(clerk.places, "/new", present=True)
    assert config_file.load(clerk.places).roots[-1].path == "/new"
    config_file.edit_roots(clerk.places, "/new", present=False)
    assert tomllib.loads(file.read_text()) == tomllib.loads(before)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("0 0 * * 0", datetime(2026, 3, 8)),
        ("0 0 * * 7", datetime(2026, 3, 8)),
        ("@daily", datetime(2026, 3, 4)),
        ("0 0 20 * 5", datetime(2026, 3, 6)),  # The day of the month or the weekday, not both.
    ],
)
def test_cron_has_crons_meaning(schedule, expected):
    assert next_time(schedule, datetime(2026, 3, 3, 12).timestamp()) == expected.timestamp()


def test_cached_settings_equal_parsed_ones_and_follow_edits(clerk):
    cache = Cache(clerk.places.cache)
    for quiet in ("1s", "2s"):
        layouts = {"mine": {"runs": "jobs/*", "finished_values": ["ok"]}}
        clerk.configure(
            [{"path": "~/a", "ignore": ["x"], "layout": "mine"}], layouts, progress_quiet=quiet
        )
        assert (
            config_file.load(clerk.places, cache)
            == config_file.load(clerk.places, cache)
            == config_file.load(clerk.places)
        )
    cache.close()
