"""The errors that users can fix."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Bad input. The message names the file or flag and the cause; commands print it without a traceback."""


class CompileError(RuntimeError):
    """`torch.compile` or a CUDA graph failed. The message is one line, with the cause and the flag that avoids it."""


def require_positive(settings: object, *names: str) -> None:
    """Refuse settings that are given but not finite and above zero."""
    for name in names:
        value = getattr(settings, name)
        if value is not None and not 0 < value < float("inf"):
            raise InputError(f"--{name} must be above 0, got {value}")


def require_at_least_zero(settings: object, *names: str) -> None:
    """Refuse settings that are given but negative or not finite."""
    for name in names:
        value = getattr(settings, name)
        if value is not None and not 0 <= value < float("inf"):
            raise InputError(f"--{name} must be 0 or more, got {value}")


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turn a failed import in the block into an `InputError` that names the optional `extra` to install."""
    try:
        yield
    except ImportError as error:
        raise InputError(
            f"{purpose} needs {error.name}; install gns-kan with its extra: pip install '.[{extra}]'"
        ) from None


def first_line(error: BaseException) -> str:
    """What a library's exception says, short enough to quote in a message."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
