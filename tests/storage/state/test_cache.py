"""The cache gives what was put in, or nothing; never anything else."""

import marshal
import shutil
import sqlite3
from contextlib import closing

import pytest
from support import write

from runclerk.storage.state.cache import Cache


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def cache(folder):
    with closing(Cache(str(folder))) as opened:
        opened.put("/w", "kind", "caf\udce9", marshal.dumps("digest"))
        yield opened


def test_values_are_kept_apart_and_outlive_the_process(cache, folder):
    for workspace, kind, name in [
        ("/v", "kind", "a"),
        ("/w", "other", "a"),
        ("/w", "kind", "a"),
        ("/w", "kind", "b"),
    ]:
        cache.put(workspace, kind, name, marshal.dumps([workspace, kind]))
    assert (
        cache.get("/w", "kind", "a") == ["/w", "kind"]
        and cache.unsaved == 5
        and not folder.exists()
    )
    cache.flush()
    cache.put("/w", "kind", "b", None)
    assert cache.get("/w", "kind", "b") is None and cache.unsaved == 1
    assert cache.all("/w", "kind") == {"caf\udce9": "digest", "a": ["/w", "kind"]}
    with closing(Cache(str(folder))) as later:
        assert (later.get("/v", "kind", "a"), later.get("/w", "kind", "b")) == (
            ["/v", "kind"],
            None,
        )
    assert folder.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("value", [marshal.dumps("DIGEST"), "text"])
def test_a_value_damaged_inside_the_database_is_not_given_out(cache, folder, value):
    cache.flush()
    with closing(sqlite3.connect(folder / "cache.sqlite3")) as database, database:
        database.execute("UPDATE entries SET value = ?", [value])
    assert cache.get("/w", "kind", "caf\udce9") is None and cache.all("/w", "kind") == {}


def test_a_damaged_file_is_rebuilt_and_nothing_else_is_deleted(cache, folder):
    write(folder / "cache.sqlite3", "not a database" * 100)
    other = write(folder / "other")
    assert cache.all("/w", "kind") == {"caf\udce9": "digest"} and other.exists()


def test_a_deleted_cache_comes_back(cache, folder):
    cache.flush()
    shutil.rmtree(folder)
    cache.put("/w", "kind", "a", marshal.dumps(1))
    assert cache.all("/w", "kind") == {"a": 1} and (folder / "cache.sqlite3").exists()


def test_a_cache_that_cannot_be_made_stops_nothing(cache, folder):
    write(folder, "a file in the way")
    assert cache.all("/w", "kind") == {} and cache.get("/w", "kind", "a") is None


def test_forgetting_a_workspace_leaves_the_others(cache):
    cache.put("/v", "kind", "a", marshal.dumps(1))
    cache.forget("/w")
    assert (cache.all("/w", "kind"), cache.all("/v", "kind")) == ({}, {"a": 1})
