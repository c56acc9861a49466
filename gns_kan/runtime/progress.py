"""Progress bars that also read well in a log file."""

import io
import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from tqdm import tqdm

from gns_kan.runtime.launch import own_rank


class _Lines(tqdm):
    """A line now and then, where a bar cannot be redrawn."""

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg is None and self.format_dict["elapsed"] > self.delay:
            print(self, file=sys.stderr, flush=True)

    def clear(self, nolock: bool = False) -> None:
        pass


def progress_bar(label: str, total: float, initial: float = 0) -> "tqdm[Any]":
    """A bar with the time left, which rank 0 shows if the work takes a while."""
    terminal = sys.stderr.isatty()
    return (tqdm if terminal else _Lines)(
        desc=label,
        total=total,
        initial=initial,
        disable=own_rank() != 0,
        delay=1 if terminal else 15,
        mininterval=0.2 if terminal else 15,
        miniters=0,
        smoothing=0.05,
        leave=False,
        bar_format="{desc}: {percentage:3.0f}%|{bar:20}| {elapsed}, {remaining} left{postfix}",
    )


def with_progress[Item](label: str, items: Iterable[Item], total: int) -> Iterator[Item]:
    with progress_bar(label, total) as bar:
        for item in items:
            yield item
            bar.update()


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record))  # above any progress bar
        sys.stdout.flush()


def log_to_console(package: str) -> None:
    """Print what `package` logs."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a run's name may have letters that a pipe's encoding lacks
        sys.stdout.reconfigure(errors="backslashreplace")
    log = logging.getLogger(package)
    log.handlers = [_Console()]
    log.setLevel(_console_level())


@contextmanager
def printing_log(package: str) -> Iterator[None]:
    """Print what `package` logs in the block, unless the caller's own logging settings take care of it."""
    log = logging.getLogger(package)
    is_configured = log.hasHandlers() and (log.handlers or log.level or log.isEnabledFor(logging.INFO))
    with ExitStack() as restore:
        if not is_configured:
            console = _Console()
            restore.callback(log.removeHandler, console)
            restore.callback(log.setLevel, log.level)
            restore.callback(setattr, log, "propagate", log.propagate)
            log.addHandler(console)
            log.setLevel(log.level or _console_level())
            log.propagate = False
        yield


def _console_level() -> int:
    return logging.INFO if own_rank() == 0 else logging.ERROR
