"""Rows of short decimal numbers, as solvers print by default, parsed several times faster than NumPy does.

A number of up to 15 digits, times a power of ten of up to 22, is one operation on two exact floats. So the result is
the nearest float, as Python's is. Anything else is left to the caller.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import njit

_POWERS = np.array([float(10**exponent) for exponent in range(23)])
_SPACE, _NEWLINE, _PLUS, _MINUS, _POINT, _ZERO, _E, _QUOTE = b' \n+-.0e"'


def parse_plain_numbers(text: str, count: int, wanted: Sequence[bool], delimiter: str | None) -> np.ndarray | None:
    """[wanted columns, count]. None unless the text is so many rows of `len(wanted)` cells, all plain if wanted."""
    if not text.isascii() or count > len(text):
        return None
    places = np.where(wanted, np.cumsum(wanted) - 1, -1)
    values = np.empty((sum(wanted), count))
    characters = np.frombuffer(text.encode() + b"\n", np.uint8)
    return values if _parse(characters, places, ord(delimiter or " "), values) else None


@njit(cache=True, nogil=True)
def _parse(text: Any, places: Any, delimiter: int, values: Any) -> bool:
    """`text` ends in a line break. `places` has each column's row in `values`, or -1."""
    at = np.uint64(0)
    one = np.uint64(1)
    for row in range(values.shape[1]):
        if at >= len(text):
            return False
        for column, place in enumerate(places):
            if column and delimiter != _SPACE:
                if text[at] != delimiter:
                    return False
                at += one
            while text[at] == _SPACE:
                at += one
            start = at
            if place >= 0:
                values[place, row], at = _number(text, at)
            else:
                while text[at] > _SPACE and text[at] != delimiter and text[at] != _QUOTE:
                    at += one
            if at == start or (text[at] > _SPACE and text[at] != delimiter):
                return False
        while text[at] == _SPACE or text[at] == delimiter:
            at += one
        if text[at] != _NEWLINE:
            return False
        at += one
    return bool((text[at:] <= _SPACE).all())


@njit(cache=True, nogil=True, inline="always")
def _number(text: Any, start: Any) -> tuple[float, Any]:
    """The value and where it ends, which is `start` if no plain number is there."""
    one = np.uint64(1)
    at = start + np.uint64(text[start] == _MINUS or text[start] == _PLUS)
    digits = mantissa = exponent = 0
    while _ZERO <= text[at] <= _ZERO + 9:
        mantissa = 10 * mantissa + (text[at] - _ZERO)
        digits += 1
        at += one
    if text[at] == _POINT:
        at += one
        while _ZERO <= text[at] <= _ZERO + 9:
            mantissa = 10 * mantissa + (text[at] - _ZERO)
            exponent -= 1
            at += one
        digits -= exponent
    if text[at] | 32 == _E:
        at += one
        sign = -1 if text[at] == _MINUS else 1
        at += np.uint64(text[at] == _MINUS or text[at] == _PLUS)
        first = at
        power = 0
        while _ZERO <= text[at] <= _ZERO + 9 and power < 1000:
            power = 10 * power + (text[at] - _ZERO)
            at += one
        if at == first:
            return 0.0, start
        exponent += sign * power
    if not 0 < digits <= 18 or mantissa >= 2**53 or abs(exponent) > 22:
        return 0.0, start
    value = mantissa / _POWERS[-exponent] if exponent < 0 else mantissa * _POWERS[exponent]
    return -value if text[start] == _MINUS else value, at
