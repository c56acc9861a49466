"""Training or loading several models, and reporting them side by side."""

import json
import logging
import re
from collections.abc import Mapping
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from gns_kan.data.dataset import Dataset
from gns_kan.evaluation.metrics import evaluate
from gns_kan.model.folder import find, validation_errors
from gns_kan.model.opening import open_model_and_data
from gns_kan.model.settings import ModelSource
from gns_kan.pictures.comparison import training_history, write_comparison
from gns_kan.rollout.settings import Output
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.files import write_text
from gns_kan.runtime.flags import parse_flags
from gns_kan.runtime.results import open_results
from gns_kan.runtime.settings import Hardware, build
from gns_kan.train.folder import LOCK_PATIENCE
from gns_kan.train.settings import PRESETS, TRAINING_GROUPS, trainer_arguments
from gns_kan.train.trainer import Trainer
from gns_kan.workflows.settings import Study

log = logging.getLogger(__name__)


class Budget(NamedTuple):
    title: str
    flag: str
    amount: float


def compare_models(study: Study, given: Mapping[str, Any]) -> None:
    """Write compare.json and compare.html. The training flags among `given` override those of each model."""
    folder = Path(study.output_path)
    hardware = build(Hardware, given)
    models = {name: _training_flags(name) for name in study.models or []}
    to_train = {name: flags for name, flags in models.items() if flags is not None}
    to_load = [name for name in models if name not in to_train]
    folder_names = {name: re.sub(r"[^\w.]+", "-", name).strip("-.") for name in to_train}
    budgets = _budgets(study)
    if to_train and not budgets:
        raise InputError("give a budget to train for: --ntraining_steps, --max_minutes, or both")
    if len(set(folder_names.values())) < len(folder_names):
        raise InputError(f"--models {' '.join(folder_names)} would share run folders; rename one")

    with open_results(folder, ["compare.json", "compare.html"], study.overwrite, patience=LOCK_PATIENCE) as results:
        tests = len(Dataset(str(study.data_path)).split("test"))
        sections: dict[str, dict[str, list[dict[str, Any]]]] = {}
        for name in to_load:
            sections.setdefault("As loaded", {})[name] = [_measure(Path(name), study, hardware)]
        runs = list(product(budgets, range(study.seeds), to_train))
        for number, (budget, seed, name) in enumerate(runs, start=1):
            run_folder = folder / f"{budget.flag}-{budget.amount:g}" / folder_names[name] / f"seed-{seed}"
            log.info("Run %d of %d: %s", number, len(runs), run_folder)
            _train({**to_train[name], **given, "seed": seed, "model_path": run_folder}, budget)
            metrics = _measure(run_folder, study, hardware, run_folder / "metrics.json")
            sections.setdefault(budget.title, {}).setdefault(name, []).append(metrics)
        write_comparison(results.staging, f"{study.data_path}, {tests} test trajectories.", sections)
        results.publish()
    log.info("Comparison: %s", folder / "compare.html")


def _budgets(study: Study) -> list[Budget]:
    budgets = []
    if study.ntraining_steps:
        budgets.append(Budget(f"Equal steps: {study.ntraining_steps:,}", "ntraining_steps", study.ntraining_steps))
    if study.max_minutes:
        budgets.append(Budget(f"Equal time: {study.max_minutes:g} min", "max_minutes", study.max_minutes))
    return budgets


def _training_flags(name: str) -> dict[str, Any] | None:
    """What an entry of --models sets; None if it is to be loaded."""
    preset, _, updater = name.partition(":")
    if preset in PRESETS and updater in ("", "kan", "mlp"):
        return {"preset": preset} | ({"use_kan": int(updater == "kan")} if updater else {})
    if Path(name).suffix.lower() in (".yaml", ".yml"):
        return parse_flags("gns-kan train", None, [*TRAINING_GROUPS, Output], ["--config", name])
    if not Path(name).exists():
        raise InputError(f"--models: {name} is no preset ({', '.join(PRESETS)}), YAML file, run folder or checkpoint")
    return None


def _train(flags: Mapping[str, Any], budget: Budget) -> None:
    """Train in this process for exactly the `budget`, whatever the flags say of that."""
    overridden = "ntraining_steps", "max_minutes", "mode", "n_gpus"
    kept = {name: value for name, value in flags.items() if name not in overridden}
    Trainer(**trainer_arguments(kept | {budget.flag: budget.amount})).fit()


def _measure(path: Path, study: Study, hardware: Hardware, cache: Path | None = None) -> dict[str, Any]:
    """Evaluate a checkpoint, or a folder's best. The `cache` serves while that file, the data and the flags stay."""
    if path.is_dir():
        path = find(path, "best" if validation_errors(path) else "latest")
    source = ModelSource(data_path=study.data_path, model_file=str(path.absolute()))
    with open_model_and_data(source, hardware) as (model, dataset):
        modified = [path.stat().st_mtime_ns, dataset.file("test").stat().st_mtime_ns]
        inputs = [*modified, study.input_noise, hardware.precision]
        if cache and cache.exists() and (result := json.loads(cache.read_bytes())).get("inputs") == inputs:
            return result
        result = evaluate(model.simulator, dataset, one_step_frames=10, input_noise=study.input_noise).to_json()
    result["inputs"] = inputs
    result["parameters"] = sum(parameter.numel() for parameter in model.simulator.parameters())
    result |= training_history(path.parent)
    if cache:
        write_text(cache, json.dumps(result))
    return result
