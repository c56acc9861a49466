"""What training, rollouts, evaluation and exports know of a simulator: a state goes in, and later frames come out."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from gns_kan.data.fields import Field
from gns_kan.data.state import Array, Frames, State
from gns_kan.data.trajectory import KINEMATIC, PARTICLE_TYPES, Trajectory
from gns_kan.graph.radius import exporting, nearest_image
from gns_kan.model.calibration import Calibration
from gns_kan.model.features import Features
from gns_kan.model.settings import Architecture

if TYPE_CHECKING:
    from gns_kan.data.samples import Samples


class Simulator(nn.Module):
    """A learned particle simulator. An architecture is a subclass that defines `step`.

    Args:
        features: holds the statistics.
        history: the frames of positions that a step reads, 2 to 6.
        frames_per_step: the frames that a step gives.
        carried: the network's own fields, such as a memory. A rollout starts them at 0.
    """

    __jit_ignored_attributes__ = ("architecture", "calibration", "fields")
    __jit_unused_properties__ = ("device", "predicted_fields")
    known_types: Tensor

    replayable = False
    """Whether `training_outputs` never waits for the GPU, so that it can be recorded as a CUDA graph."""

    def __init__(
        self,
        architecture: Architecture,
        calibration: Calibration,
        features: Features,
        history: int,
        frames_per_step: int = 1,
        carried: Sequence[Field] = (),
    ) -> None:
        super().__init__()
        self.architecture = architecture
        self.calibration = calibration
        self.features = features
        self.dim = calibration.metadata.dim
        self.history = history
        self.frames_per_step = frames_per_step
        self.material_features = calibration.material_features
        self.fields = [
            Field("positions", "carried", self.dim),
            Field("particle_types", "fixed"),
            Field("material", "fixed", self.material_features),
            *carried,
            *calibration.predicted_fields,
        ]
        self.neighbour_search = "cells"

        # TorchScript reads attributes, but no module constants and no dataclasses.
        self.steps_on_positions_alone = frames_per_step == 1 and not carried
        self.sees_solids = calibration.metadata.has_solids
        self.kinematic_type = KINEMATIC
        known_types = [kind in calibration.particle_types for kind in range(PARTICLE_TYPES)]
        self.register_buffer("known_types", torch.tensor(known_types), persistent=False)
        self.types_in_words = ", ".join(map(str, calibration.particle_types))
        self.features_in_words = ", ".join(calibration.material_names) or "none"

    @property
    def device(self) -> torch.device:
        return self.known_types.device

    @property
    def predicted_fields(self) -> list[Field]:
        """The outputs beside the positions, such as pressure."""
        return [field for field in self.fields if field.role == "predicted"]

    def step(self, state: State, bounds: Tensor) -> Frames:
        """The next `frames_per_step` frames of every carried and predicted field. Nothing is checked.

        `state` has the fixed and the carried fields, and `batch` if it holds several scenes.
        `bounds` is [dim, 2], in the dtype of the positions. Exports run this very code, so it must be scriptable.
        """
        raise NotImplementedError

    def forward(
        self,
        positions: Tensor,
        particle_types: Tensor,
        material: Tensor | None = None,
        bounds: Tensor | None = None,
        batch: Tensor | None = None,
    ) -> Tensor:
        """One step.

        Args:
            positions: [particles, 6, dim], oldest first. Only the last `history` frames are read.
            particle_types: [particles], of the types that training had.
            material: [particles, features] or [particles], if the model was trained with any.
            bounds: [dim, 2], the lower and upper wall of each axis, or infinity for none. By default those of the
                training data.
            batch: [particles], the scene of each particle, to step several at once.

        Returns:
            The next positions [particles, dim]. Kinematic particles (type 3) go on at their last velocity;
            overwrite them where their path is known.
        """
        if not self.steps_on_positions_alone:
            raise ValueError(
                "this network carries more than positions from frame to frame; use gns_kan.rollout.rollout, "
                "or with an export, gns_kan::Simulator in C++ or the method step"
            )
        state = self.checked_state(positions, particle_types, material, batch)
        return self.step(state, self.checked_bounds(bounds, positions))["positions"][0]

    def samples(self, trajectories: Sequence[Trajectory], noise_std: float) -> "Samples":
        """What `training_outputs` takes. A network that passes messages has the loader build its graphs too."""
        from gns_kan.data.samples import Samples  # PyTorch Geometric takes long to import

        return Samples(trajectories, self.calibration.metadata, self.history, noise_std, graph=False)

    def training_outputs(self, batch: State, bounds: Tensor, checkpoint: bool = False) -> dict[str, Tensor]:
        """The normalised `acceleration` and each standardised predicted field, one frame after a batch of samples.

        With `checkpoint`, a network may save memory by computing activations again in the backward pass.
        """
        frames = self.step(self.step_inputs(batch), bounds)
        positions = batch["positions"]
        velocity = nearest_image(frames["positions"][0] - positions[:, -1], self.features.box(bounds))
        acceleration = velocity - self.features.latest_velocity(positions, bounds)
        outputs = {"acceleration": self.features.normalise(acceleration)}
        for field in self.predicted_fields:
            outputs[field.name] = self.features.standard_field(field.name, frames[field.name][0])
        return outputs

    def step_inputs(self, state: State) -> State:
        """What `step` takes of a state. A carried field that the state lacks starts at 0."""
        inputs = {}
        for field in self.fields:
            if field.role == "carried" and field.name not in state:
                inputs[field.name] = torch.zeros(len(state["positions"]), field.width, device=state["positions"].device)
            elif field.role != "predicted":
                inputs[field.name] = state[field.name]
        for name in ("batch", "grid_shift", "boundary"):
            if name in state:
                inputs[name] = state[name]
        return inputs

    def bounds_for(self, state: State, bounds: Array | None = None) -> Tensor:
        """The `bounds` that `step` takes with this state; by default those of the training data."""
        return self.checked_bounds(bounds, state["positions"])  # type: ignore[arg-type]

    def checked_state(
        self, positions: Tensor, particle_types: Tensor, material: Tensor | None, batch: Tensor | None
    ) -> State:
        """The state that the arguments of `forward` describe. Refuses any that do not fit."""
        if positions.dim() != 3 or positions.shape[1] < self.history or positions.shape[2] != self.dim:
            raise ValueError(
                f"positions have shape {list(positions.shape)}, "
                f"expected [particles, {self.history} or more frames, {self.dim}]"
            )
        count = positions.shape[0]
        if count == 0:
            raise ValueError("positions hold no particles")
        if list(particle_types.shape) != [count]:
            raise ValueError(f"particle_types have shape {list(particle_types.shape)}, expected [{count}]")
        highest = self.known_types.shape[0] - 1
        types = particle_types.long().clamp(0, highest)
        if not exporting() and bool(((particle_types != types) | ~self.known_types[types]).any()):
            raise ValueError(
                f"particle_types must be whole numbers from 0 to {highest} that training had: {self.types_in_words}"
            )
        if material is None:
            material = positions.new_empty([count, 0])
        if material.dim() == 1:
            material = material[:, None]
        if list(material.shape) != [count, self.material_features]:
            raise ValueError(
                f"material has shape {list(material.shape)}, expected [{count}, {self.material_features}]; "
                f"the model's features are: {self.features_in_words}"
            )
        state = {"positions": positions, "particle_types": types, "material": material}
        if batch is not None:
            state["batch"] = batch
        return state

    def checked_bounds(self, bounds: Tensor | None, positions: Tensor) -> Tensor:
        """[dim, 2], with the dtype and the device of `positions`."""
        if not torch.jit.is_scripting() and bounds is not None:
            bounds = torch.as_tensor(bounds, dtype=positions.dtype)
        bounds = (self.features.bounds if bounds is None else bounds).to(positions)
        if list(bounds.shape) != [self.dim, 2]:
            raise ValueError(f"bounds have shape {list(bounds.shape)}, expected [{self.dim}, 2]")
        return bounds
