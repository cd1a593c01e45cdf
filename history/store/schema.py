"""The history's tables, as the script that makes each format from the one before.

A script that has been released must not change. docs/dev/history-store.md explains the tables.
"""

PAGE = 16384
"""The page size, in bytes.

Copying a new workspace in takes about half the system time that it does with SQLite's usual 4 KiB.
"""
EMPTY_PAGES = 21
"""What the tables take with nothing in them."""
ROW_SIZE = 300
"""About what a version takes in the tables, beside its text."""

PRESENT = "is_last = 1 AND ended IS NULL"
"""The SQL condition for a version that is still on disk."""

THINNING = {"minute": (60, 3600), "quarter": (900, 86400)}
"""For each step of thinning: its period, and from what age it applies, in seconds."""


def is_brief(period: int) -> str:
    """Return the SQL condition for a version that thinning to one a `period` drops.

    It is small, its file has had very many versions, and it came and went within one period.
    """
    return (
        "is_last = 0 AND number > 1000 AND size <= 16384 "
        f"AND CAST(time / {period} AS INTEGER) = CAST(ended / {period} AS INTEGER)"
    )


def has_sha(sha: str) -> str:
    """Return the SQL condition for versions with a digest. To save room, its start is indexed."""
    return f"substr(versions.sha, 1, 6) = substr({sha}, 1, 6) AND versions.sha = {sha}"


def text_size(row: str) -> str:
    """Return the SQL for the bytes that a row of `texts` takes."""
    return f"coalesce(length({row}.data), {row}.bulk_size, 0)"


def cost(row: str) -> str:
    """Return the SQL for the bytes that a version takes, its text included."""
    size = f"SELECT {text_size('texts')} FROM texts WHERE texts.sha = {row}.sha"
    return f"({ROW_SIZE} + coalesce(({size}), 0))"


def _usage_key(row: str) -> str:
    kind = (
        f"CASE WHEN NOT {row}.is_last THEN 'earlier' "
        f"WHEN {row}.ended IS NULL THEN 'present' ELSE 'deleted' END"
    )
    return f"{row}.run, {kind}, CASE WHEN {row}.is_last THEN x'' ELSE {row}.file END"


_ADD_UP = "ON CONFLICT (run, kind, file) DO UPDATE SET bytes = bytes + excluded.bytes"
_COUNT_NEW = f"INSERT INTO usage VALUES ({_usage_key('NEW')}, {cost('NEW')}) {_ADD_UP};"
_UNCOUNT_OLD = f"""
    UPDATE usage SET bytes = bytes - {cost("OLD")} WHERE (run, kind, file) = ({_usage_key("OLD")});
    DELETE FROM usage WHERE (run, kind, file) = ({_usage_key("OLD")}) AND bytes <= 0;"""

PAGE_FORMAT = f"PRAGMA page_size = {PAGE}; PRAGMA auto_vacuum = INCREMENTAL"
"""What has to be set before the first table is made."""
_VERSION_1 = """
BEGIN IMMEDIATE;
CREATE TABLE workspaces (
    address BLOB PRIMARY KEY, path BLOB, project BLOB, layout TEXT, keep REAL, token TEXT,
    overflowed_at REAL, overflowed_max INTEGER
) WITHOUT ROWID;
CREATE TABLE runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT, address BLOB, relative BLOB, name BLOB, identity BLOB,
    status BLOB, title BLOB, UNIQUE (address, relative)
);
CREATE INDEX runs_by_name ON runs (name);
CREATE INDEX runs_by_identity ON runs (identity);
CREATE TABLE versions (
    run INTEGER, is_last INTEGER, file BLOB, number INTEGER, time REAL, size INTEGER,\
 sha BLOB, mode INTEGER,
    stamp TEXT, author TEXT, ended REAL, overwrote INTEGER, overwrote_at REAL,\
 PRIMARY KEY (run, is_last, file, number)
) WITHOUT ROWID;
CREATE INDEX versions_by_end ON versions (ended) WHERE ended IS NOT NULL;
CREATE TABLE texts (sha BLOB UNIQUE, base BLOB, head INTEGER, tail INTEGER,\
 chain INTEGER, packed INTEGER, data BLOB);
CREATE INDEX texts_by_base ON texts (base, sha) WHERE base IS NOT NULL;
PRAGMA user_version = 1;
COMMIT;
"""
_VERSION_2 = """
BEGIN IMMEDIATE;
CREATE TABLE bulk_files (number INTEGER PRIMARY KEY, size INTEGER, used INTEGER);
ALTER TABLE texts ADD COLUMN bulk_file INTEGER;
ALTER TABLE texts ADD COLUMN bulk_start INTEGER;
ALTER TABLE texts ADD COLUMN bulk_size INTEGER;
CREATE INDEX texts_by_bulk_file ON texts (bulk_file) WHERE bulk_file IS NOT NULL;
PRAGMA user_version = 2;
COMMIT;
"""
_VERSION_3 = f"""
BEGIN IMMEDIATE;
ALTER TABLE workspaces ADD COLUMN since REAL DEFAULT 0;
ALTER TABLE workspaces ADD COLUMN denied INTEGER DEFAULT 0;
CREATE TABLE other_files (run INTEGER PRIMARY KEY, names BLOB);
CREATE INDEX versions_by_sha ON versions (substr(sha, 1, 6));
CREATE INDEX versions_deleted ON versions (ended) WHERE is_last = 1 AND ended IS NOT NULL;
CREATE INDEX versions_within_minute ON versions (ended) WHERE {is_brief(60)};
CREATE INDEX versions_within_quarter ON versions (ended) WHERE {is_brief(900)};
CREATE TABLE usage (
    run INTEGER, kind TEXT, file BLOB, bytes INTEGER, PRIMARY KEY (run, kind, file)
) WITHOUT ROWID;
INSERT INTO usage SELECT {_usage_key("versions")}, {cost("versions")} FROM versions
    WHERE 1 {_ADD_UP};
CREATE TRIGGER version_added AFTER INSERT ON versions BEGIN {_COUNT_NEW} END;
CREATE TRIGGER version_dropped AFTER DELETE ON versions BEGIN {_UNCOUNT_OLD} END;
CREATE TRIGGER version_changed AFTER UPDATE OF is_last, ended, sha ON versions BEGIN
    {_UNCOUNT_OLD} {_COUNT_NEW}
END;
CREATE TRIGGER text_changed AFTER UPDATE ON texts BEGIN
    INSERT INTO usage SELECT {_usage_key("versions")}, {text_size("NEW")} - {text_size("OLD")}
    FROM versions WHERE {has_sha("NEW.sha")} {_ADD_UP};
END;
PRAGMA user_version = 3;
COMMIT;
"""
UPGRADES = _VERSION_1, _VERSION_2, _VERSION_3
HISTORY_VERSION = len(UPGRADES)
