"""Kernel locks on runclerk's own folders."""

from runclerk.storage.folder import Folder
from runclerk.storage.system import locks


def test_the_lock_on_a_folder_of_its_own_keeps_others_out_until_it_ends(tmp_path):
    for _ in range(2):
        with locks.exclusive(str(tmp_path / "a/b")), Folder.open(str(tmp_path / "a/b")) as folder:
            assert not locks.take(folder.descriptor)


def test_a_lock_is_waited_for_only_as_long_as_asked(tmp_path, clock):
    with locks.exclusive(str(tmp_path)), Folder.open(str(tmp_path)) as folder:
        assert not locks.take(folder.descriptor) and not clock.slept
        assert not locks.take(folder.descriptor, 1) and 1 <= clock.slept < 1.03
