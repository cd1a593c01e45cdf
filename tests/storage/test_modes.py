"""Who may read a file, and closing a copy to the others."""

import os
import stat

import pytest
from support import write

from runclerk.storage import modes
from runclerk.storage.writes import replace

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to give a file another group")


@pytest.mark.parametrize(
    ("file", "folder", "denied"),
    [(0o644, 0o711, 0), (0o640, 0o755, 0o007), (0o604, 0o755, 0o070),
    (0o633, 0o755, 0o077), (0o644, 0o766, 0o077),
     (0o640, 0o705, 0o077), (0o645, 0o756, 0o007), (0o641, 0o751, 0o007), (0o644, 0o752, 0o007)],
)  # fmt: skip
def test_a_file_is_closed_by_its_own_mode_or_a_folders(top, workspace, file, folder, denied):
    write(workspace / "a/b/file").chmod(file)
    (workspace / "a/b").chmod(0o755)
    (workspace / "a").chmod(folder)
    assert modes.denied_for(top, "absent", "a/b/file") == denied


@as_root
@pytest.mark.parametrize(("mode", "denied"), [(0o644, 0), (0o640, 0o077)])
def test_another_group_counts_as_closed(top, workspace, mode, denied):
    file = write(workspace / "file")
    os.chown(file, 0, 4545)
    file.chmod(mode)
    assert modes.denied_for(top, "file") == denied


@pytest.mark.parametrize(("denied", "mode"), [(0, 0o664), (0o007, 0o660), (0o077, 0o600)])
def test_a_copy_is_closed_to_those_who_are_denied(open_folder, run, denied, mode):
    umask = os.umask(0o002)
    try:
        replace.replace(open_folder, "new", None, b"text", denied=denied)
    finally:
        os.umask(umask)
    write(run / "old").chmod(0o664)
    replace.replace(open_folder, "old", open_folder.folder.read("old"), b"text", denied=denied)
    assert [stat.S_IMODE((run / name).stat().st_mode) for name in ("new", "old")] == [mode, mode]


@pytest.mark.parametrize(("workspace_mode", "mode"), [(0o755, 0o700), (0o775, 0o750)])
def test_only_those_who_may_write_the_workspace_can_enter_the_folders_of_copies(
    open_folder, workspace, workspace_mode, mode
):
    workspace.chmod(workspace_mode)
    (workspace / ".runclerk/copies").mkdir(0o755)
    with open_folder.sidecar.private_folder("copies") as folder:
        assert stat.S_IMODE(os.fstat(folder.descriptor).st_mode) == mode
