"""One segment of a batch of rollouts in training, whose particles may come and go."""

import torch
from torch import Tensor

from gns_kan.data.state import Frames, State, rows
from gns_kan.data.trajectory import KINEMATIC
from gns_kan.model.simulator import Simulator
from gns_kan.rollout.dataset_boundaries import DatasetBoundaries
from gns_kan.rollout.loop import Block, BoundaryUpdate, Exchange, following_path


class Segment:
    """Of particles that all stay. `start`, `update` and `exchange` are what the rollout loop takes."""

    def __init__(self, start: State, update: BoundaryUpdate | None, exchange: Exchange | None = None) -> None:
        self.start = start
        self.update = update
        self.exchange = exchange

    def scored(
        self, unrolled: list[Block], stepped: list[Frames], truth: Frames
    ) -> tuple[list[Block], list[Frames], Frames] | None:
        """The loop's blocks, the network's outputs and the truth, of the particles that have a loss, if any has."""
        return unrolled, stepped, truth

    def end(self, state: State) -> State:
        """The carried fields of the last `state`, in the rows that the segment was given."""
        return state


class OpenSegment(Segment):
    """Of particles that come and go. All that are present act as neighbours.

    A particle has a loss if the model moves it from the segment's start to its end, and the data has it that long.
    """

    def __init__(self, simulator: Simulator, particles: State, truth: Frames) -> None:
        self.simulator = simulator
        self.path = torch.cat([truth["positions"][1:], truth["frame after"]])
        self.boundaries = DatasetBoundaries(simulator, particles, self._true_positions)
        super().__init__(self.boundaries.start, self.boundaries.update, self.boundaries.exchange)

    def scored(
        self, unrolled: list[Block], stepped: list[Frames], truth: Frames
    ) -> tuple[list[Block], list[Frames], Frames] | None:
        has_loss = self.boundaries.schedule["follows_until"] <= 0
        has_loss &= ~unrolled[-1].frames["positions"][-1, :, 0].isnan()
        has_loss &= ~truth["positions"][-1, :, 0].isnan()
        if not has_loss.any():
            return None
        # These particles were all there at the start, so every state has them in the same order.
        kept = [has_loss[state["ids"]] for state in (self.start, *(block.state for block in unrolled))]
        blocks = [
            Block(_columns(block.frames, has_loss), rows(block.state, after))
            for block, after in zip(unrolled, kept[1:], strict=True)
        ]
        outputs = [_columns(frames, before) for frames, before in zip(stepped, kept[:-1], strict=True)]
        return blocks, outputs, _columns(truth, has_loss)

    def end(self, state: State) -> State:
        """Those that are absent are NaN."""
        names = [field.name for field in self.simulator.fields if field.role == "carried"]
        absent = {name: torch.full_like(self.boundaries.particles[name], torch.nan) for name in names}
        return {name: absent[name].index_copy(0, state["ids"], state[name].to(absent[name])) for name in names}

    def _true_positions(self, first: int, end: int, ids: Tensor) -> Tensor:
        return self.path[first:end, ids]


def new_segment(simulator: Simulator, start: State, truth: Frames) -> Segment:
    """From what `RolloutBuffer.segment` gives, for one rollout or for a batch."""
    if "comes" in start:
        return OpenSegment(simulator, start, truth)
    has_kinematic = KINEMATIC in simulator.calibration.particle_types
    return Segment(start, following_path(truth["positions"][1:]) if has_kinematic else None)


def _columns(frames: Frames, particles: Tensor) -> Frames:
    return {name: values[:, particles] for name, values in frames.items()}
