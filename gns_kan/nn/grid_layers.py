"""The operations of a grid graph: from particles to nodes, among nodes, back to particles, and on to frames.

Each is defined here in built-in operators. On a CPU, `kernels.grid_numba` and `kernels.cubic_numba` compute the same.
Values on particles are [width, particles], so that arithmetic on them runs along memory. Those on nodes are
[nodes, width]. `corners` [particles, 2^dim] are the nodes around each particle, and `fractions` [dim, particles] say
how far it is from the first of them.
"""

import math
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from gns_kan.nn.kan import KANLinear
from gns_kan.nn.kernels import kernels_allowed, kernels_take

LANES = 16
"""The kernels take widths that are multiples of this."""


def padded_width(width: int) -> int:
    return -(-width // LANES) * LANES


def to_nodes(values: Tensor, fractions: Tensor, corners: Tensor, count: int) -> Tensor:
    """[count, width]: the sum of the particles' `values`, each shared among its corners by linear weights."""
    if not torch.jit.is_scripting() and _kernel_fits(values, [values.shape[0]]):
        return _by_kernel("to_nodes", values, fractions, corners, count)
    sums = values.new_zeros([values.shape[0], count])
    for corner, weight in enumerate(_corner_weights(fractions)):
        # Inductor 2.13 miscompiles index_add of transposed values on a CPU.
        sums = sums.scatter_add(1, corners[:, corner].expand_as(values), weight * values)
    return sums.t().contiguous()


def along_cubic(
    points: Tensor, velocity: Tensor, motion: Tensor, fall: Tensor, weights: Tensor, limits: Tensor
) -> Tensor:
    """[frames, dim, particles]: `points` plus a weighted sum of velocities, held within `limits` [dim, 2].

    `velocity` [dim, particles] is that before the step. `motion` [2, dim, particles] has the mean over the step, and
    that over its last frame. `weights` [frames, 4] are for those three, and for what is cut from the last.

    A cubic through an impact overshoots, which would gain energy. So, as in monotone interpolation, the change of
    velocity over either half of the step is cut to twice that over the other, or to 0 if they have opposite signs.
    Both changes are counted from the `fall` [dim, 1] that gravity gives in half a step.
    """
    if not torch.jit.is_scripting() and kernels_allowed(points):
        return _by_kernel("along_cubic", points, velocity, motion, fall, weights, limits)
    mean, last = motion.unbind()
    middle = torch.add(mean, mean - last, alpha=1 / (weights.shape[0] - 1))  # the mean before the last frame
    early = middle - velocity - fall
    late = last - middle - fall
    # Stacked, or Inductor would compute them again for each frame.
    before, cut = torch.stack([velocity + _cut(early, late), _cut(late, early)]).unbind()
    of_before, of_mean, of_last, of_cut = weights[:, :, None, None].unbind(1)
    travel = torch.addcmul(of_before * before, of_mean, mean)
    travel = torch.addcmul(torch.addcmul(travel, of_last, last), of_cut, cut)
    return (points + travel).clamp(limits[:, :1], limits[:, 1:])


def _cut(change: Tensor, other: Tensor) -> Tensor:
    """How far `change` lies outside the range from 0 to twice the `other`."""
    most = 2 * other
    return change - change.clamp(most.clamp(max=0.0), most.clamp(min=0.0))


class GridLayer(nn.Module):
    """A linear layer on gathered inputs, which gives `n_hidden` messages, and then a learned function of those.

    That is the `updater`, or else SiLU and a second linear layer. A weight's last row is its bias.
    """

    def __init__(self, n_in: int, n_hidden: int, n_out: int, updater: nn.Module | None = None) -> None:
        super().__init__()
        self.first = _weight(n_in, n_hidden)
        self.second = _weight(n_hidden, n_out) if updater is None else None
        self.updater = updater
        self.common_factor = LANES if n_hidden % LANES == n_out % LANES == 0 else 1

    def start_at_zero(self) -> None:
        """Have the output start as 0, unless the updater is of a kind that is not known here."""
        if self.second is not None:
            nn.init.zeros_(self.second)
        layers = [layer for layer in self.modules() if isinstance(layer, (nn.Linear, KANLinear))]
        for name, weight in layers[-1].named_parameters() if layers else ():
            if name != "spline_scaler":
                nn.init.zeros_(weight)

    def forward(self, nodes: Tensor, table: Tensor, residual: bool = False) -> Tensor:
        """[rows, n_out], from the `nodes` that each row of `table` names. The row past the last node is zeros."""
        if not torch.jit.is_scripting() and _kernel_fits(nodes, [nodes.shape[1], self.common_factor]):
            if self.second is not None:
                return _by_kernel("on_gathered", nodes, table, self.first, self.second, residual)
            messages = _by_kernel("on_gathered", nodes, table, self.first, _NO_LAYER, False)
        else:
            # Inductor 2.13 gives a wrong stride to a view of index_select(0, table.flatten()).
            gathered = nn.functional.embedding(table, nn.functional.pad(nodes, [0, 0, 0, 1]))
            messages = _linear(gathered.flatten(1), self.first)
        updates = self._updated(messages)
        return nodes + updates if residual else updates

    @torch.jit.export
    def on_particles(self, nodes: Tensor, own: Tensor, fractions: Tensor, corners: Tensor) -> Tensor:
        """[n_out, particles], from the `nodes` interpolated to each particle, and then its `own` values."""
        if not torch.jit.is_scripting() and _kernel_fits(nodes, [nodes.shape[1], own.shape[0], self.common_factor]):
            if self.second is not None:
                return _by_kernel("on_particles", nodes, own, fractions, corners, self.first, self.second)
            messages = _by_kernel("on_particles", nodes, own, fractions, corners, self.first, _NO_LAYER).t()
        else:
            width = nodes.shape[1]
            projected = nodes @ self.first[:width]  # on the nodes, which are fewer
            messages = _linear(own.t(), self.first[width:])
            for corner, weight in enumerate(_corner_weights(fractions)):
                messages = torch.addcmul(messages, weight[:, None], projected.index_select(0, corners[:, corner]))
        return self._updated(messages).t().contiguous()

    def _updated(self, messages: Tensor) -> Tensor:
        if self.updater is not None:
            return self.updater(messages)
        else:
            return _linear(nn.functional.silu(messages), self.second)  # type: ignore[arg-type]


def _weight(n_in: int, n_out: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(n_in + 1, n_out).uniform_(-1, 1) / n_in**0.5)


def _linear(x: Tensor, weight: Tensor) -> Tensor:
    return torch.addmm(weight[-1], x, weight[:-1])


def _corner_weights(fractions: Tensor) -> list[Tensor]:
    """[particles] for each corner."""
    weights = [torch.ones_like(fractions[0])]
    for axis in range(fractions.shape[0]):
        halved = []
        for weight in weights:
            upper = weight * fractions[axis]
            halved += [weight - upper, upper]
        weights = halved
    return weights


_NO_LAYER = torch.empty(1, 0)


@torch.jit.unused
def _kernel_fits(values: Tensor, widths: list[int]) -> bool:
    return kernels_take(values) and math.gcd(LANES, *widths) == LANES


def _by_kernel(name: str, *inputs: Any) -> Tensor:
    if torch.is_grad_enabled():
        return _Kernel.apply(name, *inputs)
    return torch.from_numpy(_kernel(name)(*_arrays(inputs)))


@cache
def _kernel(name: str) -> Any:
    from gns_kan.nn.kernels import cubic_numba, grid_numba  # Numba takes long to import

    return getattr(cubic_numba if "cubic" in name else grid_numba, name)


def _arrays(inputs: Any) -> list[Any]:
    """Only while gradients are off, when a tensor that has them gives its values too."""
    return [value.contiguous().numpy() if type(value) not in (int, bool) else value for value in inputs]


class _Kernel(torch.autograd.Function):
    """The kernel `name`, whose `name_backward` takes the gradient and the same inputs, and returns the first ones'."""

    @staticmethod
    def forward(ctx: Any, name: str, *inputs: Any) -> Tensor:
        ctx.kernel_name = name
        ctx.arrays = _arrays(inputs)
        return torch.from_numpy(_kernel(name)(*ctx.arrays))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        found = _kernel(f"{ctx.kernel_name}_backward")(grad.contiguous().numpy(), *ctx.arrays)
        gradients = [None if values is None else torch.from_numpy(values) for values in found]
        return None, *gradients, *[None] * (len(ctx.arrays) - len(gradients))
