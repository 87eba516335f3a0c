"""Runs a sweep's jobs through Hydra's launcher. One job's failure never stops the rest."""

import io
import logging
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, redirect_stderr
from dataclasses import dataclass
from functools import partial
from typing import Any

from filelock import Timeout
from hydra._internal.callbacks import Callbacks
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf, open_dict

from dendritic.cli.compose import JobSpec, Request, refuse_idle_keys
from dendritic.cli.console import show_log_of
from dendritic.cli.overrides import quoted, readable
from dendritic.cli.progress import JobProgress
from dendritic.cli.task import TaskFunction, Work, as_message
from dendritic.data import forget_datasets
from dendritic.errors import ONCE, DendriticError, Outdated
from dendritic.job.finding import Job
from dendritic.job.start import read_data
from dendritic.report.records import Record

log = logging.getLogger(__name__)


@dataclass
class Outcome:
    spec: JobSpec
    status: str = "pending"  # then done, skipped, outdated or failed
    job: Job | None = None
    error: str = ""
    was_announced: bool = False

    def look(self, may_train: bool, if_done: str) -> None:
        """Find the run and see where it stands."""
        try:
            self.job = Job.find(self.spec.config, may_train)
            self.status = if_done if self.job.is_done() else "pending"
        except Exception as error:
            self.fail(error)

    def fail(self, error: Exception) -> None:
        self.status = "outdated" if isinstance(error, Outdated) else "failed"
        self.error = str(as_message(error, self.spec.label))


def survey(request: Request, specs: list[JobSpec], may_train: bool) -> list[Outcome]:
    """Reads the data and finds every run. What is finished takes no place in a queue."""
    forget_datasets()
    if len({spec.config.data.model_dump_json() for spec in specs}) == 1:
        read_data(specs[0].config)  # a fault in the one data set is said once, not by every job
    outcomes = [Outcome(spec) for spec in specs]
    for outcome in outcomes:
        outcome.look(may_train, "skipped")
    if all(outcome.job for outcome in outcomes):
        refuse_idle_keys(request.typed_keys, [o.job.idle_keys() for o in outcomes if o.job])
    return outcomes


def run_sweep(
    request: Request, specs: list[JobSpec], may_train: bool, command: str, redo: bool = False
) -> list[Outcome]:
    composed = specs[0].composed
    launchers = {OmegaConf.to_yaml(spec.composed.hydra.launcher) for spec in specs}
    if len(launchers) > 1:
        raise DendriticError("these presets choose different launchers. Run them one at a time")
    outcomes = survey(request, specs, may_train)
    if redo:
        _set_aside(outcomes)
        outcomes = survey(request, specs, may_train)
    launcher_name = composed.hydra.launcher._target_.rpartition(".")[2]
    task = TaskFunction(command, may_train, ends_with_parent=launcher_name == "JoblibLauncher")
    show_log_of(callback._target_ for callback in composed.hydra.callbacks.values())

    is_local = launcher_name == "BasicLauncher"
    if is_local and len(specs) == 1 and not request.multirun:
        _one_by_one(outcomes, task, partial(_run_alone, request, task))
        return outcomes
    master, callbacks = composed.copy(), Callbacks(composed)
    with open_dict(master):
        master.hydra.overrides.hydra.append("hydra.mode=MULTIRUN")
        master.hydra.mode = RunMode.MULTIRUN
    callbacks.on_multirun_start(config=master, config_name=request.config_name)
    context = HydraContext(request.hydra.config_loader, callbacks)
    if is_local:
        launcher = _launcher(master, context, task)
        _one_by_one(outcomes, task, partial(_launch_here, launcher, master))
    else:
        _all_at_once(outcomes, task, partial(_launcher, master, context, task))
    callbacks.on_multirun_end(config=master, config_name=request.config_name)
    return outcomes


def _set_aside(outcomes: list[Outcome]) -> None:
    for run in (outcome.job.run for outcome in outcomes if outcome.job):
        if run.manifest_file.exists():
            try:
                log.info("Moved the earlier run to %s", run.set_aside())
            except Timeout:
                raise DendriticError(f"another process is working on {run.folder}") from None


def _launcher(master: DictConfig, context: HydraContext, task: TaskFunction) -> Any:
    if master.hydra.launcher.get("n_jobs") == -1:  # joblib's default is a job for every core
        import torch

        master.hydra.launcher.n_jobs = torch.cuda.device_count() or 2
    return Plugins.instance().instantiate_launcher(context, task, master)


def _run_alone(request: Request, task: TaskFunction, spec: JobSpec, _: int, folder: str) -> None:
    given = [*request.hydra_overrides, *spec.overrides, f"hydra.run.dir={folder}"]

    def run(composed: DictConfig) -> float | None:
        try:
            return task(composed)
        except Exception:
            after_a_failure.enter_context(_without_hydras_listing())
            raise

    with ExitStack() as after_a_failure:
        request.hydra.run(request.config_name, run, given)


def _without_hydras_listing() -> AbstractContextManager[object]:
    """It would list a failed job's overrides before our own message."""
    return redirect_stderr(io.StringIO())


def _launch_here(
    launcher: Any, master: DictConfig, spec: JobSpec, number: int, folder: str
) -> None:
    master.hydra.sweep.dir = spec.config.runs_dir  # which it makes first
    (result,) = launcher.launch([[*spec.overrides, f"hydra.sweep.dir={folder}"]], number)
    _raise_failure(result)


