"""Refusing YAML that is far too large or too deep to be settings, before anything is built from it."""

from pathlib import Path

import yaml

from gns_kan.runtime.errors import InputError

MOST_BYTES = 1_000_000
"""The limit on the text, and on its size with all aliases written out."""
MOST_LEVELS = 32


def read_bounded(path: Path) -> bytes:
    """The content of a YAML file that is within the limits."""
    with path.open("rb") as file:
        content = file.read(MOST_BYTES + 1)
    if len(content) > MOST_BYTES:
        size = max(len(content), path.stat().st_size)  # a pipe has none
        raise InputError(f"has {size:,} bytes, and the limit for settings is {MOST_BYTES:,}; is it the right file?")
    refuse_oversized(content)
    return content


def refuse_oversized_flag(word: str) -> None:
    """Check one word of a command line, `--name=VALUE` or a bare value. The parser reads each value as YAML."""
    flag = "an argument"
    value = word
    if word.startswith("--"):
        flag, _, value = word.partition("=")
    try:
        refuse_oversized(value)
    except yaml.YAMLError:
        pass  # it is plain text, then
    except InputError as error:
        raise InputError(f"the value of {flag}, {error}") from None


def refuse_oversized(text: bytes | str) -> None:
    """Count the size of `text` with each alias written out. Raises `yaml.YAMLError` if it is not YAML."""
    size = 0
    anchored: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []  # each list or mapping that has begun: its anchor, and the size before it
    for event in yaml.parse(text, yaml.BaseLoader):
        place = f"line {event.start_mark.line + 1}"
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, size))
            size += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            anchored[anchor] = size - before
        elif isinstance(event, yaml.ScalarEvent):
            anchored[event.anchor] = len(event.value) + 1
            size += anchored[event.anchor]
        elif isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in opened):
                raise InputError(f"{place}: the alias *{event.anchor} is inside its own value; write the value out")
            size += anchored.get(event.anchor, 0)
        if len(opened) > MOST_LEVELS:
            raise InputError(
                f"{place}: is nested {len(opened)} levels deep, and the limit is {MOST_LEVELS}; flatten it"
            )
        if size > MOST_BYTES:
            raise InputError(
                f"{place}: with its aliases written out it has {size:,} characters by here, "
                f"and the limit is {MOST_BYTES:,}; use fewer aliases"
            )
