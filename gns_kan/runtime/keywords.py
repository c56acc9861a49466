"""A command's flags as keyword arguments in Python, checked against the same settings dataclasses."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import fields
from difflib import get_close_matches
from numbers import Real
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import numpy as np

from gns_kan.runtime.errors import InputError

_KINDS_IN_WORDS = {bool: "True or False", int: "a whole number", float: "a number", str: "a string"}


def flag_types(groups: Sequence[type]) -> dict[str, Any]:
    """The annotation of each flag of the settings dataclasses `groups`."""
    return {field.name: field.type for group in groups for field in fields(group)}


def checked_flags(caller: str, types: Mapping[str, Any], flags: Mapping[str, Any]) -> dict[str, Any]:
    """The `flags` as plain Python values, which a checkpoint can hold. A flag that is None counts as not given."""
    checked = {}
    command = caller if caller in ("convert", "evaluate") else "train"
    for name, value in flags.items():
        if name not in types:
            near_misses = get_close_matches(name, types, n=3)
            advice = f"did you mean {' or '.join(near_misses)}?" if near_misses else f"see gns-kan {command} --help"
            raise InputError(f"{caller} has no setting {name}; {advice}")
        if value is None:
            continue
        kind = _without_none(types[name])
        checked[name] = _converted(value, kind)
        if checked[name] is None:
            raise InputError(f"{name} must be {_in_words(kind)}, got {value!r:.80}")
        if name.endswith(("_path", "_file", "_from")):
            checked[name] = os.path.expanduser(checked[name])  # noqa: PTH111 (a Path would drop a leading ./)
    return checked


def _without_none(annotation: Any) -> Any:
    if get_origin(annotation) in (Union, UnionType):
        [annotation] = [kind for kind in get_args(annotation) if kind is not NoneType]
    return annotation


def _converted(value: Any, kind: Any) -> Any:
    """`value` as that `kind`, or None if it is not one. As in a command, 2e6 is a whole number and 1 is true."""
    if isinstance(value, np.generic):
        value = value.item()
    if get_origin(kind) in (Union, UnionType):
        options = (_converted(value, option) for option in get_args(kind))
        return next((option for option in options if option is not None), None)
    if get_origin(kind) is list:
        if get_args(kind) == (str,) and isinstance(value, str | os.PathLike):
            value = [value]
        if not isinstance(value, list | tuple):
            return None
        if get_args(kind) == (str,):  # such as the types [1, 2]
            value = [str(item) if type(item) is int else item for item in value]
        items = [_converted(item, get_args(kind)[0]) for item in value]
        return None if None in items else items
    if get_origin(kind) is Literal or kind is bool:
        choices = get_args(kind) or (False, True)
        return choices[choices.index(value)] if isinstance(value, str | int) and value in choices else None
    if kind is str:
        return os.fspath(value) if isinstance(value, str | os.PathLike) else None
    if isinstance(value, bool) or not isinstance(value, Real) or (kind is int and value % 1 != 0):
        return None
    return kind(value)


def _in_words(kind: Any) -> str:
    if get_origin(kind) in (Union, UnionType):
        return " or ".join(map(_in_words, get_args(kind)))
    if get_origin(kind) is Literal:
        return f"one of {', '.join(map(repr, get_args(kind)))}"
    if get_origin(kind) is list:
        return f"a list, each item {_in_words(get_args(kind)[0])}"
    return _KINDS_IN_WORDS[kind]
