"""`--plan`: where each run of a sweep stands, and how long the rest will take here."""

import time
from itertools import islice

import numpy as np
from tabulate import tabulate
from tqdm import tqdm

from dendritic.cli.compose import JobSpec
from dendritic.files import digest
from dendritic.job import Job
from dendritic.training.hardware import claim_device
from dendritic.training.loop import epoch_steps, run_epoch
from dendritic.training.stepper import Stepper

_WARM_UP, _TIMED = 2, 4


def show_plan(specs: list[JobSpec]) -> int:
    paces: dict[str, tuple[float, float]] = {}
    # Jobs that share a run train once, and are scored under the conditions of them all.
    runs: dict[str, tuple[str, Job]] = {}
    for spec in specs:
        job = Job.find(spec.config, spec.overrides)
        first = runs.setdefault(digest(job.recipe), (spec.label, job))[1]
        first.conditions = list({c.key: c for c in (*first.conditions, *job.conditions)}.values())
    rows, total = [], 0.0
    for label, job in tqdm(runs.values(), "timing", leave=False, disable=None):
        status, epochs = job.run.status, job.config.train.epochs
        done = epochs if status == "trained" else min(len(job.run.history()), epochs - 1)
        seconds = 0.0
        if status != "diverged" and not job.is_done():
            kind = digest(job.recipe | {"seed": None})
            epoch, condition = paces[kind] = paces.get(kind) or _time_a_few_steps(job)
            seconds = epoch * (epochs - done) + condition * len(job.unscored())
        total += seconds
        state = {"new": "to do", "diverged": "failed", "failed": "failed"}.get(status, "partial")
        state = "done" if status == "trained" and not seconds else state
        rows.append((label, state, f"{done}/{epochs}", tqdm.format_interval(seconds)))
    print(tabulate(rows, ("job", "status", "epochs", "time left"), disable_numparse=True))
    counts = [f"{sum(r[1] == s for r in rows)} {s}" for s in ("done", "partial", "failed", "to do")]
    print(f"\n{', '.join(counts)}. About {tqdm.format_interval(total)} left on this machine.")
    return 0


def _time_a_few_steps(job: Job) -> tuple[float, float]:
    """Seconds for an epoch and for scoring one condition."""
    config, train = job.config, job.dataset.splits["train"]
    few = train.subset(np.arange((_WARM_UP + _TIMED) * config.train.batch_size) % len(train))
    sample = job.scored.subset(np.arange(min(len(job.scored), 2 * config.train.batch_size)))
    with claim_device(config.device) as device:
        model, task, _ = job.assemble(device, trained=False)
        stepper = Stepper(model, task, job.recipe["train"]["precision"])
        times = []
        for _, _, tally in islice(
            run_epoch(stepper, task.feed(few), len(few), 0), _WARM_UP + _TIMED
        ):
            tally.tolist()  # waits for the device
            times.append(time.perf_counter())
        step = float(np.median(np.diff(times[_WARM_UP - 1 :])))
        images = task.prepare(sample)[0]
        for _ in range(2):  # the first pass warms up
            start = time.perf_counter()
            task.predict(model.eval(), images)
        image = (time.perf_counter() - start) / len(sample)
    return step * len(epoch_steps(config, len(train), 0)), image * len(job.scored)
