"""The values in a YAML file, which know their file and line, so that each refusal names its entry."""

import difflib
import math
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple, NoReturn

import numpy as np
import yaml

from gns_kan.runtime.errors import InputError

MOST_BYTES = 2**20


class Entry(NamedTuple):
    node: yaml.Node
    file: Path
    keys: tuple[str, ...] = ()

    @classmethod
    def read(cls, file: Path) -> "Entry":
        if not file.is_file():
            raise InputError(f"{file}: no such file")
        if file.stat().st_size > MOST_BYTES:
            raise InputError(f"{file}: is over 1 MB; put long lists of points in files of their own")
        try:
            root = yaml.compose(file.read_bytes(), yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            raise InputError(f"{file}: not valid YAML: {' '.join(str(error).split())[:300]}") from None
        if root is None:
            raise InputError(f"{file}: is empty")
        return cls(root, file)

    @property
    def place(self) -> str:
        line = f"{self.file}, line {self.node.start_mark.line + 1}"
        return f"{line}: {'.'.join(self.keys)}" if self.keys else line

    @property
    def is_text(self) -> bool:
        return isinstance(self.node, yaml.ScalarNode)

    @property
    def is_list(self) -> bool:
        return isinstance(self.node, yaml.SequenceNode)

    def refuse(self, cause: str) -> NoReturn:
        raise InputError(f"{self.place}: {cause}")

    def fields(self, known: Collection[str] | None = None, needed: Collection[str] = ()) -> dict[str, "Entry"]:
        """Its `name: value` pairs. An empty value has none."""
        if not isinstance(self.node, yaml.MappingNode) and self.node.value not in ("", [], "null", "~"):
            self.refuse("expected pairs of `name: value`")
        found: dict[str, Entry] = {}
        for key, value in self.node.value if isinstance(self.node, yaml.MappingNode) else []:
            name = self._replace(node=key).text()
            if name in found:
                self._replace(node=key).refuse(f"{name} is given twice")
            if known is not None and name not in known:
                close = "".join(f"; is it {match}?" for match in difflib.get_close_matches(name, known, 1))
                self._replace(node=key).refuse(f"{name!r} is not one of {', '.join(known)}{close}")
            found[name] = Entry(value, self.file, (*self.keys, name))
        for name in needed:
            if name not in found:
                self.refuse(f"{name} is missing")
        return found

    def text(self) -> str:
        if not self.is_text:
            self.refuse("expected one value")
        return str(self.node.value).strip()

    def number(self, lowest: float = -math.inf, highest: float = math.inf) -> float:
        text = self.text()
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            self.refuse(f"expected a number, got {text!r}")
        if not lowest <= value <= highest:
            allowed = f"{lowest:g} or more" if highest == math.inf else f"{lowest:g} to {highest:g}"
            self.refuse(f"expected {allowed}, got {text}")
        return value

    def items(self, count: int | None, what: str) -> list["Entry"]:
        if not self.is_list or count not in (None, len(self.node.value)):
            self.refuse(f"expected {what}")
        return [self._replace(node=node) for node in self.node.value]

    def vector(self, count: int) -> np.ndarray:
        return np.array([item.number() for item in self.items(count, f"{count} numbers in brackets, with commas")])

    def points(self, dim: int, least: int) -> np.ndarray:
        rows = self.items(None, f"a list of points of {dim} numbers each")
        if len(rows) < least:
            self.refuse(f"expected {least} points or more")
        return np.array([row.vector(dim) for row in rows])

    def ranges(self, default: np.ndarray) -> np.ndarray:
        """[dim, 2], from `{x: [lowest, highest], ...}`, where an axis that is left out has its default."""
        axes = "xyz"[: len(default)]
        result = default.copy()
        if self.is_list:
            self.refuse("expected a range for each axis, as in {x: [0, 1], y: [0, 2]}")
        for axis, entry in self.fields(list(axes)).items():
            lowest, highest = entry.vector(2)
            if not lowest < highest:
                entry.refuse("expected [lowest, highest]")
            result[axes.index(axis)] = lowest, highest
        return result
