"""Text files in which each frame is a line that gives its size, and then its other lines."""

from collections.abc import Iterator
from pathlib import Path


def frame_starts(path: Path, encoding: str) -> Iterator[tuple[str, str, Iterator[str]]]:
    """For each frame: its name in messages, its first line, and the lines after that, of which it takes its own."""
    with path.open(encoding=encoding) as file:
        numbered = enumerate(file, start=1)
        following = (line for _, line in numbered)
        for line_number, line in numbered:
            if not line.isspace():
                yield f"{path}, frame at line {line_number}", line, following
