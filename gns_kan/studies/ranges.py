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

    def quantile(self, probability: float) -> float:
        return self.at(truncnorm.ppf(probability, -3, 3, 0.5, 1 / 6) if self.normal else probability)

    def around(self, value: float, share: float) -> "Range":
        """A range that is centred on `value` and has that `share` of this one's width, cut off at this one's ends."""
        half = share * (self.highest - self.lowest) / 2
        return Range(self.name, max(self.lowest, value - half), min(self.highest, value + half))


def parse_ranges(words: Sequence[str]) -> list[Range]:
    """Each is `name=lowest:highest`, or `name=mean+-deviation`."""
    ranges: dict[str, Range] = {}
    for word in words:
        name, _, text = word.replace(" ", "").rpartition("=")
        try:
            first, second = map(float, text.split("+-" if "+-" in text else ":"))
        except ValueError:
            first = second = math.nan
        if "+-" in text:
            found = Range(name, first - 3 * second, first + 3 * second, normal=True)
        else:
            found = Range(name, first, second)
        if not (name and -math.inf < found.lowest < found.highest < math.inf) or name in ranges:
            raise InputError(f"--vary {word}: expected each name once, as name=lowest:highest or name=mean+-deviation")
        if name.rpartition(".")[2] == "friction_angle" and not (found.lowest >= 0 and found.highest < 90):
            raise InputError(f"--vary {word}: reaches outside 0 to 90 degrees")
        ranges[name] = found
    return list(ranges.values())


def samples(ranges: Sequence[Range], count: int, seed: int) -> list[dict[str, float]]:
    """A Latin hypercube: each range is divided into `count` equally likely intervals, and each has one sample."""
    rows = qmc.LatinHypercube(len(ranges), seed=seed).random(count)
    return [
        {parameter.name: parameter.quantile(share) for parameter, share in zip(ranges, row, strict=True)}
        for row in rows.tolist()
    ]
