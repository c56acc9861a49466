"""Flags, `--config` files and `--help`, from settings dataclasses.

jsonargparse makes the flags and their help, and converts and checks the values. It wants each flag as
`--a_b=VALUE`, with the value in YAML. This module adds the other ways in which people type them: `--a-b`, a switch
with no value or with 0 or 1, `2e6` for a whole number, a list as several words, and `~` in a path.
"""

import argparse
import json
import os
import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import MISSING, fields
from itertools import takewhile
from pathlib import Path
from typing import Any, Literal, NoReturn, get_args, get_origin

import docstring_parser
import jsonargparse
import yaml

from gns_kan.runtime.config_file import read_config
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.yaml_limits import refuse_oversized_flag

SWITCH_VALUES = "true", "false", "yes", "no", "0", "1"
PATH_ENDINGS = "_path", "_file", "_from"
"""A flag whose name ends in one of these takes a path."""
ADDITIVE = "skip", "columns", "types", "kinematic_types", "parameters"
"""Each mention of one of these lists adds to it, so that a message's advice can be put at the end of a command."""


class _Parser(jsonargparse.ArgumentParser):
    """Raises an error of one line, where argparse would print the usage and exit."""

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        raise InputError(f"{' '.join(message.split())} (see {self.prog} --help)")


class _Help(jsonargparse.DefaultHelpFormatter):
    """Leaves the flags out of the usage line, and follows each flag's text with its default alone."""

    def add_usage(self, usage: Any, actions: Any, *rest: Any, **options: Any) -> None:
        super().add_usage(usage, [action for action in actions if not action.option_strings], *rest, **options)

    def _get_help_string(self, action: argparse.Action) -> str:
        text = action.help or ""
        return text if action.default in (None, argparse.SUPPRESS) else f"{text} [%(default)s]"


def parse_flags(program: str, description: str | None, groups: Sequence[type], argv: Sequence[str]) -> dict[str, Any]:
    """The values that were given, by flag or else in a `--config` file.

    `groups` are dataclasses. A name in two of them is one flag. A field without a default is positional.
    """
    parser = _make_parser(program, description, groups)
    types = {field.name: field.type for group in reversed(groups) for field in fields(group)}
    positionals = [name for group in groups for name in _positionals(group)]
    flags = {name: kind for name, kind in types.items() if name not in positionals} | {"config": str}
    given = _parse(parser, _join_values(argv, flags), flags)
    if config := given.pop("config", None):
        try:
            settings = read_config(Path(config).expanduser())
            words = [_as_flag(name, flags.get(name), value) for name, value in settings.items()]
            given = _merged(_parse(parser, words, flags), given)
        except (InputError, yaml.YAMLError) as error:
            raise InputError(f"{config}: {' '.join(str(error).split())}") from None
    for name in positionals:
        if name not in given:
            choices = _choices(types[name])
            parser.error(f"name the {name}: {', '.join(choices)}" if choices else f"name the {name}")
    return given


def _make_parser(program: str, description: str | None, groups: Sequence[type]) -> _Parser:
    jsonargparse.set_parsing_settings(docstring_parse_attribute_docstrings=True)
    parser = _Parser(prog=program, description=description, allow_abbrev=False, formatter_class=_Help)
    parser.add_argument("--config", help="A YAML file of these settings. Flags override it.")
    added: set[str] = set()
    for group in groups:
        for name, kind in _positionals(group).items():  # jsonargparse would make a keyword-only field a flag
            texts = {field.arg_name: field.description for field in docstring_parser.parse_from_object(group).params}
            choices: dict[str, Any] = {"choices": _choices(kind)} if _choices(kind) else {}
            parser.add_argument(name, nargs="*" if _list_item(kind) else "?", help=texts.get(name), **choices)
        parser.add_class_arguments(group, skip={*added, *_positionals(group)})
        added |= {field.name for field in fields(group)}
    return parser


