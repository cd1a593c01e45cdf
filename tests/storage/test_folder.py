"""An open folder: no link is followed, nothing special is opened, and no byte is dropped."""

import errno
import fcntl
import os
import signal
import subprocess

import pytest
from support import append, write
from support.disk import set_times

from runclerk.schemas.errors import Busy, Problem
from runclerk.storage import folder as folders
from runclerk.storage.folder import Folder, read_all, set_mtime, write_all
from runclerk.storage.system.identity import born_at, identity_of
from runclerk.storage.writes.replace import backdate

MTIME = 1_700_000_000_123_456_789
CREATE = os.O_RDWR | os.O_CREAT
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can make another user's file")


@pytest.fixture
def outside(workspace):
    """A file beyond the workspace, with links to it and to its folder."""
    file = write(workspace.parent / "outside/file", "private")
    (workspace / "to-folder").symlink_to(file.parent)
    (workspace / "to-file").symlink_to(file)
    return file


@pytest.mark.parametrize("path", ["a", "a/b", "..a", "a../.b", "caf\udce9"])
def test_paths_inside(path):
    assert folders.is_inside(path)


@pytest.mark.parametrize(
    "path", ["", ".", "..", "/a", "a/", "a//b", "a/../b", "a/./b", "a\0b", "\ud800"]
)
def test_paths_not_inside(path):
    assert not folders.is_inside(path)


def test_a_sibling_with_a_longer_name_is_not_within():
    assert all(
        folders.is_within(*pair)
        for pair in [("/a", "/a"), ("/a/b", "/a"), ("/a/b", "/a/"), ("/a", "/")]
    )
    assert not any(
        folders.is_within(*pair) for pair in [("/ab", "/a"), ("/a", "/a/b"), ("/a", "/aX")]
    )


def test_joining(top, workspace):
    assert (folders.joined(".", "a"), folders.joined("a", "b")) == ("a", "a/b")
    assert (top.path_of("."), top.path_of("a")) == (str(workspace), f"{workspace}/a")


def test_a_stamp_and_the_time_of_a_change(workspace):
    file = write(workspace / "a", "text")
    set_times(file, MTIME)
    status = file.stat()
    assert folders.stamp_of(status) == (4, MTIME, status.st_ctime_ns, status.st_ino)
    assert folders.changed_at(status) == status.st_mtime
    set_times(file, 4 * 10**18)
    assert folders.changed_at(file.stat()) == file.stat().st_ctime


def test_short_writes_are_carried_on(top, workspace, disk):
    disk.short_reads_and_writes = True
    with top.open_file("a", CREATE) as file:
        write_all(file, b"0123456789")
        write_all(file, b"abcdefg", 2)
        write_all(file, b"end")
    assert (workspace / "a").read_bytes() == b"01abcdefg9end"
    assert b"".join(top.chunks("a")) == b"01abcdefg9end"


@pytest.mark.parametrize("content", [b"", b"ab"])
def test_a_file_that_grows_is_read_to_its_end(top, workspace, disk, content):
    write(workspace / "a", content)
    disk.before("pread a", lambda: append(workspace / "a", "0123456789"))
    with top.open_file("a") as file:
        assert read_all(file) == content + b"0123456789"


def test_setting_the_mtime_leaves_the_atime(top, workspace):
    set_times(write(workspace / "a"), MTIME)
    with top.open_file("a") as file:
        set_mtime(file, MTIME + 1)
    assert ((workspace / "a").stat().st_atime_ns, (workspace / "a").stat().st_mtime_ns) == (
        MTIME,
        MTIME + 1,
    )


def test_looking_and_listing(top, workspace, outside):
    write(workspace / "d/b/file", "text")
    write(workspace / "d/c")
    (workspace / "d/a").mkdir()
    assert (top.names("d"), top.subfolders("d")) == (["a", "b", "c"], ["a", "b"])
    assert (top.names(), top.subfolders()) == (["d", "to-file", "to-folder"], ["d"])
    assert [
        path for path in ("d", "d/c", "to-file", "to-folder", "absent") if top.has_file(path)
    ] == ["d/c"]
    assert [
        path for path in ("d", "d/c", "to-file", "to-folder", "absent") if top.has_folder(path)
    ] == ["d"]
    (workspace / "d/link").symlink_to("c")
    assert not top.has_file("d/link")
    assert top.read("d/b/file").data == b"text" and top.read("d/b/file").status.st_size == 4


@pytest.mark.parametrize("path", ["absent", "absent/a", "to-folder/file", "x" * 300])
def test_what_is_absent_or_behind_a_link_is_not_there(top, workspace, outside, path):
    assert top.stat(path) is None and top.read(path) is None and top.read_bytes(path) == b""
    assert top.names(path) == top.subfolders(path) == top.names("to-folder") == []
    assert not (workspace / "absent").exists()


@pytest.mark.parametrize(
    "look", [Folder.stat, Folder.read, Folder.names, Folder.subfolders, Folder.remove]
)
def test_an_error_is_never_taken_for_absence(top, workspace, disk, look):
    write(workspace / "d/a")
    disk.fail("open d")
    with pytest.raises(OSError, match="Input/output"):
        look(top, "d/a")


def test_a_closed_folder_has_no_subfolders(top, workspace, disk):
    (workspace / "d/a").mkdir(parents=True)
    disk.fail("open d", errno.EACCES)
    assert top.subfolders("d") == []


