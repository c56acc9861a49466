"""Flags, `--config` files and `--help`, from settings dataclasses."""

import os
import re
from collections.abc import Sequence
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Any, NoReturn, get_args

import jsonargparse
import yaml

from gns_kan.runtime.errors import InputError


class _Parser(jsonargparse.ArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        raise InputError(f"{' '.join(message.split())} (see {self.prog} --help)")


class _Help(jsonargparse.DefaultHelpFormatter):
    def add_usage(self, usage: Any, actions: Any, *rest: Any, **options: Any) -> None:
        super().add_usage(usage, [action for action in actions if not action.option_strings], *rest, **options)

    def _get_help_string(self, action: Any) -> str:
        shown = action.default not in (None, "==SUPPRESS==")
        return f"{action.help or ''} [%(default)s]" if shown else action.help or ""


def parse_flags(program: str, description: str | None, groups: Sequence[type], argv: Sequence[str]) -> dict[str, Any]:
    """The values that were given, by flag or else in a `--config` file.

    A name in two groups is one flag. A field without a default is a positional choice.
    """
    jsonargparse.set_parsing_settings(docstring_parse_attribute_docstrings=True)
    parser = _Parser(prog=program, description=description, allow_abbrev=False, formatter_class=_Help)
    parser.add_argument("--config", help="A YAML file of these settings. Flags override it.")
    types: dict[str, Any] = {}
    positional = []
    for group in groups:
        for field in fields(group):
            if field.default is MISSING:
                parser.add_argument(field.name, choices=get_args(field.type), nargs="?")
                positional.append(field.name)
        parser.add_class_arguments(group, skip={*types, *positional})
        types = {field.name: field.type for field in fields(group)} | types

    def parse(words: Sequence[str]) -> dict[str, Any]:
        values = parser.parse_args(_as_parser_wants(words, types), defaults=False).as_dict()
        return {name: value for name, value in values.items() if value is not None}

    given = parse(argv)
    if config := given.pop("config", None):
        try:
            given = parse(_config_as_flags(Path(config).expanduser())) | given
        except (InputError, yaml.YAMLError) as error:
            raise InputError(f"{config}: {' '.join(str(error).split())}") from None
    for name in set(positional) - set(given):
        parser.error(f"name the {name}: {', '.join(get_args(types[name]))}")
    return given


def _as_parser_wants(words: Sequence[str], types: dict[str, Any]) -> list[str]:
    """Underscores in names, `2e6` as a whole number where one is due, and `~` as the home folder."""
    result, name = [], ""
    for word in words:
        flag, value = "", word
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            name = name.replace("-", "_")
            flag = f"--{name}{equals}"
        if types.get(name) in (int, int | None) and re.fullmatch(r"\d+(\.\d*)?[eE]\+?\d\d?", value):
            value = f"{float(value):f}".removesuffix(".000000")
        result.append(flag + (os.path.expanduser(value) if name.endswith(("_path", "_file")) else value))  # noqa: PTH111
    return result


def _config_as_flags(path: Path) -> list[str]:
    """Values stay text, so that each means what it would after its flag. An empty one is left out."""
    root = yaml.compose(path.read_bytes(), yaml.BaseLoader)
    if root is not None and not isinstance(root, yaml.MappingNode):
        raise InputError("expected lines such as `batch_size: 2`")
    flags: dict[str, str] = {}
    for key, node in root.value if root else []:
        name, place = str(key.value).replace("-", "_"), f"line {key.start_mark.line + 1}"
        items = node.value if isinstance(node, yaml.SequenceNode) else [node]
        if name in flags or name == "config":
            raise InputError(f"{place}: {name} is given twice")
        if not all(isinstance(item, yaml.ScalarNode) for item in items):
            raise InputError(f"{place}: {name} holds further settings; write each at the top level")
        flags[name] = f"[{','.join(item.value for item in items)}]" if items is node.value else node.value
    return [f"--{name}={value}" for name, value in flags.items() if value not in ("", "~", "null")]
