"""Looks for well-known shapes of tokens and private keys.

A finding names the line, never the value.
"""

import re

from runclerk.schemas.errors import Finding, Problem
from runclerk.storage.folder import Folder
from runclerk.storage.writes import compressed

# Each begins with fixed text, which lets the search skip ahead quickly.
_SHAPES = {
    "a private key": rb"-----BEGIN (?:[A-Z0-9]+ )*PRIVATE KEY(?: BLOCK)?-----",
    "an AWS access key": rb"A[KS]IA[0-9A-Z]{16}\b",
    "a GitHub token": rb"g(?:h[pousr]_[A-Za-z0-9]{36}|ithub_pat_\w{40})",
    "a GitLab token": rb"glpat-[\w-]{20}",
    "a Slack token": rb"xox[abeprs]-[A-Za-z0-9-]{10}",
    "an API key": rb"sk-(?:(?:ant|proj|svcacct|or)-[\w-]{20}|[A-Za-z0-9]{32})",
    "a Stripe key": rb"sk_live_[A-Za-z0-9]{16}",
    "a Google API key": rb"AIza[\w-]{35}",
    "an npm token": rb"npm_[A-Za-z0-9]{36}",
    "a PyPI token": rb"pypi-AgE[\w-]{50}",
    "a Hugging Face token": rb"hf_[A-Za-z]{34}",
}
_OVERLAP = 128
_MOST_PER_FILE = 10


def search(folder: Folder, path: str) -> list[Finding]:
    """Return a finding for each likely secret in a file, up to a limit. A `.gz` is unpacked."""
    hits: dict[tuple[int, str], None] = {}
    line = 1
    carried = b""
    try:
        chunks = compressed.unpacked(folder, path) if path.endswith(".gz") else folder.chunks(path)
        for chunk in chunks:
            text = carried + chunk
            for kind, shape in _SHAPES.items():
                for match in re.finditer(shape, text):
                    previous = text[match.start() - 1 : match.start()]
                    inside_word = previous.isalnum() and not kind.endswith("private key")
                    escaped_break = text[max(0, match.start() - 2) : match.start()] == rb"\n"
                    if (not inside_word or escaped_break) and len(hits) < _MOST_PER_FILE:
                        hits[line + text.count(b"\n", 0, match.start()), kind] = None
            carried = text[-_OVERLAP:]
            line += text.count(b"\n") - carried.count(b"\n")
    except (OSError, Problem):
        pass  # The manifest job reports files that cannot be read.
    fix = "Remove it from the file, and revoke it."
    return [
        Finding("secret", folder.path_of(path), f"line {number} holds what looks like {kind}", fix)
        for number, kind in sorted(hits)
    ]
