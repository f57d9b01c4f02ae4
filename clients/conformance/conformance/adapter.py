"""The client under test, behind its adapter program."""

import os
import queue
import signal
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress

from .sidecar import PATIENCE


class Unobserved(Exception):
    """The client did not do what a check needs in order to judge it."""


class Adapter:
    def __init__(self, command: Sequence[str], url: str) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (`close` closes it)
        self._process = subprocess.Popen(
            command,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**os.environ, "LEASEHOLD_SIDECAR_URL": url},
            # Signals go to the group, so that they pass a launcher such as `npm` or `go run`.
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout
        self._stdin, self._stdout = self._process.stdin, self._process.stdout
        self._replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=self._read, daemon=True).start()

    def freeze(self) -> None:
        self._signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self._signal(signal.SIGCONT)

    def claims(self, key: str) -> bool:
        """A frozen client is thawed with the question waiting, before its timers can fire."""
        with suppress(BrokenPipeError):
            self._stdin.write(f"{key}\n".encode())
        self.thaw()
        try:
            reply = self._replies.get(timeout=PATIENCE).strip()
        except queue.Empty:
            raise Unobserved("the adapter did not reply") from None
        if reply not in (b"true", b"false"):
            self.require_running()
            raise Unobserved(f"the adapter replied {reply!r}, and not true or false")
        return reply == b"true"

    def require_running(self) -> None:
        if (status := self._process.poll()) is not None:
            self._log.seek(0)
            log = self._log.read().decode(errors="replace").strip()
            raise Unobserved(f"the adapter exited with status {status}: {log[-1000:]}")

    def close(self) -> None:
        self._signal(signal.SIGKILL)
        self._process.wait()
        self._stdin.close()
        self._log.close()

    def _signal(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)

    def _read(self) -> None:
        with self._stdout:
            for line in self._stdout:
                self._replies.put(line)
        self._replies.put(b"")
