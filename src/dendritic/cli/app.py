"""What `train.py` and `eval.py` do with their arguments."""

import argparse
import shlex
from collections.abc import Callable, Sequence

import yaml
from omegaconf import OmegaConf

from dendritic.cli import search
from dendritic.cli.compose import JobSpec, Request, expand
from dendritic.cli.session import hydra_session
from dendritic.errors import DendriticError

# Given the request, its jobs and the command as typed, returns the exit code.
Action = Callable[[Request, list[JobSpec], str], int]


def run_app(
    parser: argparse.ArgumentParser, argv: Sequence[str], may_train: bool, action: Action
) -> int:
    arguments = parser.parse_intermixed_args(argv)
    if arguments.help:
        parser.print_help()
        return 0
    _refuse_flags_that_cannot_apply(arguments)
    name, command = arguments.config_name or "config", shlex.join([parser.prog, *argv])
    with hydra_session(arguments.config_dir) as hydra:
        if arguments.hydra_help:
            hydra.hydra_help(name, parser, arguments)
            return 0
        if arguments.shell_completion:
            hydra.shell_completion(name, arguments.overrides)
            return 0
        request = Request(hydra, arguments.overrides, arguments.multirun, name)
        chosen, preset = next(request.presets())
        if arguments.info or arguments.cfg in ("hydra", "all"):
            _show_hydras_view(request, chosen, arguments)
            return 0
        if search.has_own_sweeper(preset):
            if arguments.cfg or getattr(arguments, "plan", False):
                raise DendriticError("a sweeper chooses its jobs as it goes. Try --cfg all")
            search.run_search(request, preset, may_train, command)
            return 0
        specs = expand(request)
        if arguments.cfg:
            return _print_settings(specs, arguments.package)
        return action(request, specs, command)


def _refuse_flags_that_cannot_apply(arguments: argparse.Namespace) -> None:
    if arguments.config_path:
        raise DendriticError("--config-path would replace our configs. Add yours with --config-dir")
    if arguments.experimental_rerun:
        raise DendriticError("to run a job again, repeat its command")
    if (arguments.resolve or arguments.package) and not arguments.cfg:
        raise DendriticError("--resolve and --package need --cfg")


def _show_hydras_view(request: Request, chosen: list[str], arguments: argparse.Namespace) -> None:
    """Of the first job."""
    row = request.row_overrides(request.compose(chosen))[0]
    first = request.product([*row, *request.typed, *chosen, *row[:1]])[0]
    given = [*request.hydra_overrides, *first]
    if arguments.info:
        request.hydra.show_info(arguments.info, request.config_name, given)
    else:
        view = (arguments.cfg, arguments.package, arguments.resolve)
        request.hydra.show_cfg(request.config_name, given, *view)


def _print_settings(specs: list[JobSpec], package: str | None) -> int:
    """Always resolved, and with the defaults of each job's layer and suite."""
    jobs = [spec.config.model_dump() for spec in specs]
    if package not in (None, "_global_"):
        nodes = [OmegaConf.select(OmegaConf.create(job), package) for job in jobs]
        if not all(map(OmegaConf.is_config, nodes)):
            raise DendriticError(f"--package {package} is not a section of the config")
        jobs = [OmegaConf.to_container(node) for node in nodes]  # type: ignore[misc]
    print(yaml.safe_dump_all(jobs, sort_keys=False, allow_unicode=True), end="")
    return 0
