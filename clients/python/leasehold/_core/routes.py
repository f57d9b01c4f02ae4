"""The directory's requests and answers."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlencode

from .errors import Refused
from .wire import Request

LOOKUP_TIMEOUT = 10.0
# The sidecar sends a comment every 15 s, so a longer silence means that it is frozen.
WATCH = Request("GET", "/v1/routes", "", 45.0, Refused)


def shard_of(text: str, shards: int) -> str:
    """The key of the shard that a text belongs to. Every Leasehold client gives the same."""
    if shards < 1:
        raise ValueError("the count of shards must be at least 1")
    number = int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "big")
    return f"shard-{number % shards}"


@dataclass(frozen=True)
class Route:
    """`state` is "held", "unheld", "paused", "finished" or "unknown". The first has an address."""

    key: str
    state: str
    address: str | None
    token: int | None
    age: float = field(default=0.0, compare=False)
    """The seconds since the store last confirmed the directory."""


def route_in(answer: Mapping[str, Any]) -> Route:
    address, token = answer.get("address"), answer.get("token")
    return Route(answer["key"], answer["state"], address, token, answer["age_ms"] / 1000)


def lookup_request(key: str, shards: int | None, wait: int, after_token: int | None) -> Request:
    query = {"key": key, "shards": shards, "wait_seconds": wait or None, "after_token": after_token}
    given = urlencode({name: value for name, value in query.items() if value is not None})
    # Here 409 means another count of shards.
    return Request("GET", f"/v1/route?{given}", "", wait + LOOKUP_TIMEOUT, Refused)


class RouteStream:
    """Turns the lines of server-sent events into every route at once, and then each change."""

    def __init__(self) -> None:
        self._event = b""
        self._routes: list[Route] = []
        self._is_current = False

    def feed(self, line: bytes) -> list[Route] | None:
        name, _, value = line.partition(b":")
        if name == b"event":
            self._event = value.strip()
        elif name == b"data" and self._event in (b"route", b"current"):
            if self._event == b"route":
                self._routes.append(route_in(json.loads(value)))
            else:
                self._is_current = True
            if self._is_current:
                routes, self._routes = self._routes, []
                return routes
        return None
