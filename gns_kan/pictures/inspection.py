"""What a dataset, a checkpoint or a rollout holds, and what looks wrong in it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gns_kan.data.checks import Finding, findings
from gns_kan.data.dataset import SPLITS, Dataset
from gns_kan.data.field_names import describe_fields
from gns_kan.data.metadata import Metadata, read_metadata, side_name
from gns_kan.data.neighbours import neighbour_counts
from gns_kan.data.outlets import find_outlets
from gns_kan.data.run_names import describe_run
from gns_kan.data.statistics import gravity_per_frame
from gns_kan.data.stored import StoredFrames
from gns_kan.data.training_range import measure_training_range
from gns_kan.data.trajectory import KINEMATIC, Trajectory
from gns_kan.data.trajectory_statistics import field_ranges, statistics_of
from gns_kan.model.settings import PRESET_SIZES, Architecture
from gns_kan.runtime.errors import InputError

if TYPE_CHECKING:
    from gns_kan.rollout.files import Rollout

MOST_RUNS = 10
"""Of each split, so many are named."""


@dataclass
class Description:
    facts: dict[str, str]
    findings: list[Finding] = field(default_factory=list)
    picture: Callable[[], Any] | None = None
    """Draws a matplotlib figure."""

    def text(self) -> str:
        problems = [f"{'Problem' if finding.fatal else 'Warning'}: {finding.text}" for finding in self.findings]
        return "\n".join(
            [*(f"{name:14}{fact}" for name, fact in self.facts.items()), *(problems or ["Nothing looks wrong."])]
        )


def describe(path: Path) -> Description:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if path.suffix == ".pt" or any(path.glob("model-*.pt")):
        return _describe_checkpoint(path)
    if path.suffix == ".json":
        return Description(_metadata_facts(read_metadata(path, "train")))
    if path.is_dir() or path.stem in SPLITS:
        return describe_dataset(path if path.is_dir() else path.parent)
    return _describe_rollout(path)


def describe_dataset(path: Path) -> Description:
    dataset = Dataset(path, "train")
    splits = {split: dataset.read(split) for split in SPLITS if dataset.has(split)}
    if not splits:
        raise InputError(f"{path}: holds no train, valid or test file")
    metadata = dataset.metadata
    first = next(iter(splits.values()))
    found = list(findings(first, metadata))
    facts = {}
    for split, trajectories in splits.items():
        facts[split] = _sizes(trajectories)
        runs = {f"  {split} {index}": text for index, run in enumerate(trajectories) if (text := describe_run(run))}
        facts |= islice(runs.items(), MOST_RUNS)
        if len(runs) > MOST_RUNS:
            facts[f"  {split} ..."] = f"and {len(runs) - MOST_RUNS:,} more"
    everything = [trajectory for split in splits.values() for trajectory in split]
    facts |= (
        _particle_facts(everything)
        | _gap_facts(everything, metadata)
        | _field_facts(everything)
        | _metadata_facts(metadata)
    )
    for split, trajectories in splits.items():
        if (widths := trajectories[0].field_widths) != first[0].field_widths:
            expected = describe_fields(first[0].field_widths)
            found.append(Finding(f"the output fields of {split} are {describe_fields(widths)}, and not {expected}"))
    for trajectories in splits.values():
        statistics_of(trajectories, metadata.box)  # raises at a value that is not finite
    if len(counts := neighbour_counts(first, metadata.radius, metadata.box)):
        facts["neighbours"] = f"{counts.mean():.1f} on average, {counts.min()} to {counts.max()}, in a sample"
        arrays = [array for trajectory in first for array in (trajectory.positions, *trajectory.fields.values())]
        held = sum(array.nbytes for array in arrays if not isinstance(array, StoredFrames))
        edges = (counts.mean() + 1) * max(trajectory.most_present() for trajectory in first)
        needs = [f"{_gigabytes(Architecture(**sizes), edges, held)} for {name}" for name, sizes in PRESET_SIZES.items()]
        facts["memory"] = f"about {' and '.join(needs)}, to train on batches of two of the largest scene"
    shown = {f"Scene {index}": trajectory for index, trajectory in enumerate(first[:3])}
    return Description(facts, found, lambda: _moments(shown, metadata))


def _gigabytes(sizes: Architecture, edges: float, held: int) -> str:
    """Fitted to the peaks that tools/benchmark.py measures."""
    hidden = sizes.kan_hidden_dim * sizes.kan_hidden_layers
    if not sizes.use_kan:
        hidden = 2 * sizes.mlp_hidden_dim * sizes.mlp_hidden_layers
    return f"{0.6 + (held + 2 * edges * 8 * (sizes.blocks + 1) * (2 * sizes.latent_size + hidden)) / 1e9:.1f} GB"


def _describe_checkpoint(path: Path) -> Description:
    from gns_kan.evaluation.splines import layer_curves
    from gns_kan.model import checkpoint, folder, geoelements
    from gns_kan.pictures.figures import kan_layers

    path = folder.find(path, "latest") if path.is_dir() else path
    content = checkpoint.read(path)
    if "optimizer" in content or "optimizer_state" in content:
        return Description({"file": f"{path}, a training state; inspect the model file beside it"})
    if geoelements.is_state_dict(content):
        facts = {"file": f"{path}, a bare geoelements/gns state dict: its statistics come from --data_path"}
        return Description(facts | _network_facts(geoelements.read_shapes(content, path)[0], content.values()))
    simulator = checkpoint.restore(content, path)
    calibration = simulator.calibration
    errors = folder.validation_errors(path.parent)
    facts = {"file": f"{path}, step {content['step']:,}"} | _network_facts(
        simulator.architecture, simulator.parameters()
    )
    facts |= _metadata_facts(calibration.metadata_with_gravity) | {"noise_std": f"{calibration.noise_std:.3g}"}
    if extent := calibration.extent:
        ranges = zip(calibration.material_names, extent.material, strict=True)
        material = "".join(f", {name} {low:.3g} to {high:.3g}" for name, (low, high) in ranges)
        facts["trained on"] = f"types {extent.particle_types}, speeds to {extent.top_speed:.3g} a step{material}"
    if fields := simulator.predicted_fields:
        facts["predicts"] = describe_fields({declared.name: declared.width for declared in fields})
    if calibration.metadata.scalable:
        facts["size"] = "any: a scene is in metres, seconds and pascals, and is scaled to these units"
    if record := calibration.track_record:
        width = f"{record.error_share:.1%} of (the travel + {record.error_floor:g} spacings)"
        facts["90 % interval"] = f"the travel, give or take {width}; from {record.scenes} scenes"
    if calibration.outside_forces_seen:
        facts["other forces"] = "by a fitted law" if calibration.force_law else "left to the network"
    found = []
    if (error := errors.get(content["step"])) is not None:
        facts["validation"] = f"rollout MSE {error:.3e}"
        if advice := folder.better_step(path.parent, content["step"]):
            found.append(Finding(advice))
    layers = layer_curves(simulator)
    return Description(facts, found, (lambda: kan_layers(layers)) if layers else None)


def _describe_rollout(path: Path) -> Description:
    from gns_kan.rollout.files import read_rollout

    rollout = read_rollout(path)
    model = rollout.predicted
    truth = rollout.truth
    metadata = rollout.metadata
    facts = {"rollout": _sizes([model])}
    if run := describe_run(model):
        facts["run"] = run
    facts |= _particle_facts([model]) | _metadata_facts(metadata)
    if model.fields:
        facts["predicts"] = describe_fields(model.field_widths)
    if truth and truth.fields:
        facts["true fields"] = describe_fields(truth.field_widths)
    counts = neighbour_counts([model], metadata.radius, metadata.box)
    facts["neighbours"] = f"{counts.mean() if len(counts) else 0:.1f} on average, in a sample"
    if truth is not None:
        facts["rollout MSE"] = f"{rollout.error():.3e}"
    if notes := rollout.notes:
        facts["walls"] = f"{notes.wall_escapes} wall escapes, and the wall limit acted {notes.wall_limit_hits} times"
        found = [Finding(f"the rollout {text}") for text in notes.warnings]
    else:
        facts["warnings"] = "none are stored in this file, so it is judged without the model's training range"
        found = _judge_without_model(rollout)
    return Description(facts, found, lambda: _moments(rollout.panels(), metadata))


def _judge_without_model(rollout: "Rollout") -> list[Finding]:
    from gns_kan.model.calibration import Calibration
    from gns_kan.rollout.monitor import review

    model = rollout.predicted
    truth = rollout.truth
    metadata = rollout.metadata
    gravity = gravity_per_frame([truth] if truth else [], metadata)
    extent = measure_training_range([truth], metadata, gravity) if truth else None
    known = Calibration(metadata=metadata, noise_std=0, gravity=None if gravity is None else gravity.tolist())
    frames = (model.positions[k : k + 1] for k in range(rollout.given_frames, len(model.positions)))
    if extent:  # the truth stands for the training data, with room for a model that is merely imperfect
        reach = (np.array(extent.overshoot) + metadata.radius).tolist()
        known = replace(known, extent=replace(extent, overshoot=reach, top_speed=0))
    notes = review(frames, model.part(slice(rollout.given_frames)), metadata, known)
    found = [Finding(f"the rollout {text}") for text in notes.warnings]
    if notes.wall_escapes:
        found.append(Finding(f"{notes.wall_escapes} particles pass a wall by over a radius"))
    return found


def _moments(rows: dict[str, Trajectory], metadata: Metadata) -> Any:
    from gns_kan.pictures.figures import snapshots

    return snapshots(rows, metadata)


def _span(values: Sequence[int]) -> str:
    return f"{min(values):,}" if min(values) == max(values) else f"{min(values):,} to {max(values):,}"


def _sizes(trajectories: Sequence[Trajectory]) -> str:
    frames, counts, dims = zip(*(trajectory.positions.shape for trajectory in trajectories), strict=True)
    dtype = trajectories[0].positions.dtype
    noun = "trajectory" if len(frames) == 1 else "trajectories"
    size = sum(trajectory.counts().sum() for trajectory in trajectories) * dims[0] * dtype.itemsize / 1e6
    shape = f"{_span(frames)} frames and {_span(counts)} particles"
    return f"{len(frames)} {noun} of {shape}, {dims[0]}D {dtype}, {size:,.1f} MB"


def _particle_facts(trajectories: Sequence[Trajectory]) -> dict[str, str]:
    counts = sum(np.bincount(trajectory.particle_types, minlength=9) for trajectory in trajectories)
    shares = np.divide(counts, np.sum(counts))
    labels = [f"{kind} (kinematic)" if kind == KINEMATIC else str(kind) for kind in range(len(shares))]
    facts = {"types": ", ".join(f"{label}: {share:.0%}" for label, share in zip(labels, shares, strict=True) if share)}
    if trajectories[0].material.size:
        lows = np.min([trajectory.material.min(axis=0) for trajectory in trajectories], axis=0)
        highs = np.max([trajectory.material.max(axis=0) for trajectory in trajectories], axis=0)
        facts["material"] = ", ".join(f"{low:.3g} to {high:.3g}" for low, high in zip(lows, highs, strict=True))
    if masses := [trajectory.mass for trajectory in trajectories if trajectory.mass is not None]:
        facts["mass"] = f"{min(map(np.min, masses)):.3g} to {max(map(np.max, masses)):.3g}"
    if radii := [trajectory.radius for trajectory in trajectories if trajectory.radius is not None]:
        facts["grain radius"] = f"{min(map(np.min, radii)):.3g} to {max(map(np.max, radii)):.3g}"
    return facts


def _gap_facts(trajectories: Sequence[Trajectory], metadata: Metadata) -> dict[str, str]:
    """How particles come and go, in those trajectories where any does."""
    with_gaps = [trajectory for trajectory in trajectories if trajectory.has_gaps]
    if not with_gaps:
        return {}
    present = _span(np.concatenate([trajectory.counts() for trajectory in with_gaps]).tolist())
    come = _span([int(np.count_nonzero(~trajectory.present(0))) for trajectory in with_gaps])
    go = _span([int(np.count_nonzero(~trajectory.present(-1))) for trajectory in with_gaps])
    outlets = [find_outlets(trajectory, metadata) for trajectory in with_gaps]
    is_outlet = np.any([np.isfinite(found.limits) for found in outlets], axis=0)
    sides = ", ".join(side_name(axis, side) for axis, side in np.argwhere(is_outlet)) or "none"
    facts = {"present": f"{present} particles at a time; in a trajectory, {come} come and {go} go", "outlets": sides}
    if removed := sum(np.count_nonzero(found.removed) for found in outlets):
        facts["outlets"] += f"; {removed:,} particles go elsewhere than by an open side, in rollouts when the data says"
    return facts


def _field_facts(trajectories: Sequence[Trajectory]) -> dict[str, str]:
    widths = {name: width for trajectory in trajectories for name, width in trajectory.field_widths.items()}
    listed = [
        f"{describe_fields({name: widths[name]})} from {lowest:.3g} to {highest:.3g}"
        for name, (lowest, highest) in field_ranges(trajectories).items()
    ]
    return {"output fields": ", ".join(listed)} if listed else {}


def _metadata_facts(metadata: Metadata) -> dict[str, str]:
    sides = zip("xyz", metadata.bounds, metadata.periodic, strict=False)
    down = f"not given; down looks like {'-+'[metadata.down[1] > 0]}{'xyz'[metadata.down[0]]}"
    unwalled = np.argwhere(np.isinf(metadata.wall_positions))
    open_sides = [side_name(axis, side) for axis, side in unwalled]
    facts = {
        "bounds": ", ".join(
            f"{axis} {low:.10g} to {high:.10g}{' (periodic)' if wraps else ''}" for axis, (low, high), wraps in sides
        ),
        "open sides": ", ".join(open_sides),
        "frame time": f"{metadata.dt:g}" if metadata.dt else "not given",
        "gravity": down if metadata.gravity is None else str(metadata.gravity),
        "frame stride": str(metadata.frame_stride) if metadata.frame_stride > 1 else "",
        "radius": f"{metadata.radius:g}",
        "spacing": f"{metadata.spacing:g}" if metadata.spacing else "",
        "features": ", ".join(metadata.material_names or []),
    }
    return {name: fact for name, fact in facts.items() if fact}


def _network_facts(sizes: Architecture, weights: Any) -> dict[str, str]:
    count = sum(weight.numel() for weight in weights)
    if sizes.network == "grid_graph":
        network = f"grid graph, {'KAN' if sizes.use_kan else 'MLP'}, latent {sizes.latent_size}, {sizes.levels} levels"
        step = f"{sizes.frames_per_step} frames, on cells of {sizes.cell_size:.3g}"
        return {"network": f"{network}, {count:,} weights", "step": step}
    hidden = [sizes.kan_hidden_dim] * sizes.kan_hidden_layers
    if not sizes.use_kan:
        hidden = [sizes.mlp_hidden_dim] * sizes.mlp_hidden_layers
    network = f"{'KAN' if sizes.use_kan else 'MLP'}, hidden {hidden}, latent {sizes.latent_size}, {sizes.blocks} blocks"
    if sizes.coarse_blocks:
        network += f" and {sizes.coarse_blocks} coarse ones"
    memory = f"about {10 * sizes.latent_size / 1e3:.1f} GB for each million edges in a rollout"
    return {"network": f"{network}, {count:,} weights", "memory": memory}
