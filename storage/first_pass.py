"""When runclerk was first pointed at a checkout. It is kept in the state folder, out of reach of `git clean -x`."""

import json
import os
from contextlib import suppress

from runclerk.storage.app_paths import AppPaths
from runclerk.storage.folder import Folder
from runclerk.storage.git import Repository
from runclerk.storage.identity import identity_of
from runclerk.storage.sidecar import fingerprint, unique

FIRST_PASS_VERSION = 1


def time_of(places: AppPaths, repository: Repository, now: float, *, keep: bool) -> float:
    """`now` if there has been none, which `keep` then records. A new clone at the same path starts afresh."""
    with Folder.open(os.path.realpath(repository.git_folder)) as folder:
        name = fingerprint(ascii((repository.top, identity_of(folder.descriptor))).encode())[:32]
    path = f"{places.state}/checkouts/{name}.json"
    try:
        with open(path, "rb") as file:
            return float(json.load(file)["first_pass"])
    except FileNotFoundError:
        pass
    except (OSError, ValueError, LookupError, TypeError):
        return 0  # Then all that git put there is left alone.
    if keep:
        with suppress(OSError):
            os.makedirs(places.in_state("checkouts"), exist_ok=True)
            with open(draft := f"{path}.{unique()}", "w") as file:
                json.dump({"version": FIRST_PASS_VERSION, "path": repository.top, "first_pass": now}, file)
            os.replace(draft, path)
    return now
