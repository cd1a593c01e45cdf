"""The manifest as a document: how to recognise one, write one, and find the user data in one."""

from typing import TYPE_CHECKING, Any

from runclerk.model.markdown import split_bom
from runclerk.storage import documents

if TYPE_CHECKING:
    from runclerk.layouts.base import Layout

Row = dict[str, Any]

VERSION = 1
NAME = "index.json"
OTHER_NAME = "index.runclerk.json"
"""The manifest's name in a run where another tool has an `index.json`."""

OWN_KEYS = ("schema_version", "slug", "artifacts")
_OWN_ROW_KEYS = frozenset({"path", "sha", "size", "original", "previous_sha"})
_BLANK_ROW: Row = {
    "path": None,
    "type": "other",
    "schema": None,
    "tier": 1,
    "stage": None,
    "produced_by": None,
    "sha": None,
    "tier2_ref": None,
}
_ABSENT = object()


def version_of(document: dict[str, Any]) -> str:
    """Return the manifest's version as text, so that 1, "1" and 1.0 are equal."""
    return str(document.get("schema_version", VERSION)).removesuffix(".0")


def is_manifest(document: Any) -> bool:
    """Return whether a parsed `index.json` is meant as a manifest, whoever wrote it."""
    if not isinstance(document, dict) or not isinstance(document.get("artifacts"), list):
        return False
    rows = document["artifacts"]
    with_paths = sum(isinstance(row, dict) and "path" in row for row in rows)
    if "schema_version" in document:
        return version_of(document).isdigit() and bool(with_paths or not rows or "slug" in document)
    return with_paths == len(rows) and bool(rows or document.keys() <= {"artifacts", "slug"})


def parse(data: bytes) -> dict[str, Any] | None:
    """Return the manifest in these bytes, or None if they hold anything else."""
    try:
        document = documents.parse(NAME, data)
    except ValueError:
        return None
    return document if is_manifest(document) else None


def parse_own(data: bytes) -> dict[str, Any] | None:
    """Return the manifest in these bytes if it has every key that runclerk writes, or else None."""
    document = parse(data)
    return document if document and document.keys() >= set(OWN_KEYS) else None


def render(document: dict[str, Any]) -> bytes:
    """Return the manifest as text with one row to a line, which suits diff and grep."""
    text = documents.compact(document)
    # A quote inside a JSON string is escaped, so these patterns match only between values.
    text = text.replace('"artifacts": [{', '"artifacts": [\n  {', 1)
    text = text.replace('}, {"path": ', '},\n  {"path": ')
    return documents.encode(text + "\n")


def was_saved_by_runclerk(data: bytes) -> bool:
    """Return whether the text is laid out as `render` does it, and as other writers do not."""
    return b', "artifacts": [\n  {"' in data or b', "artifacts": []}\n' in data


def is_as_rendered(document: dict[str, Any], data: bytes) -> bool:
    """Return whether the text is exactly what `render` gives, apart from a BOM and line ends."""
    return render(document) == split_bom(data)[1].replace(b"\r\n", b"\n")


def has_own_rows(document: dict[str, Any]) -> bool:
    """Return whether the manifest began as runclerk's, whoever saved it last."""
    rows = document["artifacts"]
    return any(isinstance(row, dict) and row.keys() >= {"sha", "size", "tier2_ref"} for row in rows)


def is_tools_empty_manifest(data: bytes) -> bool:
    """Return whether this is a manifest without rows, with which a tool began a run."""
    return b'"path"' not in data and not was_saved_by_runclerk(data.replace(b"\r\n", b"\n"))


def blank_row(layout: "Layout", relative: str, path: str) -> Row:
    """Return the row that runclerk makes for a new file of the run at `relative`."""
    row = _BLANK_ROW.copy()
    row["path"] = path
    row.update(layout.default_row(relative, path))
    return row


def original_of(row: Row) -> Row | None:
    """Return the `original` of a row for a `.gz`, if it is well formed."""
    original = row.get("original")
    if not isinstance(original, dict) or f"{original.get('path')}.gz" != row["path"]:
        return None
    if isinstance(original.get("sha"), str) and isinstance(original.get("size"), int):
        return original
    return None


def values_beyond(row: Row, blank: Row) -> Row:
    """Return the row's values that differ from a blank row's.

    A null in a standard key counts as no value.
    """
    return {
        key: value
        for key, value in row.items()
        if key not in _OWN_ROW_KEYS
        and blank.get(key, _ABSENT) != value
        and (value is not None or key not in blank)
    }


def agents_values(row: Row, layout: "Layout", relative: str) -> Row:
    """Return what someone has set on a row of the run at `relative`."""
    path = (original_of(row) or row)["path"]
    return values_beyond(row, blank_row(layout, relative, path))


def user_data_in(document: dict[str, Any], layout: "Layout", relative: str) -> list[Any]:
    """Return the manifest's extra keys, the values set on its rows, and rows without a digest."""
    found: list[Any] = [{key: value} for key, value in document.items() if key not in OWN_KEYS]
    for row in document["artifacts"]:
        if not _has_path_and_digest(row):
            found.append(row)
            continue
        values = agents_values(row, layout, relative)
        if values:
            found.append({"path": row["path"].removesuffix(".gz"), **values})
    return found


def _has_path_and_digest(row: Any) -> bool:
    if not isinstance(row, dict):
        return False
    return isinstance(row.get("path"), str) and isinstance(row.get("sha"), str)
