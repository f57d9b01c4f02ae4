"""Where the sidecar is, and how to start one."""

import asyncio
import os
import secrets
import subprocess
import threading
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import urlsplit

from ._core.errors import SidecarExited

DEFAULT_URL = "http://127.0.0.1:7070"
START_TIMEOUT = 60.0
EXIT_TIMEOUT = 5.0


class Sidecar:
    """Where the sidecar is. The defaults are LEASEHOLD_SIDECAR_URL and LEASEHOLD_SIDECAR_TOKEN."""

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        self.url = (url or os.environ.get("LEASEHOLD_SIDECAR_URL") or DEFAULT_URL).strip()
        parts = urlsplit(self.url if "//" in self.url else f"http://{self.url}")
        if parts.scheme != "http" or not parts.hostname:
            raise ValueError(f"{self.url!r} is not a sidecar's address, such as {DEFAULT_URL}")
        self._authority = parts.netloc
        self._address = (parts.hostname, parts.port or 80)
        self._token = (token or os.environ.get("LEASEHOLD_SIDECAR_TOKEN", "")).strip()
        if not (self._token.isascii() and self._token.isprintable()):
            raise ValueError("a sidecar's token has only printable ASCII characters")

    def _require_running(self) -> None:
        """Raises if it is known that the sidecar will never answer again."""


class OwnSidecar(Sidecar):
    """Starts `leasehold sidecar` on a store, with further flags, for this process alone.

    It ends with `close`, with a `with` block, or with this process, however that ends. Its log
    goes to this process's standard error.
    """

    def __init__(
        self,
        store: str,
        flags: Sequence[str] = (),
        *,
        program: str | os.PathLike[str] = "leasehold",
    ) -> None:
        if isinstance(flags, str):
            raise TypeError('give the flags as a list, such as ["--shards", "4"]')
        token = secrets.token_hex(32)
        environment = {**os.environ, "LEASEHOLD_SIDECAR_TOKEN": token}
        environment.pop("LEASEHOLD_SIDECAR_TOKEN_FILE", None)
        arguments = ["sidecar", "--for-parent", "--listen", "127.0.0.1:0", "--store", store, *flags]
        try:
            self._process = subprocess.Popen(
                [program, *arguments],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=environment,
                # Ctrl-C then reaches only this process, which needs the sidecar to hand over.
                start_new_session=True,
            )
        except OSError as error:
            advice = "put `leasehold` on the PATH, or give its path as `program`"
            raise SidecarExited(f"cannot start the sidecar: {error}; {advice}") from error
        assert self._process.stdin and self._process.stdout
        self._stdin, self._stdout = self._process.stdin, self._process.stdout
        if hasattr(os, "register_at_fork"):
            # The sidecar ends when its input closes, so no fork may keep that open.
            os.register_at_fork(after_in_child=self._stdin.close)
        try:
            super().__init__(self._read_url(), token)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Stops the sidecar, and waits for it. Stop its workers first."""
        self._stdin.close()
        try:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(EXIT_TIMEOUT)
        finally:
            self._process.kill()
            self._process.wait()
            self._stdout.close()

    def __enter__(self) -> "OwnSidecar":  # noqa: PYI034 (`Self` needs Python 3.11)
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> "OwnSidecar":  # noqa: PYI034 (`Self` needs Python 3.11)
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.close)

    def _read_url(self) -> str:
        timeout = threading.Timer(START_TIMEOUT, self._process.kill)
        timeout.start()
        try:
            line = self._stdout.readline().decode(errors="replace")
        finally:
            timeout.cancel()
        if not line:
            self.close()
            self._require_running()
        if not line.startswith("http://"):
            raise SidecarExited(f"the sidecar printed {line!r}, and not its URL")
        return line

    def _require_running(self) -> None:
        if (status := self._process.poll()) is not None:
            how = f"exited with status {status}" if status >= 0 else f"got signal {-status}"
            raise SidecarExited(f"this process's sidecar {how}; its log is on standard error")
