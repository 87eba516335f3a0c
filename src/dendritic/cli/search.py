"""A sweeper plugin, such as Optuna's, which chooses each job from the scores of earlier ones."""

import logging
import math
import re
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf

from dendritic.cli.compose import Request, job_spec, refuse_idle_keys, spec_of
from dendritic.cli.console import show_log_of
from dendritic.cli.options import GROUPS
from dendritic.cli.overrides import key_of, readable
from dendritic.cli.progress import JobProgress
from dendritic.cli.settle import all_keys, unknown_key
from dendritic.cli.task import TaskFunction, Work
from dendritic.errors import DendriticError, Diverged
from dendritic.job.finding import Job

log = logging.getLogger(__name__)


class _Trial(TaskFunction):
    def __call__(self, composed: DictConfig) -> float | None:
        hydra = HydraConfig.get()
        overrides = list(hydra.overrides.task)
        spec = spec_of(composed, hydra, overrides)
        label, words = f"trial {hydra.job.num + 1}", list(map(readable, overrides))
        try:
            score = self.run(Work(spec.config.model_dump(), words, JobProgress(label)))
        except Diverged as error:
            log.warning("%s: %s", label, error)
            return math.nan
        log.info("%s: validation score %.4f with %s", label, score, " ".join(words))
        return score


def has_own_sweeper(preset: DictConfig) -> bool:
    return not preset.hydra.sweeper._target_.endswith(".BasicSweeper")


def _asks_to_minimise(request: Request, preset: DictConfig) -> bool:
    """That is the plugin's default too, so only what the user wrote can tell."""
    written = list(request.hydra_overrides)
    if chosen := preset.hydra.runtime.choices.get("experiment"):
        loader: Any = request.hydra.config_loader
        written.append(
            OmegaConf.to_yaml(loader.repository.load_config(f"experiment/{chosen}").config)
        )
    return any(re.search(r"(?i)direction(=|: )min", text) for text in written)


def run_search(request: Request, preset: DictConfig, may_train: bool, command: str) -> None:
    """Every trial is scored on validation data, so that the test split chooses nothing."""
    row, *other_rows = request.row_overrides(preset)
    if other_rows:
        raise DendriticError("a sweeper searches one row at a time. Choose it with row=")
    given = list({key_of(o): o for o in ["eval.split=val", *row, *request.typed]}.values())
    parsed = OverridesParser.create().parse_overrides(given)
    searched = {o.key_or_group for o in parsed if o.is_sweep_override()}
    searched |= set(map(key_of, preset.hydra.sweeper.get("params") or ()))
    fixed = [override for override in given if key_of(override) not in searched]

    spec = job_spec(request, fixed)
    if spec.config.eval.split != "val" or "eval.split" in searched:
        raise DendriticError("a sweeper chooses by the validation score. Leave eval.split out")
    for key in sorted(searched - {*GROUPS, *all_keys()}):
        if not key.startswith(("conv.", "noise.", "model.args.")):
            raise unknown_key(key)
    if not searched & {"model", "conv", "noise", "data"}:
        refuse_idle_keys(request.typed_keys | searched, [spec.idle])
        Job.find(spec.config, may_train)  # a fault in the data is said before any trial

    settings = list(request.hydra_overrides)
    if "direction" in preset.hydra.sweeper:
        if _asks_to_minimise(request, preset):
            raise DendriticError("a job returns its validation score, which is to be maximised")
        settings.append("hydra.sweeper.direction=maximize")
    targets = [preset.hydra.sweeper, *preset.hydra.callbacks.values()]
    show_log_of(target._target_ for target in targets)
    is_joblib = "joblib" in OmegaConf.to_yaml(preset.hydra.launcher)
    trial = _Trial(command, may_train, ends_with_parent=is_joblib)
    request.hydra.multirun(request.config_name, trial, [*settings, *given, "hydra.mode=MULTIRUN"])
