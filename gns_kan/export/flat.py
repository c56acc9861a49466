"""A simulator's step as a function of plain tensors, which is what an AOTInductor package holds."""

from torch import Tensor, nn

from gns_kan.model.simulator import Simulator


class FlatStep(nn.Module):
    """Takes the positions, the types, the material and the bounds, and then the network's own carried fields.

    Returns the positions, the predicted fields and those carried fields, each as [frames x particles, width].
    Where the positions are the only output, they come by themselves and not in a tuple.
    """

    def __init__(self, simulator: Simulator) -> None:
        super().__init__()
        self.simulator = simulator
        self.carried = [
            field.name for field in simulator.fields if field.role == "carried" and field.name != "positions"
        ]
        self.outputs = ["positions", *(field.name for field in simulator.predicted_fields), *self.carried]

    def inputs(self, state: dict[str, Tensor], bounds: Tensor) -> tuple[Tensor, ...]:
        """The arguments of `forward` for a state."""
        carried = (state[name] for name in self.carried)
        return state["positions"], state["particle_types"], state["material"], bounds, *carried

    def forward(self, *inputs: Tensor) -> Tensor | tuple[Tensor, ...]:
        positions, particle_types, material, bounds, *carried = inputs
        state = {"positions": positions, "particle_types": particle_types, "material": material}
        frames = self.simulator.step(state | dict(zip(self.carried, carried, strict=True)), bounds)
        outputs = tuple(frames[name].flatten(0, 1) for name in self.outputs)
        return outputs if len(outputs) > 1 else outputs[0]
