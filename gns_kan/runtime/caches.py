"""A place for the libraries' caches where the home folder is read-only, as in many containers."""

import os
import stat
import sys
import tempfile
from contextlib import suppress
from pathlib import Path


def use_writable_caches() -> None:
    """Move each cache that cannot be written to a private temporary folder. Call it before any kernel is defined."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    user_config = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config")
    defaults = {
        "NUMBA_CACHE_DIR": user_cache / "numba",
        "MPLCONFIGDIR": user_config / "matplotlib",
        "TRITON_CACHE_DIR": Path(os.environ.get("TRITON_HOME") or "~", ".triton"),
        "TORCHINDUCTOR_CACHE_DIR": None,  # already in the temporary folder, unless the variable says otherwise
    }
    folders = {variable: os.environ.get(variable) or default for variable, default in defaults.items()}
    unwritable = [variable for variable, folder in folders.items() if folder and not _can_write(Path(folder))]
    if not unwritable:
        return
    with suppress(OSError):  # without even a temporary folder, what needs no cache still runs
        private = _private_folder()
        for variable in unwritable:
            os.environ[variable] = str(private / variable.lower())
    if "numba" in sys.modules:
        sys.modules["numba"].config.reload_config()


def _can_write(folder: Path) -> bool:
    """Whether the folder exists and is writable, or can be made."""
    try:
        folder = folder.expanduser().absolute()
        nearest = next(path for path in (folder, *folder.parents) if path.exists())
    except (RuntimeError, OSError):  # a user without a home folder, or with one that is closed to them
        return False
    return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)


def _private_folder() -> Path:
    """A temporary folder that only this user can write to, as a cache holds code. Runs share it where that is safe."""
    if sys.platform == "win32":  # each user has a temporary folder of their own
        return Path(tempfile.gettempdir(), "gns-kan")
    folder = Path(tempfile.gettempdir(), f"gns-kan-{os.getuid()}")
    with suppress(FileExistsError):
        folder.mkdir(mode=0o700)
    status = folder.lstat()
    if stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o077:
        return folder
    return Path(tempfile.mkdtemp(prefix="gns-kan-"))
