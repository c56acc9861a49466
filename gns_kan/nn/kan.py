"""Kolmogorov-Arnold layers, with the function and the state dict of efficient-kan."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from gns_kan.nn.fused import Fusable, Packed, is_plain, keeping_packed
from gns_kan.nn.kernels import basis_product
from gns_kan.nn.kernels.kan_torch import block_rows, in_traced_blocks
from gns_kan.nn.kernels.operands import Layer
from gns_kan.nn.network import Network
from gns_kan.nn.spline import Grid, basis, uniform_grid


class KANLinear(Fusable):
    """`y = silu(x) @ base_weight.T + sum over j of B_j(x) @ (spline_weight[..., j] * spline_scaler).T`.

    The `grid_size + spline_order` B-splines `B_j` are uniform on `grid_range`, and zero beyond their outer
    knots. Inputs are [..., n_in]. Loading a state dict also takes its grid range.
    """

    grid: Tensor
    packed: Tensor | None
    seen: Tensor | None

    def __init__(
        self,
        n_in: int,
        n_out: int,
        grid_size: int = 5,
        spline_order: int = 3,
        grid_range: Sequence[float] = (-1.0, 1.0),
    ) -> None:
        super().__init__()
        if min(n_in, n_out, grid_size) < 1 or spline_order < 0 or not grid_range[0] < grid_range[1]:
            raise ValueError(
                "a KAN layer needs positive sizes, an order of 0 or more and a rising range, got "
                f"{n_in=}, {n_out=}, {grid_size=}, {spline_order=}, {grid_range=}"
            )
        self.n_in = n_in
        self.n_out = n_out
        self.grid_size = grid_size
        self.spline_order = spline_order
        self.base_weight = nn.Parameter(torch.empty(n_out, n_in))
        self.spline_weight = nn.Parameter(torch.empty(n_out, n_in, grid_size + spline_order))
        self.spline_scaler = nn.Parameter(torch.empty(n_out, n_in))
        self._set_range(grid_range[0], grid_range[1])
        self.register_buffer("grid", self._knots(self.lower, self.upper).to(self.base_weight).repeat(n_in, 1))
        self.packed = None  # see `frozen`
        self.seen = None  # see `record_off_grid`
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Start as a linear layer on SiLU, plus splines that are small noise."""
        nn.init.kaiming_uniform_(self.base_weight, a=math.sqrt(5))
        nn.init.kaiming_uniform_(self.spline_scaler, a=math.sqrt(5))
        nn.init.uniform_(self.spline_weight, -0.05 / self.grid_size, 0.05 / self.grid_size)

    def forward(self, x: Tensor) -> Tensor:
        if not torch.jit.is_scripting():
            return self.by_kernels(self._forward, x)
        return self._forward(x)

    def kernel_layers(self) -> list[Layer] | None:
        if self.spline_order != 3 or self.seen is not None or (self.packed is not None and torch.is_grad_enabled()):
            return None
        return [Layer("silu", self.base_weight, None, self.spline_weight, self.spline_scaler, self.scale, self.shift)]

    def _forward(self, x: Tensor) -> Tensor:
        if x.shape[-1] != self.n_in:
            raise ValueError(f"a KAN layer with {self.n_in} inputs got {x.shape[-1]}")
        shape = list(x.shape)
        shape[-1] = self.n_out
        return self.product(x.reshape(-1, self.n_in), self.weight()).view(shape)

    def weight(self) -> Tensor:
        """All parameters as one [n_in, basis, n_out]."""
        packed = self.packed
        if packed is not None:
            return packed
        joined = torch.cat([self.spline_weight * self.spline_scaler[:, :, None], self.base_weight[:, :, None]], 2)
        return joined.flatten(1).t().contiguous().view(self.n_in, -1, self.n_out)

    def product(self, x: Tensor, weight: Tensor) -> Tensor:
        """`basis(x) @ weight`, for any [rows, inputs] and [inputs, basis, outputs]."""
        if torch.jit.is_scripting():  # built-in operators only
            matrix = weight.transpose(0, 1).flatten(0, 1)
            return torch.cat([self._dense_product(rows, matrix) for rows in x.split(block_rows(x, weight))])
        return self._kernel_product(x, weight)

    def _dense_product(self, x: Tensor, matrix: Tensor) -> Tensor:
        return basis(x, self.grid_size, self.spline_order, self.scale, self.shift).flatten(1) @ matrix

    @torch.jit.unused
    def _kernel_product(self, x: Tensor, weight: Tensor) -> Tensor:
        # An export has built-in operators only. Some versions of torch.compile claim to be exporting too.
        if torch.compiler.is_exporting() and not torch.compiler.is_dynamo_compiling():
            return in_traced_blocks(self._dense_product, x, weight.transpose(0, 1).flatten(0, 1))
        if self.seen is not None:
            self.seen[0] += ((x < self.lower) | (x > self.upper)).sum()
            self.seen[1] += x.numel()
        return basis_product(x, weight, Grid(self.grid_size, self.spline_order, self.scale, self.shift))

    def refined(self, grid_size: int) -> "KANLinear":
        """A new layer on `grid_size` intervals that fits this one on the grid range, by least squares.

        It is the same function there if `grid_size` is a multiple of the present size.
        """
        order = self.spline_order
        like = self.base_weight
        layer = KANLinear(self.n_in, self.n_out, grid_size, order, (self.lower, self.upper)).to(like)
        count = 4 * (order + 1) * max(grid_size, self.grid_size)
        x = self.lower + (self.upper - self.lower) * (torch.arange(count, dtype=torch.float64)[:, None] + 0.5) / count
        old, new = (basis(x, kan.grid_size, order, kan.scale, kan.shift)[:, :-1, 0] for kan in (self, layer))
        with torch.no_grad():
            layer.spline_weight.copy_(self.spline_weight @ torch.linalg.lstsq(new, old).solution.T.to(like))
            layer.spline_scaler.copy_(self.spline_scaler)
            layer.base_weight.copy_(self.base_weight)
        return layer

    def _set_range(self, lower: float, upper: float) -> None:
        self.lower = float(lower)
        self.upper = float(upper)
        _, _, self.scale, self.shift = uniform_grid(self.grid_size, self.spline_order, self.lower, self.upper)

    def _knots(self, lower: float, upper: float) -> Tensor:
        steps = torch.arange(-self.spline_order, self.grid_size + self.spline_order + 1, dtype=torch.float64)
        return lower + steps * (upper - lower) / self.grid_size

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        knots = state.get(f"{prefix}grid")
        if knots is not None and knots.shape == self.grid.shape:
            knots = knots.detach().cpu().double()
            lower, upper = knots[0, [self.spline_order, self.spline_order + self.grid_size]].tolist()
            tolerance = 1e-6 * float(knots.abs().max())  # knots are usually computed in float32
            if not lower < upper or not (knots - self._knots(lower, upper)).abs().max() <= tolerance:
                raise ValueError(
                    f"{prefix}grid is not one uniform grid for all inputs, as happens after update_grid; "
                    "only uniform grids can be loaded"
                )
            if max(abs(lower - self.lower), abs(upper - self.upper)) > tolerance:
                self._set_range(lower, upper)
            if f"{prefix}spline_scaler" not in state:  # efficient-kan without a standalone scale
                state[f"{prefix}spline_scaler"] = torch.ones_like(self.spline_scaler)
        super()._load_from_state_dict(state, prefix, *rest)

    def extra_repr(self) -> str:
        return f"{self.n_in}, {self.n_out}, grid_size={self.grid_size}, spline_order={self.spline_order}"


