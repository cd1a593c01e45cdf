"""Telling a root that is away from one that was emptied."""

import shutil

from support import write

from runclerk.storage.state import root_folders
from runclerk.storage.state.app_paths import AppPaths


def test_a_root_is_away_while_it_is_missing_or_shows_an_older_empty_folder(tmp_path, monkeypatch):
    places = AppPaths.find()
    root, other = tmp_path / "top/root", str(tmp_path / "absent")
    (tmp_path / "beneath/root").mkdir(parents=True)
    write(root / "file")
    later = root.stat().st_ctime + 100
    monkeypatch.setattr(root_folders.time, "time", lambda: later)
    root_folders.note(places, str(root))
    root_folders.note(places, other)
    assert root_folders.away(places, []) == [] and root_folders.away(places, [other]) == [other]
    (root / "file").unlink()
    assert not root_folders.is_unmounted(places, str(root))
    root.parent.rename(tmp_path / "unmounted")
    assert root_folders.away(places, []) == [str(root)]
    assert not root_folders.is_unmounted(places, str(root))
    (tmp_path / "beneath").rename(root.parent)
    root_folders.note(places, str(root))
    assert root_folders.is_unmounted(places, str(root))
    write(root / "file")
    assert root_folders.away(places, []) == []
    shutil.rmtree(root)
    root_folders.note(places, str(tmp_path))
    root_folders.forget(places, str(root))
    assert root_folders.away(places, []) == []
    assert list(places.read_state("root-folders")["paths"]) == [str(tmp_path)]


def test_a_folder_made_anew_is_no_mount_point(tmp_path, monkeypatch):
    places = AppPaths.find()
    root = tmp_path / "root"
    root.mkdir()
    monkeypatch.setattr(root_folders.time, "time", lambda: 1)
    root_folders.note(places, str(root))
    root.rename(tmp_path / "old")
    root.mkdir()
    assert root_folders.away(places, []) == []
    root_folders.note(places, str(root))
    assert places.read_state("root-folders")["paths"] == {str(root): [root.stat().st_ino, 1]}
