"""Refusing async functions, which a thread would call and never run."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from .._core.errors import WrongWorker

Result = TypeVar("Result")


def require_plain(function: Callable[..., Any] | None, role: str) -> None:
    for candidate in (function, type(function).__call__):
        if inspect.iscoroutinefunction(candidate) or inspect.isasyncgenfunction(candidate):
            raise _refusal(role)


def plain_result(result: Result, role: str) -> Result:
    """An async function behind a lambda or a wrapper shows only in what it returns."""
    if inspect.iscoroutine(result):
        result.close()
    if inspect.isawaitable(result) or inspect.isasyncgen(result):
        raise _refusal(role)
    return result


def _refusal(role: str) -> WrongWorker:
    return WrongWorker(f"`{role}` is async, and a thread cannot run it; use AsyncWorker")