def _raise_failure(result: JobReturn) -> None:
    with _without_hydras_listing():
        result.return_value  # noqa: B018


def _work(spec: JobSpec, progress: JobProgress) -> Work:
    return Work(spec.config.model_dump(), list(map(readable, spec.overrides)), progress)


def _one_by_one(outcomes: list[Outcome], task: TaskFunction, launch: Callable[..., None]) -> None:
    """Runs that another process holds are left to the end, so two processes share a sweep."""
    durations: list[float] = []
    for wait in (False, True):
        pending = [pair for pair in enumerate(outcomes) if pair[1].status == "pending"]
        for place, (number, outcome) in enumerate(pending, 1):
            label = f"[{number + 1}/{len(outcomes)}] {outcome.spec.label}"
            outcome.look(task.may_train, "skipped")  # an earlier job may have shared its run
            if outcome.status != "pending" or outcome.job is None:
                continue
            if wait:
                log.info("%s: waiting for the process that has this run", label)
            progress = JobProgress(label, len(pending) - place, durations)
            task.works[number], start = _work(outcome.spec, progress), time.perf_counter()
            try:
                with outcome.job.run.lock(wait):
                    launch(outcome.spec, number, quoted(str(outcome.job.run.folder)))
            except Timeout:
                continue
            except Exception as error:
                outcome.fail(error)
            else:
                outcome.status = "done"
                durations.append(time.perf_counter() - start)
            if len(outcomes) > 1:
                seconds, words = time.perf_counter() - start, summary(outcome).partition("\n")[0]
                log.info("%s: %s in %.0f s. %s", label, outcome.status, seconds, words)
                outcome.was_announced = True


def _all_at_once(outcomes: list[Outcome], task: TaskFunction, launcher: Callable[[], Any]) -> None:
    distinct: dict[str, Outcome] = {}
    for outcome in outcomes:
        if outcome.status == "pending" and (job := outcome.job):
            log.info("%s", job.what_was_read(), extra=ONCE)
            distinct.setdefault(str([job.run.folder, *(c.key for c in job.conditions)]), outcome)
    launched = list(distinct.values())
    task.works = {n: _work(o.spec, JobProgress(o.spec.label)) for n, o in enumerate(launched)}
    try:
        results = launcher().launch([o.spec.overrides for o in launched], 0) if launched else []
    except Exception as error:  # a worker was killed, or the scheduler refused the jobs
        message = f"the launcher stopped: {error}\nRepeat the command to carry on"
        raise DendriticError(message) from error
    for outcome, result in zip(launched, results, strict=True):
        try:
            _raise_failure(result)
        except Exception as error:
            outcome.fail(error)
        else:
            outcome.look(task.may_train, "done")
    for outcome in outcomes:
        if outcome.status == "pending":
            outcome.look(task.may_train, "skipped")
        if outcome.status == "pending":
            outcome.fail(DendriticError("the job that shares its run did not finish"))


def summary(outcome: Outcome) -> str:
    if outcome.error or outcome.job is None:
        return outcome.error
    scores = outcome.job.scores()
    clean = [score for score in scores if score.condition.is_clean]
    noisy = [s.main_metric for s in scores if s.suite and s.condition.noise in s.suite.summary]
    noisy = noisy or [score.main_metric for score in scores if score.suite]
    words = [f"clean {score.main_metric:.4f}" for score in clean]
    words += [f"noisy {sum(noisy) / len(noisy):.4f}"] if noisy else []
    words += [flag for score in clean for flag in score.flags]
    words += [
        f"{flag} under {score.condition.noise}"
        for score in scores
        for flag in score.flags
        if not any(flag in own.flags for own in clean) and len(outcome.job.dataset.classes) == 2
    ][:1]
    words += [concern.text for score in scores[:1] for concern in score.concerns]
    if nonfinite := sum(score.nonfinite for score in scores):
        words.append(f"{nonfinite} non-finite outputs")
    return ", ".join(words + outcome.job.losses())


def _show_choices(outcomes: list[Outcome]) -> None:
    jobs = (o.job for o in outcomes if o.job and not o.error and "val" in o.job.dataset.splits)
    runs = {job.run.folder: job.run for job in jobs}.values()
    if len(runs) > 1:
        from dendritic.report.selection import choices

        for choice in choices([Record(r, r.manifest(), r.history(), r.scores()) for r in runs]):
            print(f"{choice.subject}: {choice}")


def show_outcomes(outcomes: list[Outcome], quiet: bool = False) -> int:
    """One summary for the whole sweep. Returns the exit code."""
    from tabulate import tabulate

    rows = [
        (
            o.spec.label,
            o.status,
            "" if o.error else summary(o),
            o.job.run.folder.name if o.job else "",
        )
        for o in outcomes
        if not (quiet and o.was_announced)
    ]
    if rows:
        print(tabulate(rows, ("job", "status", "score", "run folder"), disable_numparse=True))
    _show_choices(outcomes)
    failures: dict[str, list[str]] = {}
    for outcome in outcomes:
        if outcome.error:
            failures.setdefault(outcome.error, []).append(outcome.spec.label)
    for message, labels in failures.items():
        others = f" and {len(labels) - 1} more" if labels[1:] else ""
        log.error("\nerror in %s%s: %s", labels[0], others, message)
    return int(bool(failures))
