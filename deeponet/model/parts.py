"""The parts of a DeepONet. Buffers are float64, so that offsets and small terms keep their digits."""

from collections import OrderedDict
from itertools import pairwise

import torch
from torch import Tensor, nn

from deeponet.model.filling import fill_gaps, has_gaps
from deeponet.model.settings import Architecture, Layout
from gns_kan.nn import MLP, KANLinear
from gns_kan.nn.kernels.kan_numba_dense import dense_spline_product


def zero_buffer(*shape: int) -> nn.Buffer:
    return nn.Buffer(torch.zeros(shape, dtype=torch.float64))


class DenseKANLinear(KANLinear):
    """A `KANLinear` for [rows, inputs] that trains with the dense kernel on a CPU, which is faster for few rows."""

    def forward(self, x: Tensor) -> Tensor:
        trains = torch.is_grad_enabled() and self.spline_weight.requires_grad
        if not torch.jit.is_scripting() and trains and x.is_cpu:
            return self._dense_forward(x)
        return self.product(x, self.weight())

    @torch.jit.unused
    def _dense_forward(self, x: Tensor) -> Tensor:
        splines = dense_spline_product(x * self.scale + self.shift, self.spline_weight, self.spline_scaler)
        return torch.addmm(splines, nn.functional.silu(x), self.base_weight.T)


def _network(architecture: Architecture, n_in: int, n_out: int, grid_size: int) -> nn.Module:
    widths = [n_in, *[width or 2 * n_in + 1 for width in architecture.hidden or []], n_out]
    if architecture.network == "mlp":
        return MLP(widths)
    layers = [DenseKANLinear(inputs, outputs, grid_size) for inputs, outputs in pairwise(widths)]
    return nn.Sequential(OrderedDict(layers=nn.Sequential(*layers)))  # its state dict has the keys of a `KAN`


class Encoder(nn.Module):
    """[samples, sensors] -> [samples, features]: filled in, shifted, scaled, and perhaps reduced to components."""

    def __init__(self, name: str, sensors: int, features: int, span: int, reduced: bool) -> None:
        super().__init__()
        self.name = name
        self.sensors = sensors
        self.reduced = reduced
        self.mean = zero_buffer(sensors)
        self.scale = zero_buffer()
        self.components = zero_buffer(sensors, features if reduced else 0)
        self.reach = zero_buffer()  # the largest distance of a training sample from the mean
        self.span = zero_buffer(sensors, span)  # the principal directions of an input that is not reduced
        self.span_gap = zero_buffer()  # the largest distance of a training sample from the principal directions
        self.deviations = zero_buffer(features if reduced else span)  # of the training samples along those directions
        self.noise = zero_buffer()  # their deviation along the others; 0 if an older format did not record these

    def forward(self, values: Tensor) -> Tensor:
        if values.dim() < 2 or values.flatten(1).shape[1] != self.sensors:
            raise ValueError(f"input {self.name} must be [samples, {self.sensors}], got {list(values.shape)}")
        centred = self.centred(values) / self.scale
        return centred @ self.components if self.reduced else centred

    def centred(self, values: Tensor) -> Tensor:
        """[samples, sensors]: the values less the training mean, with their gaps filled."""
        centred = values.flatten(1).to(self.mean) - self.mean
        if not has_gaps(centred):
            return centred
        if float(self.noise) == 0:
            raise ValueError(f"input {self.name} has gaps (NaN), and this model's format is too old to fill them")
        if bool(centred.isnan().all(dim=1).any()):
            raise ValueError(f"input {self.name} is all NaN in a sample")
        return fill_gaps(centred, self.components if self.reduced else self.span, self.deviations, self.noise)

    def extrapolations(self, values: Tensor) -> list[str]:
        """A sentence for each way in which some of these samples are unlike those of training."""
        centred = self.centred(values.detach())
        distances = torch.linalg.vector_norm(centred, dim=1)
        gaps = span_gaps(centred, self.components if self.reduced else self.span)
        # A multiple of a training sample has that multiple of its gap, and still lies in the span.
        allowed = torch.maximum(2 * self.span_gap, self.reach / 1000) * (distances / self.reach).clamp(min=1)
        outside = gaps > allowed
        far = distances > 1.5 * self.reach
        found: list[str] = []
        if has_gaps(values):
            found.append(self._some_samples(values.flatten(1).isnan().any(dim=1), "have gaps, which are filled in"))
        if bool(far.any()):
            found.append(self._some_samples(far, "lie far from all training samples"))
        if bool(outside.any()):
            found.append(self._some_samples(outside, "lie outside the span of the training samples"))
        return found

    def _some_samples(self, chosen: Tensor, finding: str) -> str:
        rows = chosen.nonzero().flatten()
        listed = ", ".join([str(int(row)) for row in rows[:5]])
        if len(rows) > 5:
            listed += ", ..."
        return f"{len(rows)} of {len(chosen)} samples of {self.name} {finding} (counted from 0: {listed})"


def span_gaps(centred: Tensor, directions: Tensor) -> Tensor:
    """[samples], the distances of [samples, sensors] from the span of orthonormal [sensors, directions]."""
    whole = torch.linalg.vector_norm(centred, dim=1)
    along = torch.linalg.vector_norm(centred @ directions, dim=1)
    return (whole.square() - along.square()).clamp(min=0).sqrt()