@pytest.mark.parametrize(
    ("path", "kind"), [("to-file", "file"), ("fifo", "file"), ("to-folder/new", "folder")]
)
def test_links_and_special_files_are_not_opened(top, workspace, outside, monkeypatch, path, kind):
    os.mkfifo(workspace / "fifo")
    monkeypatch.setattr(os, "open", lambda *arguments, **_: pytest.fail(f"opened {arguments}"))
    with pytest.raises(Problem) as raised, top.open_file(path, CREATE):
        pass
    assert raised.value.finding[:2] == (f"not-a-{kind}", str(workspace / path.removesuffix("/new")))


@pytest.mark.parametrize("flags", [os.O_RDONLY, CREATE])
@pytest.mark.parametrize(
    "make", [os.mkfifo, lambda path: path.symlink_to("to-file")], ids=["fifo", "link"]
)
def test_nor_are_those_that_take_the_place_at_the_last_moment(
    top, workspace, outside, disk, make, flags
):
    disk.before("(open|create) a", lambda: make(workspace / "a"))
    with pytest.raises((Problem, OSError)), top.open_file("a", flags):
        pass


def test_a_file_deleted_at_the_last_moment_is_not_made_again(top, workspace, disk):
    disk.before("(open|create) a", write(workspace / "a").unlink)
    with pytest.raises(FileNotFoundError), top.open_file("a", CREATE):
        pass


def test_a_leased_file_is_busy(top, workspace):
    with open(write(workspace / "a"), "ab") as holder:
        fcntl.fcntl(holder, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(holder, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        with pytest.raises(Busy):
            top.read("a")


def test_a_file_over_the_limit_is_refused_not_cut(top, workspace):
    write(workspace / "a", "12345")
    assert top.read_bytes("a", 5) == b"12345"
    with pytest.raises(Problem) as raised:
        top.read_bytes("a", 4)
    assert raised.value.finding[:2] == ("too-large", str(workspace / "a"))


def test_making_files_and_folders_changes_no_folders_mtime(top, workspace):
    set_times(workspace, MTIME)
    with top.open_file("a/b/c", CREATE):
        pass
    assert {(workspace / path).stat().st_mtime_ns for path in (".", "a", "a/b")} == {MTIME}
    assert (workspace / "a/b/c").stat().st_mode == write(workspace / "plain").stat().st_mode


def test_a_folder_that_someone_else_makes_first_is_used(top, workspace, disk):
    disk.before("mkdir a", (workspace / "a").mkdir)
    with top.child("a", create=True) as made:
        assert made.path == str(workspace / "a")


def test_nothing_is_made_unless_asked(top, workspace):
    for attempt in (
        lambda: top.child("a"),
        lambda: top.parent_of("a/b").__enter__(),
        lambda: list(top.chunks("a/b")),
    ):
        with pytest.raises(FileNotFoundError):
            attempt()
    assert not list(workspace.iterdir())


def test_an_mtime_that_cannot_be_put_back_stops_nothing(top, workspace, disk):
    disk.fail("utime", errno.EPERM)
    with top.open_file("a", CREATE):
        assert (workspace / "a").exists()


@as_root
def test_what_root_makes_belongs_to_the_folders_owner(top, workspace, outside):
    os.chown(workspace, 4242, 4343)
    with top.open_file("a/b", CREATE):
        top.hand_to_owner("to-file")
        top.hand_to_owner("absent")
    owners = {
        ((workspace / path).lstat().st_uid, (workspace / path).lstat().st_gid)
        for path in ("a", "a/b", "to-file")
    }
    assert owners == {(4242, 4343)} and outside.stat().st_uid == 0


def test_removing_takes_the_link_not_its_target(top, workspace, outside):
    write(workspace / "d/a")
    for path in ("to-file", "d/a", "absent", "absent/a"):
        top.remove(path)
    assert outside.exists() and top.names() == ["d", "to-folder"] and top.names("d") == []


def test_no_descriptor_is_left_open(workspace):
    write(workspace / "a/b/c")
    before = os.listdir("/proc/self/fd")
    with Folder.open(str(workspace)) as top:
        assert top.read("a/b/c") and not top.read("a/b/absent/c")
    assert os.listdir("/proc/self/fd") == before


def test_an_identity_is_the_inode_and_its_time_of_birth(top, workspace):
    def identity(name):
        with top.open_file(name) as file:
            return identity_of(file)

    file = write(workspace / "a")
    first, status = identity("a"), file.stat()
    file.rename(workspace / "b")
    assert identity("b") == first and first[0] == status.st_ino
    born = subprocess.check_output(
        ["stat", "--format=%.9W", workspace / "b"], env={"PATH": os.defpath}, text=True
    )
    assert first[1] == int(born.replace(".", "")) and born_at(top, "b") == first[1] / 1e9
    with open("/proc/self/status") as unborn:
        assert identity_of(unborn.fileno())[1] == 0


def test_backdating_changes_only_the_mtime(top, workspace):
    file = write(workspace / "a", "text")
    born = born_at(top, "a")
    backdate(top, "a", 1000.5)
    assert (file.read_text(), file.stat().st_mtime, born_at(top, "a")) == ("text", 1000.5, born)
    assert born_at(top, "absent") == 0 and (not born or abs(born - file.stat().st_ctime) < 600)


def test_a_file_is_never_opened_as_a_folder(top, workspace):
    write(workspace / "a")
    with pytest.raises(NotADirectoryError):
        top.child("a")


def test_a_new_folder_is_on_disk_before_anything_is_put_in_it(top, disk):
    with top.open_file("a/b", CREATE):
        disk.assert_order("mkdir a", r"fsync \.", "create a/b")
