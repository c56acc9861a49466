"""`gns-kan compare`."""

import json
import logging
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gns_kan.commands import train
from gns_kan.model.settings import Architecture
from gns_kan.runtime.errors import InputError, require_at_least_zero, require_positive
from gns_kan.runtime.files import write_text
from gns_kan.runtime.flags import parse_flags
from gns_kan.runtime.results import open_results
from gns_kan.runtime.settings import Hardware, build
from gns_kan.train.settings import PRESETS, Recipe

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Study:
    """Study"""

    data_path: str | None = None
    """The dataset. Models are chosen on its valid split, and reported on its test split."""
    models: list[str] | None = None
    """To train: presets, with :kan or :mlp to switch the updater, or YAML files. To load: run folders or files."""
    output_path: str = "comparison"
    """The folder for the runs, compare.html and compare.json. The same command goes on where it stopped."""
    ntraining_steps: int | None = None
    """Train each model for this many steps."""
    max_minutes: float | None = None
    """Train each model, anew, for this long."""
    seeds: int = 3
    """Runs of each model at each budget."""
    validation_interval: int | None = None
    """As for train. With 0, each run's last checkpoint is reported and not its best."""
    input_noise: float = 0.0
    """As for evaluate."""
    overwrite: bool = False
    """Replace an earlier compare.html and compare.json. Runs are never replaced."""

    def __post_init__(self) -> None:
        require_positive(self, "ntraining_steps", "max_minutes", "seeds")
        require_at_least_zero(self, "input_noise")
        if not self.data_path or not self.models:
            raise InputError("compare needs --data_path and --models, such as --models small:kan small:mlp")


GROUPS = Study, Recipe, Architecture, Hardware


def run(given: dict[str, Any]) -> None:
    study = build(Study, given)
    folder, settings = Path(study.output_path), {name: _training_flags(name) for name in study.models or []}
    trained = {name: flags for name, flags in settings.items() if flags is not None}
    homes = {name: re.sub(r"[^\w.]+", "-", name).strip("-.") for name in trained}
    budgets: dict[str, tuple[str, float]] = {}
    if study.ntraining_steps:
        budgets[f"Equal steps: {study.ntraining_steps:,}"] = "ntraining_steps", study.ntraining_steps
    if study.max_minutes:
        budgets[f"Equal time: {study.max_minutes:g} min"] = "max_minutes", study.max_minutes
    if trained and not budgets:
        raise InputError("give a budget to train for: --ntraining_steps, --max_minutes, or both")
    if len(set(homes.values())) < len(homes):
        raise InputError(f"--models {' '.join(homes)} would share run folders; rename one")

    from gns_kan.data.dataset import Dataset
    from gns_kan.pictures.comparison import write_comparison
    from gns_kan.train.folder import LOCK_PATIENCE

    with open_results(folder, ["compare.json", "compare.html"], study.overwrite, patience=LOCK_PATIENCE) as results:
        tests = len(Dataset(str(study.data_path)).split("test"))
        sections: dict[str, dict[str, list[dict[str, Any]]]] = {}
        for name in (name for name in settings if name not in trained):
            sections.setdefault("As loaded", {})[name] = [_measure(Path(name), given)]
        runs = [(title, name, seed) for title in budgets for seed in range(study.seeds) for name in trained]
        for number, (title, name, seed) in enumerate(runs, start=1):
            flag, amount = budgets[title]
            home = folder / f"{flag}-{amount:g}" / homes[name] / f"seed-{seed}"
            log.info("Run %d of %d: %s", number, len(runs), home)
            flags = trained[name] | given | {"mode": "train", "seed": seed, "model_path": str(home)}
            flags = {key: value for key, value in flags.items() if key not in ("ntraining_steps", "max_minutes")}
            train.run(flags | {flag: amount})
            sections.setdefault(title, {}).setdefault(name, []).append(_measure(home, given, home / "metrics.json"))
        write_comparison(results.staging, f"{study.data_path}, {tests} test trajectories.", sections)
        results.publish()
    log.info("Comparison: %s", folder / "compare.html")


def _training_flags(name: str) -> dict[str, Any] | None:
    """What an entry of --models sets; None if it is to be loaded."""
    preset, _, updater = name.partition(":")
    if preset in PRESETS and updater in ("", "kan", "mlp"):
        return {"preset": preset} | ({"use_kan": int(updater == "kan")} if updater else {})
    if Path(name).suffix.lower() in (".yaml", ".yml"):
        return parse_flags("gns-kan train", None, train.GROUPS, ["--config", name])
    if not Path(name).exists():
        raise InputError(f"--models: {name} is no preset ({', '.join(PRESETS)}), YAML file, run folder or checkpoint")
    return None


def _measure(source: Path, given: dict[str, Any], cache: Path | None = None) -> dict[str, Any]:
    """Evaluate a checkpoint, or a folder's best. The `cache` serves while that file, the data and the flags stay."""
    from gns_kan.commands.opening import model_and_data
    from gns_kan.evaluation.metrics import evaluate
    from gns_kan.model.folder import find, validation_errors
    from gns_kan.pictures.comparison import training_history

    if source.is_dir():
        source = find(source, "best" if validation_errors(source) else "latest")
    hardware, noise = build(Hardware, given), build(Study, given).input_noise
    flags = vars(hardware) | {"data_path": given["data_path"], "model_file": str(source.absolute())}
    with model_and_data(flags) as (simulator, _, dataset, _):
        inputs = [source.stat().st_mtime_ns, dataset.file("test").stat().st_mtime_ns, noise, hardware.precision]
        if cache and cache.exists() and (result := json.loads(cache.read_bytes())).get("inputs") == inputs:
            return result
        result = evaluate(simulator, dataset, one_step_frames=10, input_noise=noise).to_json()
    result |= {"inputs": inputs, "parameters": sum(parameter.numel() for parameter in simulator.parameters())}
    result |= training_history(source.parent)
    if cache:
        write_text(cache, json.dumps(result))
    return result
