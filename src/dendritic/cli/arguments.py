"""The command line that training and scoring share: Hydra's own, with our help."""

import argparse
import textwrap
from collections.abc import Sequence

from hydra._internal.utils import get_args_parser

from dendritic import __version__
from dendritic.cli.options import GROUPS, shipped

_HELP = {
    "help": "show this help",
    "version": "show the version",
    "overrides": "a group or a config key, as KEY=VALUE",
    "multirun": "a job for each combination; seeds 0,1,2 by default",
    "cfg": "print each job's settings, or Hydra's, and stop",
    "shell_completion": "install tab completion, as in: -sc install=bash",
    "config_path": argparse.SUPPRESS,
    "experimental_rerun": argparse.SUPPRESS,
    "run": argparse.SUPPRESS,
}


def make_parser(name: str, description: str, examples: Sequence[str]) -> argparse.ArgumentParser:
    parser = get_args_parser()
    parser.prog, parser.description = name, description
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.usage = f"{name} [-m] [KEY=VALUE ...]"
    parser.epilog = "\n".join(
        [
            "groups, each of which also takes your own FILE.yaml:",
            *map(_group_line, GROUPS),
            "",
            "examples:",
            *(f"  {name} {example}" for example in examples),
        ]
    )
    actions = {action.dest: action for action in parser._actions}
    for key, text in _HELP.items():
        actions[key].help = text
    actions["cfg"].nargs, actions["cfg"].const = "?", "job"
    vars(actions["version"])["version"] = f"dendritic {__version__}"
    return parser


def _group_line(group: str) -> str:
    choices = shipped(group) + (["any timm name"] if group == "model" else [])
    indents = {"initial_indent": f"  {group:12}", "subsequent_indent": " " * 14}
    return textwrap.fill(", ".join(choices), 80, **indents)  # type: ignore[arg-type]