def _parse(parser: _Parser, words: list[str], flags: Container[str]) -> dict[str, Any]:
    for word in words:
        refuse_oversized_flag(word)
        named = re.match(r"--([\w-]+)=", word)
        if named and named[1] not in flags:  # argparse would take it for a positional if it has a space in it
            parser.error(f"unrecognized arguments: {word}")
    values = parser.parse_args(words, defaults=False).as_dict()
    for name in set(ADDITIVE) & set(values):
        mentions = [parser.parse_args([word], defaults=False)[name] for word in words if word.startswith(f"--{name}=")]
        values[name] = [item for mention in mentions for item in mention or []]
    return {name: value for name, value in values.items() if value not in (None, [])}


def _merged(earlier: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    added = {name: earlier[name] + later[name] for name in ADDITIVE if name in earlier and name in later}
    return earlier | later | added


def _join_values(argv: Sequence[str], types: Mapping[str, Any]) -> list[str]:
    """Make one word of each known flag and its values. Other words stay as they are."""
    remaining = list(argv)
    joined = []
    while remaining:
        word = remaining.pop(0)
        flag, equals, attached = word.partition("=")
        name = flag.removeprefix("--").replace("-", "_")
        if not flag.startswith("--") or name not in types:
            joined.append(word)
            continue
        if equals:
            remaining.insert(0, attached)
        count = _count_values(types[name], remaining, first_is_attached=bool(equals))
        if count == 0:
            joined.append(f"--{name}=true" if types[name] is bool else f"--{name}")
        else:
            joined.append(_as_flag(name, types[name], remaining[0] if count == 1 else remaining[:count]))
        del remaining[:count]
    return joined


def _count_values(kind: Any, words: Sequence[str], first_is_attached: bool) -> int:
    """How many of the `words` after a flag are its values. One that is attached by `=` always is."""
    if not first_is_attached and (not words or _is_flag(words[0])):
        return 0
    if kind is bool and not first_is_attached and words[0].lower() not in SWITCH_VALUES:
        return 0  # the word is a positional argument
    if _list_item(kind) and not words[0].startswith("["):
        return 1 + len(list(takewhile(lambda word: not _is_flag(word), words[1:])))
    return 1


def _is_flag(word: str) -> bool:
    """A single dash does not make a flag, so that -inf and -1e-3 are values."""
    return word.startswith("--") or word == "-h"


def _as_flag(name: str, kind: Any, value: str | list[str]) -> str:
    """`--name=VALUE`, as jsonargparse wants it for a field of type `kind`."""
    if isinstance(value, list):
        value = _as_yaml_list(value, _list_item(kind))
    elif _list_item(kind) and value and not value.startswith("["):
        value = _as_yaml_list([value], _list_item(kind))
    elif kind is bool:
        value = {"0": "false", "1": "true"}.get(value, value)
    elif kind in (int, int | None) and re.fullmatch(r"\d+(\.\d*)?[eE]\+?\d\d?", value):
        value = f"{float(value):f}".removesuffix(".000000")
    elif name.endswith(PATH_ENDINGS):
        value = os.path.expanduser(value)  # noqa: PTH111 (Path would also rewrite the rest of the text)
    return f"--{name}={value}"


def _as_yaml_list(items: list[str], item_kind: Any) -> str:
    """Text is quoted, so that it stays whole. Numbers may have commas between them."""
    if item_kind is str:
        return json.dumps(items, ensure_ascii=False)
    return f"[{','.join(item.strip(',') for item in items)}]"


def _positionals(group: type) -> dict[str, Any]:
    """The type of each field that has no default."""
    required = [field for field in fields(group) if field.default is MISSING and field.default_factory is MISSING]
    return {field.name: field.type for field in required}


def _choices(kind: Any) -> tuple[str, ...]:
    return get_args(kind) if get_origin(kind) is Literal else ()


def _list_item(kind: Any) -> Any:
    """`T` for `list[T]` or `list[T] | None`, and None for any other type."""
    return next((get_args(option)[0] for option in (kind, *get_args(kind)) if get_origin(option) is list), None)
