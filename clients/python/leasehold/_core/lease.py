"""One holding of one key, and the deadline that this process keeps for it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from .clock import Term, now
from .errors import NotHolder, Unavailable
from .wire import Request, error_text

RELEASE_TIMEOUT = 5.0
RAN_OUT = "the sidecar did not extend the lease in time"
OVERSTAYED = "its handler did not stop within the handoff timeout"
RELEASED = "it was released"


@dataclass(frozen=True)
class Grant:
    """A `granted` event, and what its attachment adds."""

    event: Mapping[str, Any]
    app: str
    term: Term
    prepared: Any
    on_end: Callable[[str], None]


class BaseLease(ABC):
    def __init__(self, grant: Grant, post: Callable[[Request], None]) -> None:
        self.app = grant.app
        self.key: str = grant.event["key"]
        self.token: int = grant.event["token"]
        self.labels: Mapping[str, str] = grant.event["labels"]
        """The latest labels. A change replaces the mapping."""
        self.last_checkpoint: str | None = grant.event["checkpoint"]
        """Where to resume. It follows `checkpoint()`, and not those of your own transactions."""
        self.prepared: Any = grant.prepared
        """What `prepare` returned for this lease. It is None on a cold start."""
        self._holding: str = grant.event["holding"]
        self._term = grant.term
        self._on_end = grant.on_end
        self._post = post
        self._limit = math.inf
        self._loss: str | None = None
        self._stopping = self._released = False

    def __repr__(self) -> str:
        return f"{type(self).__name__}(key={self.key!r}, token={self.token}, held={self.held})"

    @property
    def loss(self) -> str | None:
        """Why the lease is no longer held, if it is not. Once set, it stays."""
        if self._loss is None and (self._term.is_over() or now() >= self._limit):
            self._loss = OVERSTAYED if self._limit <= self._term.deadline else RAN_OUT
        return self._loss

    @property
    def held(self) -> bool:
        """By this process's own clock. It makes no request."""
        return self.loss is None

    @property
    def stop_requested(self) -> bool:
        """Whether it is time to stop, because the lease is wanted elsewhere or is lost."""
        return self._stopping or not self.held

    @abstractmethod
    def _wake(self) -> None:
        """Tells whatever waits on this lease that it has changed."""

    def _relabel(self, labels: Mapping[str, str]) -> None:
        self.labels = labels
        self._wake()

    def _stop_by(self, limit: float) -> None:
        self._limit = min(self._limit, limit)
        self._stop()

    def _stop(self) -> None:
        self._stopping = True
        self._wake()

    def _lose(self, reason: str) -> None:
        self._loss = self.loss or reason
        self._on_end(self._holding)
        self._wake()

    def _release(self, error: str) -> None:
        if not self._released:
            self._released = True
            self._lose(RELEASED)
            self._post(self._request("release", error_text(error), RELEASE_TIMEOUT))

    @contextmanager
    def _calling(self, action: str, body: str) -> Iterator[Request]:
        """Gives the request to send in the block, and applies its failure to the lease."""
        self._require_held()
        try:
            yield self._request(action, body, min(self._term.deadline, self._limit) - now())
        except NotHolder as error:
            self._lose(str(error))
            raise
        except Unavailable:
            self._require_held()
            raise

    def _request(self, action: str, body: str, timeout: float) -> Request:
        return Request("POST", f"/v1/holdings/{self._holding}/{action}", body, timeout)

    def _require_held(self) -> None:
        if not self.held:
            raise NotHolder(f"no longer the holder of {self.key!r}: {self.loss}")
