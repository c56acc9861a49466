"""The order in which a run sees its samples, and which rank gets which."""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np
import torch
from torch_geometric.data import Batch

from gns_kan.data.samples import Samples


class Draw(NamedTuple):
    number: int
    """Its place among all the samples that the run sees."""
    sample: int


class RankBatch(NamedTuple):
    """What one rank computes in one step."""

    passes: list[list[Draw]]
    """The samples of each forward and backward pass."""
    loss_weight: float
    """Makes the ranks' mean of their summed losses a mean over the moving particles of them all."""
    samples_seen: int
    """By all ranks, at the end of the step."""


class BatchSampler:
    """One endless sequence of samples, which the seed alone decides. An epoch has sample k `repeats[k]` times."""

    def __init__(self, samples: Samples, seed: int, repeats: np.ndarray | int = 1) -> None:
        self.samples = samples
        self.seed = seed
        self.epoch = np.repeat(np.arange(len(samples)), repeats)

    def draws(self, first: int) -> Iterator[Draw]:
        for epoch in count(first // len(self.epoch)):
            order = np.random.default_rng([self.seed, 0, epoch]).permutation(self.epoch)
            for place in range(max(0, first - epoch * len(order)), len(order)):
                yield Draw(epoch * len(order) + place, int(order[place]))

    def rank_batches(
        self, size: int, first: int = 0, rank: int = 0, ranks: int = 1, passes: int = 1, particles: int | None = None
    ) -> Iterator[RankBatch]:
        """Each step's batch. On average a pass has `size` samples, or else as many as fit in `particles`."""
        slots = ranks * passes
        least = slots if particles else slots * size
        room = slots * (particles or 0)
        draws = self.draws(first)
        following = next(draws)
        while True:
            step: list[Draw] = []
            total = 0
            while len(step) < least or total + self._particles(following) <= room:
                step.append(following)
                total += self._particles(following)
                following = next(draws)
            moving = sum(self.samples.counts(draw.sample).moving for draw in step)
            yield RankBatch(self._dealt(step, slots)[rank::ranks], ranks / max(1, moving), following.number)

    def _particles(self, draw: Draw) -> int:
        return self.samples.counts(draw.sample).all

    def _dealt(self, draws: list[Draw], slots: int) -> list[list[Draw]]:
        """The largest first, each to the slot that has the fewest particles."""
        dealt: list[list[Draw]] = [[] for _ in range(slots)]
        loads = np.zeros(slots)
        for draw in sorted(draws, key=self._particles, reverse=True):
            slot = int(loads.argmin())
            dealt[slot].append(draw)
            loads[slot] += self._particles(draw)
        return dealt


class Batches(torch.utils.data.Dataset[tuple[list[Batch], int]]):
    """Builds a rank's batches. A draw's noise depends on the seed and its number, and not on who builds it."""

    def __init__(self, samples: Samples, seed: int) -> None:
        self.samples = samples
        self.seed = seed

    def __getitem__(self, rank_batch: RankBatch) -> tuple[list[Batch], int]:
        batches = []
        for draws in rank_batch.passes:
            graphs = [self.samples.sample(draw.sample, self._random(draw)) for draw in draws]
            batch = Batch.from_data_list(graphs)
            batch.loss_weight = torch.tensor(rank_batch.loss_weight, dtype=torch.float32)
            batches.append(batch)
        return batches, rank_batch.samples_seen

    def _random(self, draw: Draw) -> np.random.Generator:
        return np.random.default_rng([self.seed, 1, draw.number])
