"""Looks for well-known shapes of tokens and private keys.

A finding names the line, never the value.
"""

import re
from collections.abc import Iterator

from runclerk.commands.history import past_texts
from runclerk.commands.session import Session
from runclerk.schemas.errors import Finding, Problem
from runclerk.schemas.text import command
from runclerk.storage.folder import Folder
from runclerk.storage.writes import compressed

# Each begins with fixed text, which lets the search skip ahead quickly.
_SHAPES = {
    "a private key": (
        rb"-----BEGIN (?:[A-Z0-9]+ )*PRIVATE KEY(?: BLOCK)?-----"
        rb"(?s:(?!-----).){0,300}?[A-Za-z0-9+/]{40}"
    ),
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
_PLACEHOLDER = re.compile(rb"(?i)x{8}|example|your[_-]|placeholder|redacted")
_OVERLAP = 512
_MOST_PER_FILE = 10


def _secrets_in(text: bytes, start: int = 0) -> Iterator[tuple[str, re.Match[bytes]]]:
    """Yield each likely secret from `start` on, with its kind."""
    for kind, shape in _SHAPES.items():
        for match in re.compile(shape).finditer(text, start):
            before = text[max(0, match.start() - 2) : match.start()]
            is_key = kind.endswith("private key")
            is_inside_word = before[-1:].isalnum() and before != rb"\n" and not is_key
            if not (is_inside_word or _PLACEHOLDER.search(match[0][-40:] if is_key else match[0])):
                yield kind, match


def search(folder: Folder, path: str) -> list[Finding]:
    """Return a finding for each likely secret in a file, up to a limit. A `.gz` is unpacked."""
    hits: dict[tuple[int, str], None] = {}
    line = 1
    carried = b""
    try:
        chunks = compressed.unpacked(folder, path) if path.endswith(".gz") else folder.chunks(path)
        for chunk in chunks:
            text = carried + chunk
            # The first bytes that were carried over only show what came before the next.
            for kind, match in _secrets_in(text, 2 if len(carried) == _OVERLAP else 0):
                if len(hits) < _MOST_PER_FILE:
                    hits[line + text.count(b"\n", 0, match.start()), kind] = None
            carried = text[-_OVERLAP:]
            line += text.count(b"\n") - carried.count(b"\n")
    except (OSError, Problem):
        pass  # The manifest job reports files that cannot be read.
    fix = "Remove it from the file, and revoke it. `doctor` then says if the history has it."
    return [
        Finding("secret", folder.path_of(path), f"line {number} holds what looks like {kind}", fix)
        for number, kind in sorted(hits)
    ]


def search_history(session: Session, root: str | None) -> Iterator[Finding]:
    """Yield a finding for each file with a secret that only its stored versions still have."""
    for located, stored in past_texts.files_under(session, root):
        file = stored[0].file
        current = located.if_readable(file) or b""
        messages = (
            f"its version {version.number} in the history holds what looks like {kind}"
            for version, data in past_texts.distinct_texts(session, stored, current)
            for kind, match in _secrets_in(data)
            if match[0] not in current
        )
        message = next(messages, None)
        if message:
            path = f"{located.path}/{file}"
            forget = command("history", path, "--forget")
            fix = f"Revoke it, and restore any text that you need. Then {forget} erases it all."
            yield Finding("secret", path, message, fix)
