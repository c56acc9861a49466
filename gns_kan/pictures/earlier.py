"""The files that earlier runs of `rollout` and `render` left in a folder, told apart from the user's own."""

import logging
import re
from collections.abc import Container
from pathlib import Path

from gns_kan.pictures.movie import is_our_movie
from gns_kan.pictures.paraview import series_files
from gns_kan.rollout.files import read_rollout
from gns_kan.runtime.errors import InputError

log = logging.getLogger(__name__)

ANSWER_FILES = r"report\.html|(summary|series|profile)\.csv|(solver_)?(peak_depth|peak_velocity|deposit)\.tif"


def files_of_dataset(folder: Path, name: str) -> list[Path]:
    """The rollouts `<name>_ex<k>` in either format, and their renderings."""
    return _matching(folder, rf"{re.escape(name)}_ex(0|[1-9][0-9]*)")


def files_of_scene(folder: Path, name: str, replaced: Container[str]) -> list[Path]:
    """The rollout `name` in either format, and its renderings.

    Users give a scene's name to their own files too, such as a film of the experiment. So a file counts only if
    it is about to be `replaced` anyway, or its content shows that it is ours.
    """
    found = []
    for file in _matching(folder, re.escape(name)):
        if file.parent != folder or file.name in replaced or _is_ours(file):
            found.append(file)
        else:
            log.info("%s is left as it is: nothing in it shows that it is of an earlier rollout", file)
    return found


def _matching(folder: Path, stems: str) -> list[Path]:
    found = []
    for entry in folder.iterdir():
        if re.fullmatch(rf"{stems}\.(h5|pkl|gif|mp4)", entry.name) and entry.is_file():
            found.append(entry)
        elif re.fullmatch(f"{stems}_vtu", entry.name):
            found += series_files(entry)
        elif re.fullmatch(f"{stems}_answers", entry.name) and entry.is_dir():
            found += [file for file in entry.iterdir() if re.fullmatch(ANSWER_FILES, file.name)]
    return found


def _is_ours(file: Path) -> bool:
    try:
        if file.suffix in (".gif", ".mp4"):
            return is_our_movie(file)
        read_rollout(file)
    except (InputError, OSError):
        return False
    return True
