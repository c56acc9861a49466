"""Finding a checkpoint in a run's folder: by name, the latest or the best."""

import json
import logging
import re
from importlib.resources import files
from pathlib import Path
from typing import Any

from gns_kan.runtime.archives import FORMAT_VERSION, intact
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.files import write_text

log = logging.getLogger(__name__)

_FILE_NAMES = {"pretrained": "pretrained-sand", "soil-2d": "soil-2d", "soil-3d": "soil-3d", "water-2d": "water-2d"}
PACKAGED = {name: Path(str(files(__package__) / f"{stem}.pt")) for name, stem in _FILE_NAMES.items()}
"""The models that come with the package."""
CLEARLY_BETTER = 1.5
"""Validation errors that differ by less than this factor may differ by chance."""


def saved_steps(folder: Path) -> list[int]:
    """The steps that have a file `model-<step>.pt` in `folder`, in order."""
    matches = (re.fullmatch(r"model-(0|[1-9][0-9]*)\.pt", file.name) for file in folder.glob("*.pt"))
    return sorted(int(match[1]) for match in matches if match)


def read_record(path: Path) -> dict[str, Any]:
    """One of the folder's JSON files; empty if there is none."""
    try:
        record = json.loads(path.read_bytes()) if path.exists() else {"format_version": FORMAT_VERSION}
    except ValueError as error:
        raise InputError(f"{path}: not valid JSON ({error}); mend it or move it away") from None
    if not isinstance(record, dict) or record.get("format_version") != FORMAT_VERSION:
        raise InputError(f"{path}: not written by this version of gns-kan; move it away")
    return record


def validation_errors(folder: Path) -> dict[int, float]:
    """The validation rollout MSE of each step at which it was taken."""
    return {int(step): error for step, error in read_record(folder / "validation.json").get("rollout_mse", {}).items()}


def validation_checksum(folder: Path) -> int | None:
    """Of the trajectories on which those errors were taken, if it was recorded."""
    return read_record(folder / "validation.json").get("checksum")


def write_validation_errors(folder: Path, errors: dict[int, float], checksum: int | None = None) -> None:
    record = {"format_version": FORMAT_VERSION, "checksum": checksum, "rollout_mse": errors}
    write_text(folder / "validation.json", json.dumps(record, indent=1))


def best_step(folder: Path) -> int | None:
    """Of the checkpoints that are there and were validated."""
    errors = validation_errors(folder)
    return min(errors.keys() & saved_steps(folder), key=errors.__getitem__, default=None)


def better_step(folder: Path, step: int) -> str | None:
    """A sentence on the best checkpoint, if it is clearly better than that of `step`."""
    errors = validation_errors(folder)
    best = best_step(folder)
    if best is None or step not in errors or errors[step] < CLEARLY_BETTER * errors[best] or best == step:
        return None
    return (
        f"step {best} did clearly better than step {step} in validation, with a rollout MSE of {errors[best]:.2e} "
        f"against {errors[step]:.2e}; --model_file best takes it"
    )


def find(folder: Path, name: str, with_state: bool = False) -> Path:
    """The file that `--model_file` means. `latest` passes over a damaged one, and `with_state` over a damaged state."""
    if name in PACKAGED:
        return PACKAGED[name]
    if name not in ("latest", "best"):
        if name.startswith(("./", ".\\")):
            return Path(name)
        is_bare_name = Path(name).name == name
        places = [folder / name, Path(name)] if is_bare_name else [Path(name), folder / name]
        return next(filter(Path.is_file, places), places[0])
    steps = saved_steps(folder)
    if not steps:
        raise InputError(f"{folder}: holds no model-<step>.pt; check --model_path")
    if name == "best":
        if (best := best_step(folder)) is None:
            raise InputError(f"{folder}: no checkpoint has been validated, so none is best; use --model_file latest")
        return folder / f"model-{best}.pt"
    for step in reversed(steps):
        paths = [folder / f"model-{step}.pt"]
        if with_state:
            paths.append(folder / f"train_state-{step}.pt")
        if not (damaged := [path for path in paths if not intact(path)]):
            return paths[0]
        log.warning("Passing over step %d: %s is %s", step, damaged[0], "damaged" if damaged[0].exists() else "missing")
    raise InputError(f"{folder}: none of its checkpoints is whole; choose another --model_path")
