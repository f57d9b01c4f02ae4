"""Finding the holder of a key, through the sidecar."""

import hashlib
from dataclasses import dataclass
from urllib.parse import urlencode

from ._http import NotHolder, Refused, Sidecar

LOOKUP_TIMEOUT = 10.0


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


class Directory:
    """Asks the sidecar, which answers from memory. With `shards`, each text is hashed first."""

    def __init__(self, sidecar: Sidecar | None = None, *, shards: int | None = None) -> None:
        self._sidecar = sidecar or Sidecar()
        self._shards = shards

    def lookup(self, key: str, *, wait: int = 0, after_token: int | None = None) -> Route:
        """Waits up to `wait` seconds for a holder, whose token is not `after_token`."""
        query = {
            "key": key,
            "shards": self._shards,
            "wait_seconds": wait or None,
            "after_token": after_token,
        }
        given = urlencode({name: value for name, value in query.items() if value is not None})
        try:
            route = self._sidecar._call("GET", f"/v1/route?{given}", "", wait + LOOKUP_TIMEOUT)
        except NotHolder as error:
            # Here 409 means another count of shards.
            raise Refused(str(error)) from None
        return Route(route["key"], route["state"], route.get("address"), route.get("token"))
