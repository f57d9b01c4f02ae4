"""Blocking requests to the sidecar."""

import socket
import time
from collections.abc import Generator
from dataclasses import replace
from typing import Any

from .._core import wire
from .._core.wire import Request
from .._sidecar import Sidecar
from .turns import Turns


class Http:
    def __init__(self, sidecar: Sidecar) -> None:
        self._sidecar = sidecar
        self._turns = Turns(wire.MAX_CALLS)

    def call(self, request: Request) -> Any:
        """Waits for a turn if many calls are in flight. The timeout covers that wait."""
        until = time.monotonic() + request.timeout
        if not self._turns.acquire(request.timeout):
            raise wire.unavailable(TimeoutError(), self._sidecar.url)
        try:
            return self.call_now(replace(request, timeout=until - time.monotonic()))
        finally:
            self._turns.release()

    def call_now(self, request: Request) -> Any:
        try:
            with self._send(request) as connection:
                response = b"".join(iter(lambda: connection.recv(65536), b""))
        except OSError as error:
            raise wire.unavailable(error, self._sidecar.url) from error
        return wire.decode(request, response, self._sidecar.url)

    def lines(self, request: Request) -> Generator[bytes, None, None]:
        """The whole lines of a response that has no end. The timeout is for each."""
        try:
            with self._send(request) as connection, connection.makefile("rb") as response:
                if not wire.is_success(status := response.readline()):
                    wire.decode(request, status + response.read(), self._sidecar.url)
                while (line := response.readline()).endswith(b"\n"):
                    yield line
                raise ConnectionError("it closed the stream")
        except OSError as error:
            raise wire.unavailable(error, self._sidecar.url) from error

    def _send(self, request: Request) -> socket.socket:
        if request.timeout <= 0:
            raise TimeoutError
        content = wire.encode(request, self._sidecar._authority, self._sidecar._token)
        connection = socket.create_connection(self._sidecar._address, request.timeout)
        try:
            connection.sendall(content)
        except BaseException:
            connection.close()
            raise
        return connection
