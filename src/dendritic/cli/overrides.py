"""From what a user types to Hydra's override grammar, in which paths would need quoting twice."""

import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path

from hydra.core.override_parser.types import Quote, QuotedString

from dendritic.cli.options import FILE, GROUPS, file_of, file_option, is_file_option
from dendritic.config import Config
from dendritic.errors import DendriticError

TEXT_KEYS = {"data.root", "runs_dir", "run", "model.weights", "model.target", "conv.target"}
TEXT_KEYS |= {f"data.{role}_column" for role in ("id", "label", "group", "split")}
TEXT_KEYS |= {"data.name", "model.name", "conv.name", "conv.kind", "noise.kind", "wandb.name"}
TEXT_KEYS |= {"noise.root"}
_FUNCTION = re.compile(r"(choice|glob|range|sort|shuffle|tag)\(.*\)")
# `${x}` may be part of a folder's name. A resolver or a config key makes it an interpolation.
_LITERAL_BRACE = re.compile(r"(\\*)\$\{(?![\w.]+[:.]|seed\}|runs_dir\})")
_COMMA_OUTSIDE_BRACES = re.compile(r",(?![^{]*\})")


def key_of(override: str) -> str:
    return override.lstrip("+~").partition("=")[0]


def is_hydras(override: str) -> bool:
    return re.match(r"hydra\b", key_of(override)) is not None


def for_hydra(arguments: Iterable[str]) -> list[str]:
    return [_rewritten(argument) for argument in arguments]


def _rewritten(argument: str) -> str:
    key, (_, equals, value) = key_of(argument), argument.partition("=")
    if not re.fullmatch(r"\w[\w./@-]*", key) or not (equals or argument.startswith("~")):
        raise DendriticError(f"{argument!r} is not KEY=VALUE. See --help")
    is_ours = key.partition(".")[0] in (*Config.model_fields, "experiment", "row")
    if argument.startswith("~") or is_hydras(argument) or (argument[0] == "+" and not is_ours):
        return argument
    if key in GROUPS:
        return f"{key}={_texts(value, key)}"
    if key in TEXT_KEYS and value != "null":
        value = _texts(value, key)
    elif re.fullmatch(r"\$\{oc\.env:[^{}]*\}", value) and not key.startswith(("wandb.", "row")):
        value = f"'${{oc.decode:{value}}}'"  # the environment holds only text
    elif key == "data.classes" and value.startswith("[") and not set(value) & set("'\""):
        value = f"[{','.join(quoted(name.strip()) for name in value[1:-1].split(','))}]"
    # `++` admits a layer's or a suite's own keys, and takes a typo on to the schema's message.
    return f"{'' if _is_in_every_config(key) else '++'}{key}={value}"


def _is_in_every_config(key: str) -> bool:
    group, _, name = key.partition(".")
    if group not in Config.model_fields or group in ("conv", "noise"):
        return key == "row"
    return not name or name in getattr(Config.model_fields[group].annotation, "model_fields", ())


def _texts(value: str, key: str) -> str:
    """One text or several, each quoted."""
    in_quotes = re.fullmatch(r"'[^']*'|\"[^\"]*\"", value)
    if in_quotes:
        texts = [value[1:-1]]
    elif os.path.lexists(os.path.expanduser(value)) and not _FUNCTION.fullmatch(value):  # noqa: PTH111
        texts = [value]
    elif function := _FUNCTION.fullmatch(value):
        inside = value[len(function[1]) + 1 : -1]
        return _texts(inside, key) if function[1] == "choice" and "'" not in inside else value
    else:
        texts = [text.strip() for text in _COMMA_OUTSIDE_BRACES.split(value)]
    if key == "model.weights":
        texts = [path for text in texts for path in _matching(text)]
    if key in GROUPS:
        return ",".join(_option(key, text) for text in texts)
    return ",".join(quoted(os.path.expanduser(text)) for text in texts)  # noqa: PTH111


def _matching(text: str) -> list[str]:
    pattern = os.path.expanduser(text)  # noqa: PTH111
    if "*" not in pattern or os.path.lexists(pattern):
        return [text]
    if not (found := glob.glob(glob.escape(pattern).replace("[*]", "*"))):  # noqa: PTH207
        raise DendriticError(f"no file matches model.weights={text}")
    return sorted(found)


def _option(group: str, text: str) -> str:
    if not is_file_option(text):
        return text if re.fullmatch(r"[\w./*-]+", text, re.ASCII) else quoted(text)
    if not (path := Path(text).expanduser()).is_file():
        raise DendriticError(f"{group}={text} does not exist")
    return file_option(path)


def quoted(text: str) -> str:
    return QuotedString(_LITERAL_BRACE.sub(r"\1\1\\${", text), Quote.single).with_quotes()


def readable(override: str) -> str:
    """One job's override as a user would type it."""
    key, value = key_of(override), override.partition("=")[2]
    if key in GROUPS and value.startswith(FILE):
        return f"{key}={file_of(value)}"
    if key in TEXT_KEYS and re.fullmatch(r"'[^'\\,]+'", value):
        return f"{key}={value[1:-1]}"
    return override.removeprefix("++")
