"""Fitting all of a DeepONet that needs no gradients: scales, principal components, POD trunk and linear map."""

import logging
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from deeponet.data.samples import Split
from deeponet.model.filling import has_gaps
from deeponet.model.network import DeepONet, as_tensor
from deeponet.model.parts import span_gaps
from deeponet.model.settings import Architecture, Layout
from deeponet.model.spline import fit_spline
from gns_kan.runtime.errors import InputError

log = logging.getLogger(__name__)

INPUT_TOLERANCE = 1e-4
"""An input's last principal components are dropped if together they are under this share of its root mean square."""
OUTPUT_TOLERANCE = 1e-6
"""The same for the outputs' POD modes."""
SMALLEST_NOISE = 1e-6
"""A share of the first component's deviation. With less, the equations that fill gaps could be singular."""
SPAN_DIRECTIONS = 128
"""The most directions that describe the training span of an input that is not reduced to components."""
GRID_DEVIATIONS = 4
"""A KAN's grid covers this many standard deviations of the first component on each side. It is far worse beyond."""


def principal_components(centred: Tensor, most: int, tolerance: float) -> tuple[Tensor, Tensor]:
    """[columns, kept] orthonormal directions of the rows, and the deviation along each."""
    _, singular, directions = torch.svd_lowrank(centred, q=min(most + 16, *centred.shape), niter=2)
    total = torch.linalg.vector_norm(centred) ** 2
    kept = min(most, len(singular), 1 + int((total - singular.square().cumsum(0) > tolerance**2 * total).sum()))
    return directions[:, :kept], singular[:kept] / len(centred) ** 0.5


def field_moments(outputs: Tensor) -> tuple[Tensor, Tensor]:
    """[fields] each: the mean and the standard deviation of `outputs` [samples, points, fields], without the gaps."""
    if not has_gaps(outputs):
        return outputs.mean((0, 1)), outputs.std((0, 1))
    mean = outputs.nanmean((0, 1))
    return mean, (outputs - mean).square_().nanmean((0, 1)).sqrt()


def calibrated_model(architecture: Architecture, train: Split) -> tuple[DeepONet, Tensor | None]:
    """A model with its scales and its POD trunk, and that trunk's mean and modes as [points * fields, 1 + modes].

    The inputs must have no gaps. A POD trunk also needs complete outputs.
    """
    state: dict[str, Tensor] = {}
    features = []
    for index, (name, values) in enumerate(zip(train.inputs, train.flat_inputs(), strict=True)):
        encoder = _encoder_state(architecture, as_tensor(values), f"{train.where}: {name}")
        state |= {f"encoders.{index}.{key}": value for key, value in encoder.items()}
        features.append(encoder["components"].shape[1] or values.shape[1])

    points = as_tensor(train.points.coordinates).flatten(0, -2)
    points = points[~points.isnan().any(dim=1)]
    outputs = as_tensor(train.outputs).to(torch.float64, copy=True)
    pod = architecture.trunk == "pod"
    lower, upper = points.aminmax(dim=0)
    if (outputs == outputs[0]).all():
        raise InputError(f"{train.where}: the outputs are the same in all {len(train)} training samples")
    state["bounds"] = torch.stack([lower, upper])
    state["branch_scale"] = points.new_ones(())
    half_sides = (upper - lower) / 2
    if pod and not architecture.normalise:
        # The spline needs the points in a box of side 2. One factor for all axes leaves the spline as it is.
        half_sides = half_sides.max().expand_as(half_sides)
    state["point_shift"], state["point_scale"] = _scaling(
        (lower + upper) / 2, half_sides, architecture.normalise or pod
    )
    state["field_shift"], state["field_scale"] = _scaling(*field_moments(outputs), architecture.normalise)

    basis = None
    if pod:
        log.info("Fitting the POD trunk")
        rows = outputs.sub_(state["field_shift"]).div_(state["field_scale"]).flatten(1)
        mean = rows.mean(0)
        modes, _ = principal_components(rows.sub_(mean), architecture.modes, OUTPUT_TOLERANCE)
        basis = torch.column_stack([mean, modes])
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
        points_layout=train.points.layout,
        points_shape=list(train.points.shape),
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
    fitted = {name: buffer for name, buffer in model.named_buffers() if "network" not in name}
    other.load_state_dict(fitted, strict=False)
    return other


def fit_linear(features: Tensor, targets: Tensor, validation_error: Callable[[Tensor], float]) -> Tensor:
    """The least-squares map [features, modes] from the fewest features that come within 2 % of the best on validation.

    Weak features would fit what is not linear with large weights, which the branches then have to undo.
    """
    deviations = features.std(0)
    gram = features.T @ features
    moments = features.T @ targets
    maps = [torch.zeros_like(moments)]
    for threshold in deviations.max() * torch.logspace(-0.5, -6, 12):
        used = deviations > threshold
        scale = deviations[used, None]
        inverse = torch.linalg.pinv(gram[used][:, used] / (scale * scale.T), hermitian=True)
        matrix = torch.zeros_like(moments)
        matrix[used] = inverse @ (moments[used] / scale) / scale
        maps.append(matrix)
    errors = [validation_error(matrix) for matrix in maps]
    return next(matrix for matrix, error in zip(maps, errors, strict=True) if error <= 1.02 * min(errors))


def _scaling(shift: Tensor, scale: Tensor, wanted: bool) -> tuple[Tensor, Tensor]:
    """The shift and scale to normalise with, or 0 and 1 if that is not `wanted`. A constant is only shifted."""
    if not wanted:
        return torch.zeros_like(shift), torch.ones_like(scale)
    return shift, torch.where(scale > 1e-12 * shift.abs(), scale, 1)


def _encoder_state(architecture: Architecture, values: Tensor, label: str) -> dict[str, Tensor]:
    """The buffers of an `Encoder`, from one input's training `values` [samples, sensors]."""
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
                label,
                unseen.sum(),
            )
        if not architecture.normalise:
            scale = torch.ones_like(scale)
        span = values.new_zeros(values.shape[1], 0)
    else:
        shift, scale = _scaling(values.mean(), values.std(), architecture.normalise)
        mean = shift.expand(values.shape[1])
        components = values.new_zeros(values.shape[1], 0)
        values -= mean
        with torch.random.fork_rng(devices=[]):  # the networks' first weights do not depend on this
            span, deviations = principal_components(values, SPAN_DIRECTIONS, INPUT_TOLERANCE)
    gaps = span_gaps(values, components if architecture.components else span)
    noise = (gaps.square().mean() / max(1, values.shape[1] - len(deviations))).sqrt()
    if len(values) - 1 <= len(deviations) < values.shape[1]:  # so few samples leave nothing, but new ones will
        noise = deviations[-1]
    return {
        "mean": mean,
        "scale": scale,
        "components": components,
        "reach": values.norm(dim=1).max(),
        "span": span,
        "span_gap": gaps.max(),
        "deviations": deviations,
        "noise": noise.clamp(min=SMALLEST_NOISE * deviations[0]),
    }
