"""Requests and responses as bytes.

They are HTTP/1.0, since the sidecar takes one request for each connection. A response is then
never chunked, and ends when the connection does.
"""

import json
import re
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from .errors import LeaseholdError, NotHolder, Refused, Unavailable

# Calls in flight for each client, apart from polls, which never wait for a turn.
MAX_CALLS = 128
LONGEST_ERROR = 1000
END_OF_HEAD = b"\r\n\r\n"

STATUS = re.compile(rb"HTTP/1\.[01] (\d{3})")
LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    body: str
    timeout: float
    on_conflict: type[LeaseholdError] = NotHolder


def error_text(error: str) -> str:
    """As the sidecar takes it."""
    return error[:LONGEST_ERROR].encode(errors="replace").decode()


def encode(request: Request, host: str, token: str) -> bytes:
    body = request.body.encode()
    head = f"{request.method} {request.path} HTTP/1.0\r\nHost: {host}\r\n"
    if token:
        head += f"Authorization: Bearer {token}\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


def is_success(response: bytes) -> bool:
    status = STATUS.match(response)
    return status is not None and int(status[1]) < HTTPStatus.MULTIPLE_CHOICES


def decode(request: Request, response: bytes, url: str) -> Any:
    """Returns the response's JSON, if it has any, or raises the error that it stands for."""
    head, end_of_head, body = response.partition(END_OF_HEAD)
    length = LENGTH.search(head)
    if not end_of_head or (length and len(body) < int(length[1])):
        raise Unavailable(f"the sidecar at {url} closed the connection before it had answered")
    stranger = Refused(f"what answers at {url} is not a Leasehold sidecar")
    if not (status := STATUS.match(head)):
        raise stranger
    try:
        answer = json.loads(body or "null")
        if is_success(head):
            return answer
        detail = answer["detail"]
    except (ValueError, TypeError, KeyError) as error:
        raise stranger from error
    if int(status[1]) == HTTPStatus.CONFLICT:
        raise request.on_conflict(detail)
    if int(status[1]) >= HTTPStatus.INTERNAL_SERVER_ERROR:
        raise Unavailable(detail)
    raise Refused(detail)


def unavailable(error: OSError, url: str) -> Unavailable:
    if isinstance(error, TimeoutError):
        fault = "did not answer in time; it is frozen, or its store is slow or locked"
    else:
        fault = f"does not answer: {error}"
    return Unavailable(f"the sidecar at {url} {fault}")
