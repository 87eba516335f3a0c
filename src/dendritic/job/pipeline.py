"""The work of one job, from top to bottom."""

import logging
from typing import Protocol

import numpy as np
import torch
from torch import nn

from dendritic.arithmetic import memory_layout
from dendritic.errors import ONCE, Diverged
from dendritic.job import artefacts
from dendritic.job.finding import Job
from dendritic.job.provenance import Invocation, new_manifest, new_stretch
from dendritic.models.build import build_model
from dendritic.models.folding import with_folded_batch_norm
from dendritic.models.one_pixel import shorten_one_pixel_layers
from dendritic.models.weights import load_weights, save_weights
from dendritic.runs.format import Epoch, Manifest, Score
from dendritic.runs.revisions import REVISION
from dendritic.scoring import batch_norms, score_conditions
from dendritic.tasks import make_task
from dendritic.tasks.base import Task
from dendritic.tracking.live import Tracker
from dendritic.training import hardware, loop
from dendritic.training.stepper import Stepper

log = logging.getLogger(__name__)
_PROBED_IMAGES, _NAMES_IN_A_SCORE = 64, 5


class Progress(Protocol):
    def advance(self, stage: str, done: int, total: int) -> None: ...

    def epoch_done(self, entry: Epoch, epochs: int) -> None: ...


def execute(job: Job, invocation: Invocation, progress: Progress) -> None:
    config, run = job.config, job.run
    with run.lock(wait=True), hardware.claim_device(config.device) as device:
        if job.is_done():  # by the process that held the lock
            return
        trained = run.status == "trained"
        model, task, manifest = assemble(job, device, trained)
        with artefacts.job_log(run):
            log.info("%s", job.what_was_read(), extra=ONCE)
            log.info("%s", describe_work(job, device), extra=ONCE)
            if trained:
                load_weights(model, run.weights)
            elif config.train.epochs:
                stepper = Stepper(model, task, job.recipe["train"]["precision"])
                history = loop.resume(stepper, run)
                _begin(job, manifest, invocation, len(history) + 1, device)
            else:
                _warn_of_a_lost_layer(manifest)
                _begin(job, manifest, invocation, 0, device)
                run.write_history([])
                _finish(job, model)
            with Tracker(config.wandb, run) as tracker:
                if run.status != "trained":
                    _train(job, stepper, history, tracker, progress)
                _complete_records(job, model, task)
                _score(job, model, task, progress)


def assemble(job: Job, device: torch.device, trained: bool) -> tuple[nn.Module, Task, Manifest]:
    config = job.config
    earlier = None if job.run.status == "new" else job.run.manifest()
    recorded = earlier.swapped_layers if earlier and trained else None
    fresh_head = "fresh_head" in job.recipe["model"]
    model, swapped = build_model(config, len(job.dataset.classes), recorded, fresh_head)
    model.to(device, memory_format=memory_layout(config.layout, device))  # type: ignore[call-overload]
    if config.eval.adapt_bn:
        batch_norms(model)  # fails now rather than after training
    if config.own_code:
        with_folded_batch_norm(model, config)  # likewise
    elif device.type == "cpu":
        shorten_one_pixel_layers(model)
    manifest = earlier or new_manifest(job, swapped)
    return model, make_task(config, manifest, device), manifest


def describe_work(job: Job, device: torch.device) -> str:
    precision = job.recipe["train"]["precision"]
    return (
        f"conv={job.config.conv.label} on {hardware.name(device)}, in {precision}, "
        f"with the {_kernel(job, device)} kernel"
    )


def _kernel(job: Job, device: torch.device) -> str:
    return job.config.conv.kernel(device, hardware.DTYPES[job.recipe["train"]["precision"]])


def _warn_of_a_lost_layer(manifest: Manifest) -> None:
    trained_with = manifest.parent["conv"]["kind"] if manifest.parent else "conv"
    if trained_with not in ("conv", manifest.recipe["conv"]["kind"]):
        message = "These weights were trained with conv=%s, and conv=%s takes that layer's place."
        log.warning(message, trained_with, manifest.names["conv"], extra=ONCE)


