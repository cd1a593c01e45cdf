"""Reads every client, and adds what only watching over time can show."""

import os
import sqlite3
from collections.abc import Sequence
from contextlib import suppress
from math import isfinite

from runclerk.agents.claude import Claude
from runclerk.agents.codex import Codex
from runclerk.agents.gemini import Gemini
from runclerk.agents.opencode import Opencode
from runclerk.agents.protocol import RECENT, Client, Session
from runclerk.agents.transcript import DAMAGE

CLIENTS: tuple[type[Client], ...] = (Claude, Codex, Gemini, Opencode)
LABELS = {client.name: client.label for client in CLIENTS}

TAKEOVER = 30.0
"""A loop has so many seconds to start its next client, and its run is working meanwhile."""
_EXIT_TAKES = 3.5
"""A client that does one turn is idle for a moment before it exits."""
_MISSED_READS = 2.5
"""For so many seconds, a session that is not found may only have a half-written file."""
_ENDED_KEPT = 3600.0


class Roster:
    """The recent sessions of all clients."""

    def __init__(self) -> None:
        self._clients = [client() for client in CLIENTS]
        self._known: dict[tuple[str, str], Session] = {}

    @property
    def has_clients(self) -> bool:
        return any(os.access(client.folder, os.F_OK) for client in self._clients)

    def read(self, now: float) -> list[Session]:
        """Read the clients' files again, and return the sessions."""
        before = self._known
        self._known = {}
        for client in (each for each in self._clients if os.access(each.folder, os.F_OK)):
            for session in _sessions_of(client, now):
                key = client.name, session.id
                # A resumed conversation may also have the file of a process that was killed.
                if key not in self._known or session.is_alive:
                    self._known[key] = _followed(session, before.get(key), now)
        for key in before.keys() - self._known.keys():
            session = _vanished(before[key], now)
            if now - session.last_sign < (_ENDED_KEPT if session.turn == "ended" else RECENT):
                self._known[key] = session
        return list(self._known.values())


def _sessions_of(client: Client, now: float) -> Sequence[Session]:
    """Return a client's sessions. If its files are strange, it has none."""
    sessions = []
    with suppress(*DAMAGE, sqlite3.Error):
        for session in client.sessions(now):
            texts = session.id, session.folder, session.title
            is_text = all(isinstance(text, str) and "\0" not in text for text in texts)
            if (
                is_text
                and os.path.isabs(session.folder)
                and isfinite(session.since + session.began)
            ):
                sessions.append(session)
    return sessions


def _followed(session: Session, before: Session | None, now: float) -> Session:
    """Return a session with its `last_sign` and `works_until`, given how it was last seen."""
    last_sign = now if session.is_alive else min(now, session.last_sign)
    works_until = 0.0
    if before:
        last_sign = max(last_sign, before.last_sign)
        works_until = before.works_until
    has_just_exited = before and before.is_alive and not session.is_alive
    if session.turn != "ended":
        works_until = last_sign + (_EXIT_TAKES if session.is_alive else TAKEOVER)
    elif has_just_exited and last_sign <= works_until:
        works_until = now + TAKEOVER
    return session._replace(last_sign=last_sign, works_until=works_until)


def _vanished(before: Session, now: float) -> Session:
    """Return a session whose file has gone. That is how a client exits cleanly."""
    if not before.is_alive or now - before.last_sign < _MISSED_READS:
        return before
    return _followed(before._replace(is_alive=False, turn="ended"), before, now)
