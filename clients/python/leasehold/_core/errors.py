"""What can go wrong."""


class LeaseholdError(Exception):
    """The base of this package's errors."""


class NotHolder(LeaseholdError):
    """The holding or the session has ended. Stop: trying again cannot succeed."""


class Unavailable(LeaseholdError):
    """The sidecar or the store did not answer. The call may have worked, and can be repeated."""


class Refused(LeaseholdError):
    """The request is wrong, and changed nothing."""


class Misdirected(LeaseholdError):
    """This worker does not serve that lease now, and nothing was done. Answer 421."""


class SidecarExited(LeaseholdError):
    """This process's own sidecar could not start, or has ended."""


class WrongWorker(TypeError):
    """An async function was given to the threaded worker, or a plain one to the async worker."""


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"
