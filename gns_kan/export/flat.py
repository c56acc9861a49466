"""A simulator's step as a function of plain tensors, which is what an AOTInductor package holds."""

from collections.abc import Sequence

from torch import Tensor, nn

from gns_kan.data.state import Frames, State
from gns_kan.data.trajectory import INITIAL_FRAMES
from gns_kan.export.description import format_version, own_fields
from gns_kan.model.simulator import Simulator


class FlatStep(nn.Module):
    """Takes the positions, the types, the material and the bounds, and then the network's own carried fields.

    Returns the positions and the predicted fields, each as [frames x particles, width], and then those carried fields
    at the last frame, as [particles, width].
    Where the positions are the only output, they come by themselves and not in a tuple.
    """

    def __init__(self, simulator: Simulator) -> None:
        super().__init__()
        self.simulator = simulator
        self.every_frame = ["positions", *(field.name for field in simulator.predicted_fields)]
        self.carried = [field.name for field in own_fields(simulator)]
        self.frames_taken = INITIAL_FRAMES if format_version(simulator) == 1 else simulator.history

    def inputs(self, state: State, bounds: Tensor) -> tuple[Tensor, ...]:
        """The arguments of `forward` for a state."""
        positions = state["positions"][:, -self.frames_taken :]
        carried = (state[name] for name in self.carried)
        tensors = positions, state["particle_types"], state["material"], bounds, *carried
        return tuple(tensor.contiguous() for tensor in tensors)

    def forward(self, *inputs: Tensor) -> Tensor | tuple[Tensor, ...]:
        positions, particle_types, material, bounds, *carried = inputs
        state = {"positions": positions, "particle_types": particle_types, "material": material}
        frames = self.simulator.step(state | dict(zip(self.carried, carried, strict=True)), bounds)
        outputs = tuple(frames[name].flatten(0, 1) for name in self.every_frame)
        outputs += tuple(frames[name][-1] for name in self.carried)
        return outputs if len(outputs) > 1 else outputs[0]

    def as_frames(self, outputs: Sequence[Tensor]) -> Frames:
        """The outputs of `forward` by name, each as [frames, particles, width]. A carried field has one frame."""
        particles = len(outputs[0]) // self.simulator.frames_per_step
        named = zip(self.every_frame + self.carried, outputs, strict=True)
        return {name: values.unflatten(0, (-1, particles)) for name, values in named}
