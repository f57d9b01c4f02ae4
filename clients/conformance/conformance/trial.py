"""One run of one check: a fresh client, one lease, and the means to judge its claims.

The suite and the client share no clock. A client reads its clock before the suite receives its
poll, and looks at a lease after the suite has asked. So a deadline that is counted from the
receipt is never too early, and a slow machine cannot make a sound client look broken.
"""

import json
import queue
import time
from collections.abc import Mapping
from time import monotonic as now
from typing import Any

from .adapter import Adapter, Unobserved
from .sidecar import PATIENCE, Request, ScriptedSidecar, terms

KEY = "shard-0"
HOLDING = "h"
GRANT = {
    "type": "granted",
    "holding": HOLDING,
    "key": KEY,
    "token": 1,
    "checkpoint": None,
    "labels": {},
}
# In units. No answer is held back for more than an eighth of this, as with the real sidecar.
TERM = 32


class Broken(Exception):
    """The client claimed the lease at a time when a rule forbids it."""


class TooSlow(Unobserved):
    """A moment was missed, so the run shows nothing. One with a longer unit may."""


def sleep_until(moment: float) -> None:
    while (left := moment - now()) > 0:
        time.sleep(left)


class Trial:
    """`poll` is the client's latest request, which has not been answered. Times are in seconds."""

    def __init__(self, sidecar: ScriptedSidecar, client: Adapter, unit: float) -> None:
        self.sidecar = sidecar
        self.client = client
        self.unit = unit
        self.term = TERM * unit
        self._cursor = 0
        self.await_request()
        self.poll.answer(201, terms(self.term, stop_within=unit))
        self.await_poll()

    def await_request(self) -> None:
        until = now() + PATIENCE
        while now() < until:
            self.client.require_running()
            try:
                self.poll: Request = self.sidecar.polls.get(timeout=0.1)
                return
            except queue.Empty:
                pass
        raise Unobserved("the client neither polled nor attached")

    def has_attached_again(self) -> bool:
        return self.poll.path == "/v1/clients"

    def await_poll(self, *, or_attachment: bool = False) -> None:
        """The next poll's cursor shows that the client has acted on every answer."""
        self.await_request()
        if self.has_attached_again():
            if not or_attachment:
                raise TooSlow("the client attached again")
        elif json.loads(self.poll.body)["cursor"] != self._cursor:
            raise TooSlow("the client did not acknowledge an answer")

    def answer(self, valid_for: float, *events: Mapping[str, Any]) -> None:
        self._cursor += 1
        valid_for_ms = max(int(valid_for * 1000), 0)
        content = {"cursor": self._cursor, "valid_for_ms": valid_for_ms, "events": events}
        self.poll.answer(200, content)

    def answer_calls(self) -> None:
        while not self.sidecar.calls.empty():
            self.sidecar.calls.get().answer(204)

    def grant(self, valid_for: float) -> float:
        """Returns a time by which the lease has run out, whenever the client read its clock."""
        self.answer(valid_for, GRANT)
        self.await_poll()
        deadline = self.poll.received_at + valid_for
        self.see_held(deadline)
        return deadline

    def see_held(self, deadline: float) -> None:
        """A client that never claims the lease must not pass."""
        while not self.client.claims(KEY):
            if now() >= deadline:
                raise TooSlow("the client did not claim a lease that it was given")
            time.sleep(self.unit / 50)

    def require_before(self, moment: float) -> None:
        if now() >= moment:
            raise TooSlow("the machine was too slow to tell a sound client from a broken one")

    def forbid_claim(self, fault: str, *, would_last_until: float) -> None:
        """A denial counts only if it comes while a client with that fault would still claim."""
        if self.client.claims(KEY):
            raise Broken(fault)
        self.require_before(would_last_until)