class Branches(nn.Module):
    """A network for each input's features -> [samples, modes]."""

    def __init__(self, architecture: Architecture, layout: Layout) -> None:
        super().__init__()
        self.multiply = architecture.combine == "product" and len(layout.features) > 1
        width = architecture.product_width if self.multiply else layout.modes
        self.networks = nn.ModuleList(
            _network(architecture, features, width, architecture.grid_size) for features in layout.features
        )
        self.head = nn.Linear(width, layout.modes, bias=False) if self.multiply else nn.Identity()

    def forward(self, features: list[Tensor]) -> Tensor:
        outputs: list[Tensor] = []
        for index, network in enumerate(self.networks):
            outputs.append(network(features[index]))
        joined = outputs[0]
        for output in outputs[1:]:
            joined = joined * output if self.multiply else joined + output
        return self.head(joined)


class NetworkTrunk(nn.Module):
    """A KAN or an MLP with `modes` outputs for each field."""

    def __init__(self, architecture: Architecture, layout: Layout) -> None:
        super().__init__()
        self.fields = len(layout.fields)
        self.modes = layout.modes
        self.network = _network(architecture, layout.dim, self.fields * self.modes, architecture.trunk_grid_size)
        self.block = 4096  # points in one call

    def prepare(self, coefficients: Tensor) -> Tensor:
        return coefficients.float()

    def forward(self, prepared: Tensor, points: Tensor) -> Tensor:
        """[samples, modes], [points, dim] -> [samples, points, fields]."""
        basis = self.network(points.float()).view(-1, self.modes)
        return (prepared @ basis.T).view(prepared.shape[0], points.shape[0], self.fields)

    def paired(self, coefficients: Tensor, points: Tensor) -> Tensor:
        """[samples, modes], and each sample's own points [samples, points, dim] -> [samples, points, fields]."""
        basis = self.network(points.flatten(0, 1).float()).view(points.shape[0], -1, self.modes)
        return (basis @ coefficients.float().unsqueeze(2)).view(points.shape[0], points.shape[1], self.fields)


def spline_terms(points: Tensor, centres: Tensor) -> Tensor:
    """[points, centres + 1 + dim]: the cubed distance to each centre, 1, and the coordinates."""
    squares = torch.addmm(centres.square().sum(1), points, centres.T, alpha=-2) + points.square().sum(1, keepdim=True)
    squares = squares.clamp(min=1e-30)  # keeps the gradient finite at a centre
    return torch.cat([squares * squares.sqrt(), torch.ones_like(points[:, :1]), points], dim=1)


class PodTrunk(nn.Module):
    """The mean and the principal modes of the training outputs, each a cubic polyharmonic spline."""

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.centres = zero_buffer(layout.centres, layout.dim)
        self.weights = zero_buffer(layout.centres + 1 + layout.dim, len(layout.fields), 1 + layout.modes)
        self.block = max(256, 2**18 // layout.centres)

    def prepare(self, coefficients: Tensor) -> Tensor:
        """The part of the work that is the same for all points, given the `coefficients` [samples, modes].

        With no more samples than modes, it is cheaper to sum over the modes first, which gives each sample's spline
        weights [terms, fields, samples]. Otherwise the result is [samples, 1 + modes], with a 1 for the mean.
        """
        terms = torch.cat([torch.ones_like(coefficients[:, :1]), coefficients], dim=1)
        return self.weights @ terms.T if terms.shape[0] < terms.shape[1] else terms

    def forward(self, prepared: Tensor, points: Tensor) -> Tensor:
        """What `prepare` gave, and [points, dim] -> [samples, points, fields]."""
        return self.of_samples(prepared, spline_terms(points, self.centres) @ self.spline_weights(prepared))

    def spline_weights(self, prepared: Tensor) -> Tensor:
        """[terms, splines]: for each field, those of the samples or else of the mean and the modes."""
        return (prepared if prepared.dim() == 3 else self.weights).flatten(1)

    def of_samples(self, prepared: Tensor, splines: Tensor) -> Tensor:
        """The values [points, splines] of the splines with those weights -> [samples, points, fields]."""
        values = splines.unflatten(1, [self.weights.shape[1], -1])
        return (values if prepared.dim() == 3 else values @ prepared.T).permute(2, 0, 1)

    def paired(self, coefficients: Tensor, points: Tensor) -> Tensor:
        """[samples, modes], and each sample's own points [samples, points, dim] -> [samples, points, fields]."""
        terms = spline_terms(points.flatten(0, 1), self.centres).view(points.shape[0], points.shape[1], -1)
        weights = self.weights[:, :, :1] + self.weights[:, :, 1:] @ coefficients.T
        return terms @ weights.permute(2, 0, 1)

    def basis(self, points: Tensor) -> Tensor:
        """[points, dim] -> [points, fields, 1 + modes]: the mean and the modes."""
        blocks = points.split(self.block)
        return torch.cat([torch.tensordot(spline_terms(block, self.centres), self.weights, 1) for block in blocks])
