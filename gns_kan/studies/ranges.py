"""The parameters that `--vary` names, and samples of them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from scipy.stats import qmc, truncnorm

from gns_kan.runtime.errors import InputError


class Range(NamedTuple):
    name: str
    lowest: float
    highest: float
    normal: bool = False
    """Whether samples are normal, and cut off at the ends, which are 3 deviations from the middle."""

    def at(self, share: float) -> float:
        return self.lowest + share * (self.highest - self.lowest)

    def around(self, value: float, share: float) -> "Range":
        """What lies within this range of one that is centred on `value` and has that `share` of its width."""
        half = share * (self.highest - self.lowest) / 2
        return Range(self.name, max(self.lowest, value - half), min(self.highest, value + half))


def parse_ranges(words: Sequence[str]) -> list[Range]:
    """Each is `name=lowest:highest`, or `name=mean+-deviation`."""
    ranges: dict[str, Range] = {}
    for word in words:
        name, _, text = word.replace(" ", "").rpartition("=")
        try:
            a, b = map(float, text.split("+-" if "+-" in text else ":"))
        except ValueError:
            a = b = math.nan
        found = Range(name, a - 3 * b, a + 3 * b, True) if "+-" in text else Range(name, a, b)
        if not (name and -math.inf < found.lowest < found.highest < math.inf) or name in ranges:
            raise InputError(f"--vary {word}: expected each name once, as name=lowest:highest or name=mean+-deviation")
        if name.rpartition(".")[2] == "friction_angle" and not (found.lowest >= 0 and found.highest < 90):
            raise InputError(f"--vary {word}: reaches outside 0 to 90 degrees")
        ranges[name] = found
    return list(ranges.values())


def samples(ranges: Sequence[Range], count: int, seed: int) -> list[dict[str, float]]:
    """A Latin hypercube: each of `count` equally likely stretches of a range has one."""
    rows = qmc.LatinHypercube(len(ranges), seed=seed).random(count)
    return [
        {
            each.name: each.at(truncnorm.ppf(u, -3, 3, 0.5, 1 / 6) if each.normal else u)
            for each, u in zip(ranges, row, strict=True)
        }
        for row in rows.tolist()
    ]
