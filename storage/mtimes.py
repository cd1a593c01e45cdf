"""Sets a file's mtime back, so that an edit by hand does not count as work on its run."""

from runclerk.storage.folder import Folder, set_mtime


def backdate(folder: Folder, path: str, seconds: float) -> None:
    with folder.open_file(path) as descriptor:
        set_mtime(descriptor, int(seconds * 1e9))
