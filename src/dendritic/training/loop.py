"""The training loop. Every random choice follows from the seed and the epoch, so it can resume."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from dendritic.config import Config
from dendritic.data.dataset import Split
from dendritic.errors import DendriticError, Diverged
from dendritic.models.weights import load_tensors, save_tensors
from dendritic.runs.folder import Run
from dendritic.runs.format import Epoch
from dendritic.tasks.base import Batch, Feed
from dendritic.training.diagnosis import explain_blow_up
from dendritic.training.stepper import Stepper, learning_rate

log = logging.getLogger(__name__)


def epoch_steps(config: Config, images: int, epoch: int) -> list[list[np.ndarray]]:
    """For each step, the image indices of each of its passes."""
    order = np.random.default_rng([config.seed, epoch]).permutation(images)
    size = config.train.batch_size
    cuts = list(range(size, images, size))
    # Batch norm cannot train on one 1×1 map, so a last lone image joins the batch before it.
    if size > 1 and images % size == 1:
        cuts = cuts[:-1]
    steps = []
    for batch in np.split(order, cuts):
        passes = max(1, min(config.train.accumulate, len(batch) // 2))
        steps.append(np.array_split(batch, passes))
    return steps


def run_epoch(
    stepper: Stepper, feed: Feed, images: int, epoch: int
) -> Iterator[tuple[list[Batch], float, Tensor]]:
    """Takes the epoch's steps, yielding each one's batches, learning rate and tally."""
    config = stepper.task.config
    steps = epoch_steps(config, images, epoch)
    torch.manual_seed(int(np.random.SeedSequence([config.seed, epoch]).generate_state(1)[0]))
    batches = feed(epoch, [indices for step in steps for indices in step])
    stepper.begin_epoch()
    for number, step in enumerate(steps, epoch * len(steps)):
        lr = learning_rate(config.train, number, config.train.epochs * len(steps))
        passes = list(islice(batches, len(step)))
        yield passes, lr, stepper(passes, lr)


def resume(stepper: Stepper, run: Run) -> list[Epoch]:
    """Loads the run's checkpoint, if it has a sound one, and returns the epochs that it covers."""
    if not run.checkpoint.exists():
        return []
    try:
        state = load_tensors(run.checkpoint)
    except DendriticError as error:
        log.warning("%s. Training starts again from the first epoch.", error)
        return []
    stepper.load_state_dict(state)
    return [Epoch(**entry) for entry in state["history"]]


def best_epoch(history: list[Epoch]) -> int:
    """By validation score. A tie goes to the lower validation loss, and then to the earlier."""
    return max(history, key=lambda e: (e.validation or 0, -(e.validation_loss or math.inf))).epoch


def train(
    stepper: Stepper,
    split: Split,
    watched: Split | None,
    run: Run,
    history: list[Epoch],
    on_step: Callable[[int, int], None],
) -> Iterator[Epoch]:
    """Adds the remaining epochs to `history`, and yields each one once it is saved."""
    task, model, config = stepper.task, stepper.model, stepper.task.config
    feed, steps = task.feed(split), len(epoch_steps(config, len(split), 0))

    for epoch in range(len(history), config.train.epochs):
        start, tallies = time.perf_counter(), []
        for passes, lr, tally in run_epoch(stepper, feed, len(split), epoch):  # noqa: B007
            tallies.append(tally)
            on_step(epoch * steps + len(tallies), config.train.epochs * steps)
        losses, counted, unhealthy = torch.stack(tallies).cpu().double().T
        if unhealthy.mean() > 0.5:
            cause = explain_blow_up(model, passes[0]["img"], config.conv, stepper.precision)
            raise Diverged(
                f"diverged in epoch {epoch + 1}: {int(unhealthy.sum())} of {steps} steps were not "
                f"finite. {cause}"
            )
        entry = Epoch(
            epoch=epoch + 1,
            loss=float(losses.sum() / counted.sum()) if counted.any() else None,
            lr=lr,
            skipped_steps=int((counted == 0).sum()),
            seconds=round(time.perf_counter() - start, 3),
        )
        is_due = (epoch + 1) % (config.eval.every or 1) == 0 or epoch + 1 == config.train.epochs
        if watched is not None and is_due:
            predictions = task.predict(model.eval(), task.prepare(watched)[0])
            entry.validation = task.score(predictions, watched).metrics[task.main_metric]
            entry.validation_loss = task.validation_loss(predictions, watched)
        history.append(entry)
        if config.train.keep == "best" and best_epoch(history) == entry.epoch:
            stepper.best = {key: t.to("cpu", copy=True) for key, t in model.state_dict().items()}
        if len(history) < config.train.epochs:  # the last epoch is saved as the weights
            records = [entry.model_dump() for entry in history]
            save_tensors(run.checkpoint, stepper.state_dict() | {"history": records})
        run.write_history(history)
        yield entry
