"""Progress bars that also read well in a log file."""

import logging
import os
import sys
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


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
        disable=os.environ.get("RANK", "0") != "0",
        delay=1 if terminal else 15,
        mininterval=0.2 if terminal else 15,
        miniters=0,
        smoothing=0.05,
        leave=False,
        bar_format="{desc}: {percentage:3.0f}%|{bar:20}| {elapsed}, {remaining} left{postfix}",
    )


def with_progress(label: str, items: Iterable[Item], total: int) -> Iterator[Item]:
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
    log = logging.getLogger(package)
    log.handlers = [_Console()]
    log.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
