"""Requests to the sidecar, and what can go wrong with them."""

import json
import os
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from typing import Any
from urllib.parse import urlsplit

DEFAULT_URL = "http://127.0.0.1:7070"


class LeaseholdError(Exception):
    """The base of this package's errors."""


class NotHolder(LeaseholdError):
    """The holding or the session has ended. Stop: trying again cannot succeed."""


class Unavailable(LeaseholdError):
    """The sidecar or the store did not answer. The call may have worked, and can be repeated."""


class Refused(LeaseholdError):
    """The request is wrong, and changed nothing."""


class Sidecar:
    """Where the sidecar is. The defaults are LEASEHOLD_SIDECAR_URL and LEASEHOLD_SIDECAR_TOKEN."""

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        self.url = (url or os.environ.get("LEASEHOLD_SIDECAR_URL") or DEFAULT_URL).strip()
        parts = urlsplit(self.url if "//" in self.url else f"http://{self.url}")
        if parts.scheme != "http" or not parts.hostname:
            raise ValueError(f"{self.url!r} is not a sidecar's address, such as {DEFAULT_URL}")
        self._host, self._port = parts.hostname, parts.port
        token = (token or os.environ.get("LEASEHOLD_SIDECAR_TOKEN", "")).strip()
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}

    def _call(self, method: str, path: str, body: str, timeout: float) -> Any:
        """Returns the answer's JSON, if it has any. No proxy is used."""
        connection = HTTPConnection(self._host, self._port, timeout=timeout)
        try:
            connection.request(method, path, body.encode(), self._headers)
            response = connection.getresponse()
            content = response.read()
        except TimeoutError as error:
            fault = "did not answer in time; it is frozen, or its store is slow or locked"
            raise Unavailable(f"the sidecar at {self.url} {fault}") from error
        except (OSError, HTTPException) as error:
            raise Unavailable(f"the sidecar at {self.url} does not answer: {error}") from error
        finally:
            connection.close()
        try:
            answer = json.loads(content or "null")
            if response.status < HTTPStatus.MULTIPLE_CHOICES:
                return answer
            detail = answer["detail"]
        except (ValueError, TypeError, KeyError) as error:
            raise Refused(f"what answers at {self.url} is not a Leasehold sidecar") from error
        if response.status == HTTPStatus.CONFLICT:
            raise NotHolder(detail)
        if response.status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            raise Unavailable(detail)
        raise Refused(detail)
