"""Many rollouts of scenes, each followed to its own end."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import torch

from gns_kan.data.state import Frames, as_array, single_frames
from gns_kan.model.scaling import at_scale
from gns_kan.model.scoring import particles_per_batch
from gns_kan.model.simulator import Simulator
from gns_kan.rollout.copying import contiguous, on_host
from gns_kan.rollout.scene_parameters import Values
from gns_kan.rollout.scene_rollout import SceneBatch
from gns_kan.rollout.steps import step_for
from gns_kan.scene.scene import Scene

Member = tuple[Scene, Values]
MOST_THREADS = 3
"""More would only wait for Python's lock; ranks use the further cores."""


def map_members[Result](
    work: Callable[[SceneBatch], Sequence[Result]],
    simulator: Simulator,
    members: Sequence[Member],
    steps: int,
    cores: int,
) -> Iterator[Result]:
    """Each member's result, in order. `work` gives those of a batch of them that are stepped together.

    The grid graph's kernels use one thread, so its batches are worked on side by side.
    """
    simulator = at_scale(simulator, members[0][0].metadata)
    scenes = {id(scene): scene for scene, _ in members}.values()
    size = max(len(scene.initial_particles(steps).born) for scene in scenes)
    architecture = simulator.architecture
    # A KAN keeps its packed weights on its layers during a step, so two threads cannot share one.
    shareable = architecture.network == "grid_graph" and architecture.updater_name == "mlp"
    threads = min(cores, MOST_THREADS, len(members)) if shareable and simulator.device.type == "cpu" else 1
    together = max(1, min(particles_per_batch(simulator) // size, math.ceil(len(members) / threads)))
    groups = [members[first : first + together] for first in range(0, len(members), together)]

    def of_group(group: Sequence[Member]) -> Sequence[Result]:
        return work(SceneBatch.of(simulator, group, steps))

    if threads == 1:
        yield from chain.from_iterable(map(of_group, groups))
        return
    torch_threads = torch.get_num_threads()
    try:
        with ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            for results in pool.map(of_group, groups):  # which cancels the rest if it is left early
                yield from results
    finally:
        torch.set_num_threads(torch_threads)


def member_frames(
    batch: SceneBatch, until_rest: bool, gradients: bool = False, to_host: bool = False
) -> Iterator[tuple[int, int, Frames]]:
    """The index of a member, the number of a frame, and that member's fields [particles, width] in it.

    With `until_rest`, a member's frames end once it has come to rest. With `to_host`, they are on the CPU.
    """
    rows = {index: batch.rows(index) for index in range(len(batch.scenes))}
    watches = [batch.rest_watch(index) for index in rows] if until_rest else []
    blocks = batch.blocks(step_for(batch.simulator, gradients))
    if to_host:
        arrays = on_host(blocks, batch.simulator.device)
        blocks = ({name: torch.from_numpy(values) for name, values in block.items()} for block in arrays)
    whole = ({name: contiguous(values) for name, values in block.items()} for block in blocks)
    for number, frame in enumerate(single_frames(whole)):
        points = as_array(frame["positions"]) if watches else None
        for index, own in list(rows.items()):
            yield index, number, {name: values[own] for name, values in frame.items()}
            if points is not None and watches[index].sees_rest(points[own]):
                del rows[index]
        if not rows:
            return
