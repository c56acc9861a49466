"""Turning the signals that end a job into a request, so that work stops where it can be saved."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGUSR1", "SIGINT") if hasattr(signal, name)]


class Stopped(BaseException):
    """Work was cut short by a signal."""

    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.number = number


class StopRequest:
    """While this is entered, a signal only sets `number`. A second Ctrl-C stops at once."""

    def __init__(self) -> None:
        self.number = 0
        self._interruptible = False

    def __enter__(self) -> "StopRequest":
        self._before = {number: signal.signal(number, self._receive) for number in _receivable()}
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """A signal ends this block at once, and the code after it goes on with `number` set."""
        with suppress(Stopped):
            self._interruptible = True
            try:
                yield
            finally:
                self._interruptible = False

    def _receive(self, number: int, frame: FrameType | None) -> None:
        if number == self.number == signal.SIGINT:
            raise KeyboardInterrupt
        self.number = number
        if self._interruptible:
            self._interruptible = False
            raise Stopped(number)


@contextmanager
def stop_on_signals() -> Iterator[None]:
    """While this is entered, SIGTERM and SIGUSR1 raise `Stopped`, so that `with` blocks clean up as on Ctrl-C."""
    received: list[int] = []

    def receive(number: int, frame: FrameType | None) -> None:
        received.append(number)
        if not isinstance(sys.exception(), Stopped):  # a scheduler and a launcher may each send one
            raise Stopped(number)

    def raise_again(unraisable: "sys.UnraisableHookArgs") -> None:
        """Send the signal again if Python dropped `Stopped`, as it does in a finaliser or a callback from C."""
        if isinstance(unraisable.exc_value, Stopped):
            threading.Timer(0.05, signal.raise_signal, [unraisable.exc_value.number]).start()
        else:
            report_unraisable(unraisable)

    numbers = [number for number in _receivable() if number != signal.SIGINT]
    before = {number: signal.signal(number, receive) for number in numbers}
    report_unraisable = sys.unraisablehook
    sys.unraisablehook = raise_again
    try:
        yield
    except Exception:
        if received:  # a library has put its own error in the place of `Stopped`
            raise Stopped(received[0]) from None
        raise
    finally:
        sys.unraisablehook = report_unraisable
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """A short block that is always finished. A signal that comes meanwhile acts after it."""
    request = StopRequest()
    try:
        with request:
            yield
    finally:
        if request.number:
            signal.raise_signal(request.number)


def _receivable() -> list[int]:
    """The stop signals that this thread can handle. Only the main thread can handle any."""
    return STOP_SIGNALS if threading.current_thread() is threading.main_thread() else []


def init_loader_worker(worker: int) -> None:
    """A `DataLoader`'s `worker_init_fn`. The worker then ignores stop signals, and ends quietly when its rank does."""
    for number in STOP_SIGNALS:  # a terminal or a scheduler signals them too
        signal.signal(number, signal.SIG_IGN)

    def report(kind: type[BaseException], *rest: Any) -> None:
        if not issubclass(kind, (ConnectionError, EOFError)):  # the rank died while it was taking a batch
            sys.__excepthook__(kind, *rest)

    sys.excepthook = report