def _begin(
    job: Job, manifest: Manifest, invocation: Invocation, epoch: int, device: torch.device
) -> None:
    """Adds this stretch of training to the manifest."""
    stretches = [*manifest.stretches, new_stretch(invocation, epoch, device)]
    if job.run.status == "new":
        artefacts.clear_results(job.run)
        artefacts.save_own_code(job)
    state = {"status": "training", "error": None, "kernel": _kernel(job, device)}
    job.run.write_manifest(manifest.model_copy(update=state | {"stretches": stretches}))


def _train(
    job: Job, stepper: Stepper, history: list[Epoch], tracker: Tracker, progress: Progress
) -> None:
    run, dataset = job.run, job.dataset
    epochs = loop.train(
        stepper,
        dataset.splits["train"],
        job.watched,
        run,
        history,
        on_step=lambda done, total: progress.advance("training", done, total),
    )
    try:
        for entry in epochs:
            tracker.log_epochs(history)
            if entry.skipped_steps:
                log.warning("Skipped %d step(s) that were not finite.", entry.skipped_steps)
            progress.epoch_done(entry, job.config.train.epochs)
    except Exception as error:
        status = "diverged" if isinstance(error, Diverged) else "failed"
        run.update_manifest(status=status, error=str(error))
        raise
    if stepper.best:
        kept = history[loop.best_epoch(history) - 1]
        log.info("Keeping epoch %d, with a validation score of %.4f.", kept.epoch, kept.validation)
        stepper.model.load_state_dict(stepper.best)
        run.update_manifest(kept_epoch=kept.epoch)
    _finish(job, stepper.model)


def _finish(job: Job, model: nn.Module) -> None:
    run = job.run
    save_weights(model, run.weights)
    files = run.digests(run.weights) | artefacts.save_training_files(job)
    run.update_manifest(status="trained", files=files)
    run.checkpoint.unlink(missing_ok=True)


def _complete_records(job: Job, model: nn.Module, task: Task) -> None:
    """What an interrupted job did not get to write, or what was lost since."""
    run, arm = job.run, job.config.conv
    if job.lacks_a_training_file:
        run.update_manifest(files=run.manifest().files | artefacts.save_training_files(job))
    if arm.diagnostics and not run.manifest().gates and not job.config.run:
        train = job.dataset.splits.get("train", job.scored.split)
        spread = np.arange(0, len(train), -(-len(train) // _PROBED_IMAGES))
        _, x = next(task.inputs(task.prepare(train.subset(spread))[0]))
        run.update_manifest(gates=arm.diagnose(model.eval(), x))
    artefacts.save_findings(job)


def _score(job: Job, model: nn.Module, task: Task, progress: Progress) -> None:
    run, suite, scored, conditions = job.run, job.config.noise, job.scored, job.unscored()
    concerns = [
        c.model_copy(update={"names": c.names[:_NAMES_IN_A_SCORE]}) for c in scored.concerns
    ]
    results = score_conditions(model, task, scored.split, conditions)
    for done, (condition, predictions, result) in enumerate(results, 1):
        files = task.save(predictions, scored.split, run.predictions, condition.key)
        standard = condition.is_clean or condition.ranges == suite.standard_ranges(condition.noise)
        score = Score(
            revision=REVISION,
            condition=condition,
            suite=None if condition.is_clean else suite.facts(),
            standard_strength=standard,
            data=job.data_summary,
            images=len(scored.split),
            left_out=scored.left_out,
            concerns=concerns,
            nonfinite=int(result.nonfinite.sum()),
            main=task.main_metric,
            metrics=result.metrics,
            rule=result.rule,
            flags=result.flags,
            details=result.details,
            files=run.digests(*files),
        )
        run.write_score(score)
        log.debug("%s: %s %.4f", condition.key, score.main, score.main_metric)
        progress.advance("scoring", done, len(conditions))
