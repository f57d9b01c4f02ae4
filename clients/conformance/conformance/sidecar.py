"""A sidecar on loopback, whose every answer is given by its caller."""

import json
import queue
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

# How long to wait for what must happen. Only a failure ever waits this long.
PATIENCE = 60.0


@dataclass
class Request:
    method: str
    path: str
    body: str
    authorization: str | None
    received_at: float = field(default_factory=time.monotonic)
    _response: queue.SimpleQueue[bytes] = field(default_factory=queue.SimpleQueue)

    def answer(self, status: int, content: object = None) -> None:
        body = b"" if content is None else json.dumps(content).encode()
        kind = "application/json" if status < 400 else "application/problem+json"
        head = f"HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Type: {kind}\r\n"
        self.send(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)

    def refuse(self, status: int, detail: str) -> None:
        self.answer(status, {"title": detail, "status": status, "detail": detail})

    def drop(self) -> None:
        self.send(b"")

    def send(self, response: bytes) -> None:
        self._response.put(response)


class ScriptedSidecar(ThreadingHTTPServer):
    """Attachments and polls wait in `polls`, and all other requests in `calls`."""

    request_queue_size = 1024

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.polls: queue.Queue[Request] = queue.Queue()
        self.calls: queue.Queue[Request] = queue.Queue()
        self._received: list[Request] = []
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def receive(self, request: Request) -> None:
        self._received.append(request)
        is_poll = request.path == "/v1/clients" or request.path.endswith("/poll")
        (self.polls if is_poll else self.calls).put(request)

    def server_close(self) -> None:
        self.shutdown()
        super().server_close()
        for request in self._received:
            request.drop()


class _Handler(BaseHTTPRequestHandler):
    server: ScriptedSidecar

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"] or 0)).decode()
        request = Request(self.command, self.path, body, self.headers["Authorization"])
        self.server.receive(request)
        # The client may have given up.
        with suppress(OSError):
            self.wfile.write(request._response.get())

    do_GET = do_DELETE = do_POST


def terms(term: float, stop_within: float) -> dict[str, Any]:
    """The answer to an attachment."""
    times = {"term_ms": int(term * 1000), "stop_within_ms": int(stop_within * 1000)}
    return {"client": "c", "name": "n", "app": "a", **times}
