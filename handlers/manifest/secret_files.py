"""Recognizes files that hold secrets, which get no manifest row.

A short secret can be guessed from its digest, and manifests get committed.
"""

import re
from collections.abc import Callable
from functools import lru_cache

_SECRET = re.compile(
    r"""(?ix)(?:^|/)(?:
        \.env[^/]*
      | id_(?:rsa|dsa|ecdsa|ed25519)[^/]*
      | [._]netrc | \.(?:npmrc|pypirc|pgpass|htpasswd|git-credentials|dev\.vars)
      | \.?(?:credentials|secrets?|auth|tokens?)\.(?:json|ya?ml|toml) | credentials
      | \.(?:ssh|aws|gnupg)/.*
    )\Z"""
)
_SECRET_ENDINGS = (
    ".env",
    ".pem",
    ".key",
    ".p8",
    ".p12",
    ".pfx",
    ".ppk",
    ".jks",
    ".keystore",
    ".kdbx",
    ".tfvars",
)


def is_secret(path: str, ignore: tuple[str, ...]) -> bool:
    """Return whether a file's name says that it holds secrets.

    A `!` pattern in the `ignore` setting overrules that.
    """
    if not (path.lower().endswith(_SECRET_ENDINGS) or _SECRET.search(path)):
        return False
    return not (ignore and _exceptions(ignore)(path))


@lru_cache(maxsize=16)
def _exceptions(ignore: tuple[str, ...]) -> Callable[[str], bool]:
    from pathspec import GitIgnoreSpec

    return GitIgnoreSpec.from_lines(
        pattern[1:] for pattern in ignore if pattern.startswith("!")
    ).match_file
