"""A lease that is about to move to this worker."""

from collections.abc import Mapping
from typing import Any

from .wire import Request, error_text

REPORT_TIMEOUT = 5.0


class BaseWarmUp:
    def __init__(self, event: Mapping[str, Any], client_path: str) -> None:
        self.key: str = event["key"]
        self.labels: Mapping[str, str] = event["labels"]
        self.last_checkpoint: str | None = event["checkpoint"]
        """As the warm-up began. The handler must catch up from this to its own."""
        self._path = f"{client_path}/warm-ups/{event['warm_up']}"
        self._cancelled = False
        self._built: Any = None

    def __repr__(self) -> str:
        return f"{type(self).__name__}(key={self.key!r}, cancelled={self.cancelled})"

    @property
    def cancelled(self) -> bool:
        """Whether it has timed out, or the plan has changed. What it returns is then dropped."""
        return self._cancelled

    def _cancel(self) -> None:
        self._cancelled = True

    def _report(self, error: str) -> Request:
        return Request("POST", self._path, error_text(error), REPORT_TIMEOUT)
