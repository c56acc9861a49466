"""Weights with which the grid graph gives a mirrored scene the mirrored result, exactly.

A mirror swaps the nodes before and after on its axis, turns round that component of each vector, and swaps the latents
in pairs. Each weight must equal its image under all of that. This is a matter of training alone: a step is as it was.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from gns_kan.data.stress import COMPONENTS, STRESS
from gns_kan.model.grid_graph.features import MEMORY
from gns_kan.model.grid_graph.layers import Level
from gns_kan.model.grid_graph.simulator import GridGraphSimulator
from gns_kan.nn import KANLinear
from gns_kan.nn.grid_layers import GridLayer


class Image(NamedTuple):
    """What a mirror does to some values: value k becomes `signs[k]` times value `rows[k]`. A sign of 0 is unknown."""

    rows: Tensor
    signs: Tensor

    def joined(self, *others: "Image") -> "Image":
        """Of these values followed by the others."""
        rows, signs = self
        for other in others:
            rows = torch.cat([rows, len(rows) + other.rows])
            signs = torch.cat([signs, other.signs])
        return Image(rows, signs)

    def by(self, inner: "Image") -> "Image":
        """Of a flattened matrix, whose rows are these values and whose columns are the `inner` ones."""
        rows = self.rows[:, None] * len(inner.rows) + inner.rows
        return Image(rows.flatten(), self.signs.outer(inner.signs).flatten())


class MirrorSymmetry:
    """Of a simulator's weights, along those of `axes` for which it is known how they should mirror."""

    def __init__(self, simulator: GridGraphSimulator, axes: Iterable[int]) -> None:
        self.weights = list(simulator.parameters())
        self.images = []
        for axis in axes if simulator.architecture.updater is None else ():
            found = dict(_weight_images(simulator, axis))
            rows, signs = Image.joined(*(found[weight] for weight in self.weights))
            rows = torch.where(signs == 0, torch.arange(len(rows)), rows)
            self.images.append(Image(rows.to(simulator.device), (signs + (signs == 0)).to(simulator.device)))

    def keep_those_that_hold(self) -> None:
        """Drop the axes along which the weights are not symmetric, as imposing those would undo their training."""
        values = self._values()
        self.images = [image for image in self.images if torch.equal(values, values[image.rows] * image.signs)]

    def impose(self) -> None:
        """Replace each weight by the mean of it and its images."""
        if not self.images:
            return
        values = self._values()
        for rows, signs in self.images:
            values = torch.addcmul(values, values.index_select(0, rows), signs) / 2
        parts = values.split([weight.numel() for weight in self.weights])
        torch._foreach_copy_([weight.detach().view(-1) for weight in self.weights], parts)

    def _values(self) -> Tensor:
        return torch.cat([weight.detach().view(-1) for weight in self.weights])


def _signed(signs: Iterable[float]) -> Image:
    values = torch.tensor(list(signs), dtype=torch.float32)
    return Image(torch.arange(len(values)), values)


def _same(count: int) -> Image:
    return _signed([1] * count)


def _swapped(count: int, bit: int) -> Image:
    """Values whose numbers differ in the `bit` change places. Past the last whole group of eight, they stay."""
    rows = torch.arange(count)
    grouped = count if count in (2, 4) and bit < count else count - count % 8
    return Image(torch.where(rows < grouped, rows ^ bit, rows), torch.ones(count))


def _weight_images(simulator: GridGraphSimulator, axis: int) -> Iterator[tuple[Tensor, Image]]:
    """Each weight, and what the mirror along `axis` does to its flattened values."""
    dim = simulator.dim
    features = simulator.features
    bit = 1 << axis
    memory = _swapped(MEMORY, min(bit, 2))
    turned = [not name.startswith("feature") and name.endswith(f" {'xyz'[axis]}") for name in features.channels]
    inputs = _signed([-1 if turns else 1 for turns in turned] + [1] * (features.width - len(turned)))
    first = features.channels.index("memory 0")
    inputs.rows[first : first + MEMORY] = first + memory.rows
    stencil = _same(1 + 2 * axis).joined(_swapped(2, 1), _same(2 * (dim - 1 - axis)))
    corners = _swapped(2**dim, 1 << (dim - 1 - axis))

    gathered = stencil.by(inputs)
    level: Level | None = simulator.processor
    while level is not None:
        latents = _swapped(level.enter.first.shape[1], bit)
        yield from _layer_images(level.enter, gathered, latents, bit)
        for layer in (level.before, level.after):
            yield from _layer_images(layer, stencil.by(latents), latents, bit)
        gathered = corners.by(latents)
        if level.lift is not None:
            yield level.lift.weight, gathered.by(_swapped(level.lift.in_features, bit))
        level = level.coarser

    vector = _signed(-1 if component == axis else 1 for component in range(dim))
    field_signs = []
    for field in simulator.predicted_fields:
        is_stress = simulator.sees_solids and field.name == STRESS  # whose components are known
        field_signs += [(-1) ** name.count("xyz"[axis]) for name in COMPONENTS[dim]] if is_stress else [0] * field.width
    changes = vector.joined(vector, _same(2), memory, _same(simulator.change_widths[-1]))
    outputs = changes.joined(_signed(2 * field_signs + [0] * simulator.output_widths[-1]))
    latents = _swapped(simulator.architecture.latent_size, bit)
    yield from _layer_images(simulator.decoder, latents.joined(inputs, inputs), outputs, bit)


def _layer_images(layer: GridLayer, inputs: Image, outputs: Image, bit: int) -> Iterator[tuple[Tensor, Image]]:
    hidden = _swapped(layer.first.shape[1], bit)
    yield layer.first, inputs.joined(_same(1)).by(hidden)
    if layer.second is not None:
        yield layer.second, hidden.joined(_same(1)).by(outputs)
        return
    later = [part for part in layer.modules() if isinstance(part, nn.Linear | KANLinear)]
    widths = [part.in_features if isinstance(part, nn.Linear) else part.n_in for part in later]
    for part, (before, after) in zip(
        later, pairwise([*(_swapped(width, bit) for width in widths), outputs]), strict=True
    ):
        matrix = after.by(before)
        if isinstance(part, nn.Linear):
            yield from ((part.weight, matrix), (part.bias, after))
        else:
            yield part.base_weight, matrix
            yield part.spline_weight, matrix.by(_same(part.spline_weight.shape[2]))
            yield part.spline_scaler, Image(matrix.rows, matrix.signs.abs())
