"""The order in which a run sees its samples, and which rank gets which."""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np
import torch
from torch_geometric.data import Batch

from gns_kan.data.samples import Samples


class RankBatch(NamedTuple):
    """What one rank computes in one step."""

    parts: list[list[tuple[int, int]]]
    """For each forward and backward pass, its draws: their numbers in the run, and their samples' indices."""
    loss_weight: float
    """Makes the ranks' mean of their summed losses a mean over the moving particles of them all."""
    samples_seen: int
    """Samples that all ranks have drawn by the end of the step."""


class BatchSampler:
    """One endless sequence of samples, which the seed alone decides. An epoch has sample k `repeats[k]` times."""

    def __init__(self, samples: Samples, seed: int, repeats: np.ndarray | int = 1) -> None:
        self.samples, self.seed = samples, seed
        self.epoch = np.repeat(np.arange(len(samples)), repeats)

    def draws(self, first: int) -> Iterator[tuple[int, int]]:
        for epoch in count(first // len(self.epoch)):
            order = np.random.default_rng([self.seed, 0, epoch]).permutation(self.epoch)
            for place in range(max(0, first - epoch * len(order)), len(order)):
                yield epoch * len(order) + place, int(order[place])

    def shares(
        self, size: int, first: int = 0, rank: int = 0, ranks: int = 1, passes: int = 1, particles: int | None = None
    ) -> Iterator[RankBatch]:
        """Each step's share. On average a pass has `size` samples, or else as many as fit in `particles`."""
        samples, slots, draws = self.samples, ranks * passes, self.draws(first)
        following = next(draws)
        while True:
            step: list[tuple[int, int]] = []
            total = 0
            while len(step) < slots * (1 if particles else size) or (
                particles and total + samples.counts(following[1])[0] <= slots * particles
            ):
                step, total, following = [*step, following], total + samples.counts(following[1])[0], next(draws)
            parts: list[list[tuple[int, int]]] = [[] for _ in range(slots)]
            loads = np.zeros(slots)
            for draw in sorted(step, key=lambda draw: -samples.counts(draw[1])[0]):  # each to the least loaded
                parts[slot := int(loads.argmin())].append(draw)
                loads[slot] += samples.counts(draw[1])[0]
            moving = sum(samples.counts(index)[1] for _, index in step)
            yield RankBatch(parts[rank::ranks], ranks / max(1, moving), following[0])


class Batches(torch.utils.data.Dataset[tuple[list[Batch], int]]):
    """Builds a share's batches. A draw's noise depends on the seed and its number, and not on who builds it."""

    def __init__(self, samples: Samples, seed: int) -> None:
        self.samples, self.seed = samples, seed

    def __getitem__(self, share: RankBatch) -> tuple[list[Batch], int]:
        batches = []
        for part in share.parts:
            graphs = [self.samples.sample(index, np.random.default_rng([self.seed, 1, draw])) for draw, index in part]
            batches.append(Batch.from_data_list(graphs))
            batches[-1].loss_weight = torch.tensor(share.loss_weight, dtype=torch.float32)
        return batches, share.samples_seen
