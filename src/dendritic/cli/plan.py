"""`--plan`: where each run of a sweep stands, and how long the rest will take here."""

import logging
import time
from collections import Counter
from itertools import islice

import numpy as np
from tabulate import tabulate
from tqdm import tqdm

from dendritic.cli.sweep import Outcome
from dendritic.data.dataset import Split
from dendritic.errors import ONCE, DendriticError
from dendritic.job.finding import Job
from dendritic.job.pipeline import assemble, describe_work
from dendritic.runs.identity import run_hash
from dendritic.training.hardware import claim_device
from dendritic.training.loop import epoch_steps, run_epoch
from dendritic.training.stepper import Stepper

log = logging.getLogger(__name__)
_WARM_UP, _TIMED = 2, 4
_STATES = ("done", "partial", "failed", "outdated", "to do")


def show_plan(outcomes: list[Outcome]) -> int:
    # Jobs that share a run train once, and are scored under the conditions of them all.
    runs: dict[str, list[Outcome]] = {}
    for outcome in outcomes:
        if outcome.job is None:
            raise DendriticError(outcome.error)
        log.info("%s", outcome.job.what_was_read(), extra=ONCE)
        runs.setdefault(run_hash(outcome.job.recipe), []).append(outcome)

    paces: dict[str, tuple[float, float]] = {}
    rows, total = [], 0.0
    for sharing in tqdm(runs.values(), "timing", leave=False, disable=None):
        jobs = [outcome.job for outcome in sharing if outcome.job]
        job, state = jobs[0], _state(sharing)
        epochs, seconds = job.config.train.epochs, 0.0
        done = (
            epochs
            if job.run.status == "trained"
            else min(len(job.run.history()), max(0, epochs - 1))
        )
        if any(outcome.status == "pending" for outcome in sharing):
            kind = run_hash(job.recipe | {"seed": None})
            epoch, condition = paces[kind] = paces.get(kind) or _time_a_few_steps(job)
            unscored = {condition.key for each in jobs for condition in each.unscored()}
            seconds = epoch * (epochs - done) + condition * len(unscored)
        total += seconds
        rows.append(
            (sharing[0].spec.label, state, f"{done}/{epochs}", tqdm.format_interval(seconds))
        )
    print(tabulate(rows, ("job", "status", "epochs", "time left"), disable_numparse=True))
    counts = Counter(state for _, state, _, _ in rows)
    shown = ", ".join(f"{counts[s]} {s}" for s in _STATES if counts[s] or s != "outdated")
    print(f"\n{shown}. About {tqdm.format_interval(total)} left on this machine.")
    return 0


def _state(sharing: list[Outcome]) -> str:
    first = sharing[0]
    if first.error:
        return first.status
    if all(outcome.status == "skipped" for outcome in sharing):
        return "done"
    return {"new": "to do", "failed": "failed"}.get(
        (first.job and first.job.run.status) or "", "partial"
    )


def _time_a_step(stepper: Stepper, few: Split) -> float:
    times, steps = [], run_epoch(stepper, stepper.task.feed(few), len(few), 0)
    for _, _, tally in islice(steps, _WARM_UP + _TIMED):
        tally.tolist()  # waits for the device
        times.append(time.perf_counter())
    return float(np.median(np.diff(times[_WARM_UP - 1 :])))


def _time_a_few_steps(job: Job) -> tuple[float, float]:
    """Seconds for an epoch and for scoring one condition."""
    config, train = job.config, job.dataset.splits.get("train", job.scored.split)
    few = train.subset(np.arange((_WARM_UP + _TIMED) * config.train.batch_size) % len(train))
    sample = job.scored.split.subset(
        np.arange(min(len(job.scored.split), 2 * config.train.batch_size))
    )
    with claim_device(config.device) as device:
        log.info("%s", describe_work(job, device), extra=ONCE)
        model, task, _ = assemble(job, device, trained=False)
        step = 0.0
        if config.train.epochs:
            step = _time_a_step(Stepper(model, task, job.recipe["train"]["precision"]), few)
        images = task.prepare(sample)[0]
        for _ in range(2):  # the first pass warms up
            start = time.perf_counter()
            task.predict(model.eval(), images)
        image = (time.perf_counter() - start) / len(sample)
    return step * len(epoch_steps(config, len(train), 0)), image * len(job.scored.split)
