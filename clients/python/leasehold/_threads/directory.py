"""Finding the holder of a key, through the sidecar."""

from collections.abc import Generator
from contextlib import closing

from .._core.routes import WATCH, Route, RouteStream, lookup_request, route_in
from .._sidecar import Sidecar
from .http import Http


class Directory:
    """Asks the sidecar, which answers from memory. With `shards`, each text is hashed first."""

    def __init__(self, sidecar: Sidecar | None = None, *, shards: int | None = None) -> None:
        self._http = Http(sidecar or Sidecar())
        self._shards = shards

    def lookup(self, key: str, *, wait: int = 0, after_token: int | None = None) -> Route:
        """Waits up to `wait` seconds for a holder, whose token is not `after_token`."""
        return route_in(self._http.call(lookup_request(key, self._shards, wait, after_token)))

    def watch(self) -> Generator[list[Route], None, None]:
        """Yields every route in one list, and then each change. It ends with `Unavailable`."""
        stream = RouteStream()
        with closing(self._http.lines(WATCH)) as lines:
            for line in lines:
                if (routes := stream.feed(line)) is not None:
                    yield routes
