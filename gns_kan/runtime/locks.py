"""A lock on a file's name, which lasts as long as its process, and leaves no file behind.

It is `flock` where the file system has that. Elsewhere the holder shows that it is alive by changing the file.
The filelock package does neither job: it leaves its file, and without `flock` it fails, or never frees the lock
of a process that was killed on another host.
"""

import errno
import logging
import os
import sys
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

log = logging.getLogger(__name__)

HEARTBEAT = 1.0
"""Seconds between the signs of life of a holder that has no `flock`."""
SILENCE = 30.0
"""Seconds without a sign of life, after which such a holder counts as dead."""
POLL = 0.2
"""Seconds between two looks at a lock."""


class Locked(Exception):
    """Another process holds the lock."""


@contextmanager
def hold_lock(path: Path, patience: float = 0) -> Iterator[None]:
    """Hold the lock file `path`. Raises `Locked` if another process still does after `patience` seconds."""
    deadline = time.monotonic() + patience
    with ExitStack() as held:
        while True:
            try:
                held.enter_context(_lock(path))
                break
            except Locked:
                if time.monotonic() >= deadline:
                    raise
                time.sleep(POLL)
        yield


@contextmanager
def _lock(path: Path) -> Iterator[None]:
    while True:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            if not _flock(file.fileno()):
                break
            if _is_at(file.fileno(), path):  # or else its last holder removed it just after it was opened
                try:
                    yield
                finally:
                    path.unlink(missing_ok=True)
                return
    with _heartbeat(path):
        yield


def _flock(descriptor: int) -> bool:
    """Take the lock. Returns False if the file system has no such locks."""
    if sys.platform == "win32":
        return False
    import fcntl

    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        raise Locked from None
    except OSError as error:
        # 524 is Linux's own ENOTSUPP, which some network file systems let through.
        if error.errno in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, 524):
            return False
        raise
    return True


def _is_at(descriptor: int, path: Path) -> bool:
    """Whether the open file is still the one at `path`."""
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False


@contextmanager
def _heartbeat(path: Path) -> Iterator[None]:
    """Hold the lock by writing a token and a rising count to the file. Clocks are not used, as hosts' clocks differ."""
    token = uuid.uuid4().hex.encode()
    done = threading.Event()

    def is_ours() -> bool:
        return _content(path).startswith(token)

    def beat() -> None:
        for number in count():
            if done.wait(HEARTBEAT):
                return
            with suppress(OSError), path.open("r+b") as file:
                if file.read(len(token)) == token:
                    file.write(b" %d" % number)

    _wait_for_silence(path)
    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        path.write_bytes(token)
        time.sleep(POLL)  # of two that began together, the last to write has the lock
        if not is_ours():
            raise Locked
        yield
    finally:
        done.set()
        thread.join()
        if is_ours():
            path.unlink()


def _wait_for_silence(path: Path) -> None:
    """Return once nobody holds the lock, or its holder is dead. Raises `Locked` at a sign of life."""
    if not (first := _content(path)):
        return
    log.info("%s is there, and its file system has no locks: waiting up to %g s for a sign of its run", path, SILENCE)
    deadline = time.monotonic() + SILENCE
    while time.monotonic() < deadline and (now := _content(path)):
        if now != first:
            raise Locked
        time.sleep(POLL)


def _content(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""
