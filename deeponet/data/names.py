"""Matching inputs, fields and coordinates to a model's by their names."""

from collections.abc import Mapping, Sequence

from gns_kan.runtime.errors import InputError


def match_by_name[Value](ours: Sequence[str], given: Mapping[str, Value], flag: str) -> dict[str, Value]:
    """The `given` values in the order of the model's names, `ours`. A single value may have any name."""
    if len(ours) == len(given) == 1:
        return dict(zip(ours, given.values(), strict=True))
    if set(ours) == set(given):
        return {name: given[name] for name in ours}
    entries = " ".join(f"{name}=ARRAY" for name in ours)
    advice = f"use the model's names, which a command takes as --{flag} {entries}"
    if len(ours) > 1 and flag != "inputs":
        advice += f", or --{flag} {'+'.join(ours)}=ARRAY for the columns of one array"
    raise InputError(f"the model has the {flag} {list(ours)}, and got {list(given)}; {advice}")
