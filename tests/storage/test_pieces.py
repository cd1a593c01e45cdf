"""Bytes that are handled a piece at a time. A piece is 8 bytes here, so that every seam is met."""

import pytest
from support import leftovers, sha, write

from runclerk.storage import pieces
from runclerk.storage.writes import rewrite, sidecar
from runclerk.storage.writes.change import Change

TEXT = b"one\ntwo\nthree\na line longer than a piece\n\nlast"


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(pieces, "PIECE", 8)
    monkeypatch.setattr(sidecar, "PIECE", 8)


def joined(data):
    whole = b"".join(pieces.each(data))
    assert len(whole) == len(data) and pieces.sha_of(data) == sha(whole)
    return whole


def test_joining_and_spaces():
    assert pieces.concatenated(b"ab", memoryview(b"cd")) == b"abcd"
    assert joined(pieces.concatenated(b"<", pieces.concatenated(TEXT, b">"))) == b"<" + TEXT + b">"
    assert [joined(pieces.spaces(count)) for count in range(27)] == [
        b" " * count for count in range(27)
    ]


def test_a_files_start_is_cut_at_line_ends(top, workspace):
    write(workspace / "a", TEXT)
    with top.open_file("a") as file:
        assert [joined(pieces.lines_in(file, size)) for size in range(len(TEXT) + 1)] == [
            TEXT[:size] for size in range(len(TEXT) + 1)
        ]
        assert list(pieces.lines_in(file, 16).each()) == [b"one\ntwo\n", b"three\n", b"a "]


def test_a_difference_in_any_byte_is_seen(top, workspace):
    write(workspace / "a", b"..." + TEXT)
    with top.open_file("a") as file:
        for at in range(len(TEXT)):
            assert (
                pieces.count_same(file, 3, pieces.concatenated(TEXT[:at], b"?", TEXT[at + 1 :]))
                == -1
            )
            assert pieces.count_same(file, 3, TEXT[:at]) == at
        assert pieces.count_same(file, 3, pieces.concatenated(TEXT, b"more", b"and more")) == len(
            TEXT
        )


@pytest.mark.parametrize("lease", [True, False])
@pytest.mark.parametrize(
    "lines", [[], [b"a\n", b"b\n"], [b"one\n", b"two\n", b"three\n", b"four\n", b"five\n"]]
)
def test_a_rewrite_and_its_log_in_pieces(start, run, workspace, lines, lease):
    open_folder, file = start(lease=lease), write(run / "a", TEXT + b" and late")
    with open_folder.sidecar.spooled(lines) as log:
        rewrite.rewrite(open_folder, Change("a", TEXT, TEXT[20:], "log", log))
    assert file.read_bytes() == TEXT[20:] + b" and late" and open_folder.folder.read_bytes(
        "log"
    ) == b"".join(lines)
    assert not lease or not leftovers(workspace)
