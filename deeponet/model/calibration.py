"""Fitting all of a DeepONet that needs no gradients: scales, principal components, POD trunk and linear map."""

import logging
from dataclasses import replace

import torch
from torch import Tensor

from deeponet.data.splits import Split
from deeponet.model.network import DeepONet, as_tensor
from deeponet.model.parts import span_gaps
from deeponet.model.settings import Architecture, Layout
from deeponet.model.spline import fit_spline
from gns_kan.runtime.errors import InputError

log = logging.getLogger(__name__)

INPUT_TOLERANCE, OUTPUT_TOLERANCE = 1e-4, 1e-6
"""Components are dropped once the rest are this share of the root mean square."""
SPAN_DIRECTIONS = 128
"""At most so many describe the span of an input that is not reduced to components."""
GRID_DEVIATIONS = 4
"""Of the first component, on either side of a KAN's grid. Samples beyond the grid are predicted far worse."""


def principal_components(centred: Tensor, most: int, tolerance: float) -> tuple[Tensor, Tensor]:
    """[columns, kept] orthonormal directions of the rows, and the deviation along each."""
    _, singular, directions = torch.svd_lowrank(centred, q=min(most + 16, *centred.shape), niter=2)
    total = torch.linalg.vector_norm(centred) ** 2
    kept = min(most, len(singular), 1 + int((total - singular.square().cumsum(0) > tolerance**2 * total).sum()))
    return directions[:, :kept], singular[:kept] / len(centred) ** 0.5


def calibrated(architecture: Architecture, train: Split) -> tuple[DeepONet, Tensor | None]:
    """A model with its scales and its POD trunk, and that trunk's mean and modes as [points * fields, 1 + modes]."""
    state, features = dict[str, Tensor](), []
    for index, (name, values) in enumerate(zip(train.inputs, train.flat_inputs(), strict=True)):
        encoder = _encoder_state(architecture, as_tensor(values), f"{train.where}: {name}")
        state |= {f"encoders.{index}.{key}": value for key, value in encoder.items()}
        features.append(encoder["components"].shape[1] or values.shape[1])

    points, outputs = as_tensor(train.points.coordinates), as_tensor(train.outputs).to(torch.float64, copy=True)
    pod, (lower, upper) = architecture.trunk == "pod", points.aminmax(dim=0)
    if (outputs == outputs[0]).all():
        raise InputError(f"{train.where}: the outputs are the same in all {len(train)} training samples")
    state["bounds"], state["branch_scale"] = torch.stack([lower, upper]), points.new_ones(())
    half_sides = (upper - lower) / 2
    if pod and not architecture.normalise:  # the spline needs a box of side 2, and one factor does not change its shape
        half_sides = half_sides.max().expand_as(half_sides)
    state["point_shift"], state["point_scale"] = _scaling(
        (lower + upper) / 2, half_sides, architecture.normalise or pod
    )
    state["field_shift"], state["field_scale"] = _scaling(
        outputs.mean((0, 1)), outputs.std((0, 1)), architecture.normalise
    )

    basis = None
    if pod:
        log.info("Fitting the POD trunk")
        rows = outputs.sub_(state["field_shift"]).div_(state["field_scale"]).flatten(1)
        mean = rows.mean(0)
        basis = torch.column_stack(
            [mean, principal_components(rows.sub_(mean), architecture.modes, OUTPUT_TOLERANCE)[0]]
        )
        scaled = (points - state["point_shift"]) / state["point_scale"]
        state["trunk.centres"], weights = fit_spline(scaled, basis.view(len(points), -1), architecture.centres)
        state["trunk.weights"] = weights.unflatten(1, (len(train.fields), -1))
    layout = Layout(
        inputs=list(train.inputs),
        sensors=[list(array.shape[1:]) for array in train.inputs.values()],
        features=features,
        fields=train.fields,
        dim=points.shape[1],
        coordinates=list(train.points.names),
        from_axes=train.points.from_axes,
        modes=architecture.modes if basis is None else basis.shape[1] - 1,
        centres=len(state.get("trunk.centres", [])),
        spans=[state[f"encoders.{index}.span"].shape[1] for index in range(len(features))],
    )
    model = DeepONet(architecture, layout)
    model.load_state_dict(state, strict=False)
    return model, basis


def with_hidden(model: DeepONet, hidden: list[int]) -> DeepONet:
    """A model with the same fitted parts, and new networks of these widths."""
    other = DeepONet(replace(model.architecture, hidden=hidden), model.layout)
    other.load_state_dict({name: each for name, each in model.named_buffers() if "network" not in name}, strict=False)
    return other


def fit_linear(features: Tensor, targets: Tensor, valid_features: Tensor, valid_targets: Tensor) -> Tensor:
    """[features, modes] by least squares, from as few features as do nearly best on the validation samples.

    Weak features would fit what is not linear with large weights, which the branches then have to undo.
    """
    deviations = features.std(0)
    gram, moments = features.T @ features, features.T @ targets
    maps = [torch.zeros_like(moments)]
    for threshold in deviations.max() * torch.logspace(-0.5, -6, 12):
        used = deviations > threshold
        scale = deviations[used, None]
        maps.append(torch.zeros_like(moments))
        maps[-1][used] = (
            torch.linalg.pinv(gram[used][:, used] / (scale * scale.T), hermitian=True) @ (moments[used] / scale) / scale
        )
    errors = [float((valid_features @ each - valid_targets).norm(dim=1).mean()) for each in maps]
    return next(each for each, error in zip(maps, errors, strict=True) if error <= 1.02 * min(errors))


def _scaling(shift: Tensor, scale: Tensor, wanted: bool) -> tuple[Tensor, Tensor]:
    """What does not vary is only shifted."""
    return shift * wanted, torch.where((scale > 1e-12 * shift.abs()) & wanted, scale, 1)


def _encoder_state(architecture: Architecture, values: Tensor, label: str) -> dict[str, Tensor]:
    if (values == values[0]).all():
        raise InputError(f"{label} is the same in all {len(values)} training samples; leave it out of --inputs")
    values = values.to(torch.float64, copy=True)
    if architecture.components:
        mean = values.mean(0)
        components, deviations = principal_components(values.sub_(mean), architecture.components, INPUT_TOLERANCE)
        scale = deviations[0] * (GRID_DEVIATIONS if architecture.network == "kan" else 1)
        spread = torch.linalg.vector_norm(values, dim=0) / len(values) ** 0.5
        unseen = ((components * deviations).norm(dim=1) < spread / 2) & (spread > 1e-14 * scale)
        if unseen.any():
            log.warning(
                "%s: the principal components miss most of what %d sensors do. Give quantities of different units as "
                "separate inputs, or raise --components",
                *(label, unseen.sum()),
            )
        if not architecture.normalise:
            scale = torch.ones_like(scale)
        span = values.new_zeros(values.shape[1], 0)
    else:
        shift, scale = _scaling(values.mean(), values.std(), architecture.normalise)
        mean, components = shift.expand(values.shape[1]), values.new_zeros(values.shape[1], 0)
        values -= mean
        with torch.random.fork_rng(devices=[]):  # the networks' first weights do not depend on this
            span, _ = principal_components(values, SPAN_DIRECTIONS, INPUT_TOLERANCE)
    return {
        "mean": mean,
        "scale": scale,
        "components": components,
        "reach": values.norm(dim=1).max(),
        "span": span,
        "span_gap": span_gaps(values, components if architecture.components else span).max(),
    }
