"""Many rollouts of scenes, each followed to its own end."""

from collections.abc import Iterator, Sequence

from gns_kan.data.state import Frames, single_frames
from gns_kan.model.scaling import at_scale
from gns_kan.model.scoring import particles_per_batch
from gns_kan.model.simulator import Simulator
from gns_kan.rollout.copying import contiguous
from gns_kan.rollout.scene_parameters import Values
from gns_kan.rollout.scene_rollout import SceneBatch
from gns_kan.rollout.steps import step_for
from gns_kan.scene.scene import Scene

Member = tuple[Scene, Values]


def groups(simulator: Simulator, members: Sequence[Member], steps: int) -> list[Sequence[Member]]:
    """The members in order, in groups of as many as are stepped together."""
    scenes = {id(scene): scene for scene, _ in members}.values()
    size = max(len(scene.initial_particles(steps).born) for scene in scenes)
    together = max(1, particles_per_batch(simulator) // size)
    return [members[first : first + together] for first in range(0, len(members), together)]


def batches(simulator: Simulator, members: Sequence[Member], steps: int) -> Iterator[SceneBatch]:
    simulator = at_scale(simulator, members[0][0].metadata)
    return (SceneBatch.of(simulator, group, steps) for group in groups(simulator, members, steps))


def member_frames(batch: SceneBatch, until_rest: bool, gradients: bool = False) -> Iterator[tuple[int, int, Frames]]:
    """The index of a member, the number of a frame, and that member's fields [particles, width] in it.

    With `until_rest`, a member's frames end once it has come to rest.
    """
    rows = {index: batch.rows(index) for index in range(len(batch.scenes))}
    watches = [batch.rest_watch(index) for index in rows] if until_rest else []
    blocks = batch.blocks(step_for(batch.simulator, gradients))
    whole = ({name: contiguous(values) for name, values in block.items()} for block in blocks)
    for number, frame in enumerate(single_frames(whole)):
        for index, own in list(rows.items()):
            fields = {name: values[own] for name, values in frame.items()}
            yield index, number, fields
            if watches and watches[index].sees_rest(fields["positions"].detach().cpu().numpy()):
                del rows[index]
        if not rows:
            return
