"""`make dashboard`, `make upload` and `dendritic-wandb`."""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path

from dendritic.cli.console import command
from dendritic.config import WandbConfig
from dendritic.errors import DendriticError


@command
def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        "dendritic-wandb",
        description="upload: send DIR's offline runs and its tables to W&B. "
        "dashboard: build the workspace. Both need `wandb login`.",
    )
    parser.add_argument("action", choices=["upload", "dashboard"])
    parser.add_argument("folder", metavar="DIR", nargs="?", default="runs", help="default: runs")
    parser.add_argument(
        "--project",
        default=os.environ.get("WANDB_PROJECT") or "dendritic",
        help="default: %(default)s",
    )
    parser.add_argument("--entity", help="default: your W&B account's")
    arguments = parser.parse_intermixed_args(argv)
    import wandb

    from dendritic.tracking import dashboard

    try:
        account = wandb.Api()
        entity = arguments.entity or account.default_entity
        if arguments.action == "upload":
            settings = WandbConfig(mode="online", project=arguments.project, entity=entity)
            dashboard.upload(Path(arguments.folder).expanduser(), settings)
        else:
            print(dashboard.make_workspace(str(entity), arguments.project).save().url)
    except wandb.Error as error:
        raise DendriticError(f"W&B: {error}\nHave you run `wandb login`?") from error
    return 0