class KAN(Network):
    """KAN layers of the given `widths`, inputs first."""

    def __init__(
        self,
        widths: Sequence[int],
        grid_size: int = 5,
        spline_order: int = 3,
        grid_range: Sequence[float] = (-1.0, 1.0),
    ) -> None:
        super().__init__()
        if len(widths) < 2:
            raise ValueError(f"a KAN needs at least two widths, got {list(widths)}")
        self.layers = nn.ModuleList(
            KANLinear(n_in, n_out, grid_size, spline_order, grid_range) for n_in, n_out in pairwise(widths)
        )

    def forward(self, x: Tensor) -> Tensor:
        if not torch.jit.is_scripting():
            return self.by_kernels(self._forward, x)
        return self._forward(x)

    def _forward(self, x: Tensor) -> Tensor:
        return self.later_layers(self.layers[0](x))

    def first_weight(self) -> Tensor:
        return self.layers[0].weight()  # type: ignore[operator]

    def first_product(self, x: Tensor, weight: Tensor) -> Tensor:
        return self.layers[0].product(x, weight)  # type: ignore[operator]

    def kernel_layers(self) -> list[Layer] | None:
        found = [layer.kernel_layers() if is_plain(layer, KANLinear) else None for layer in list[Any](self.layers)]
        return [layers[0] for layers in found if layers] if all(found) else None

    def later_layers(self, hidden: Tensor) -> Tensor:
        for index, layer in enumerate(self.layers):
            if index > 0:
                hidden = layer(hidden)
        return hidden


def _kan_layers(module: nn.Module) -> dict[str, KANLinear]:
    return {name: layer for name, layer in module.named_modules() if isinstance(layer, KANLinear)}


@dataclass
class FrozenWeights:
    """What `frozen` has packed."""

    of_layers: dict[KANLinear, Tensor] = field(default_factory=dict)
    for_kernels: Packed = field(default_factory=dict)


@contextmanager
def frozen(module: nn.Module, kept: FrozenWeights | None = None) -> Iterator[None]:
    """Pack the weights in `module` once for many calls. They must not change, and a KAN's get no gradients.

    Give the same object as `kept` to keep them from one block to the next.
    """
    kept = kept or FrozenWeights()
    if not kept.for_kernels:
        kept.for_kernels = {part: {} for part in module.modules() if isinstance(part, Fusable)}
        kept.of_layers = {layer: layer.weight().detach() for layer in _kan_layers(module).values()}
    packed = kept.of_layers
    before = {layer: layer.packed for layer in packed}
    try:
        for layer, weight in packed.items():
            vars(layer)["packed"] = weight  # a module's own __setattr__ is slow, and a rollout comes here at each step
        with keeping_packed(kept.for_kernels):
            yield
    finally:
        for layer, earlier in before.items():
            vars(layer)["packed"] = earlier


@contextmanager
def record_off_grid(module: nn.Module) -> Iterator[dict[str, float]]:
    """Yield a dict that, after the block, has each KAN layer's share of inputs outside its grid range."""
    layers = _kan_layers(module)
    shares = dict[str, float]()
    counts = {name: torch.zeros(2, dtype=torch.int64, device=layer.grid.device) for name, layer in layers.items()}
    try:
        for name, layer in layers.items():
            layer.seen = counts[name]
        yield shares
        shares.update({name: int(count[0]) / int(count[1]) for name, count in counts.items() if count[1]})
    finally:
        for layer in layers.values():
            layer.seen = None
