"""The training loop. Every random choice follows from the seed and the epoch, so it can resume."""

import time
from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from dendritic.config import MAIN_METRIC, Config
from dendritic.data.dataset import Dataset
from dendritic.errors import Diverged
from dendritic.models.weights import load_tensors, save_tensors
from dendritic.runs.folder import Epoch, Run
from dendritic.tasks.base import Batch, Feed
from dendritic.training.diagnosis import explain_blow_up
from dendritic.training.stepper import Stepper, learning_rate


def epoch_steps(config: Config, images: int, epoch: int) -> list[list[np.ndarray]]:
    """For each step, the image indices of each of its passes."""
    order, size = (
        np.random.default_rng([config.seed, epoch]).permutation(images),
        config.train.batch_size,
    )
    # Batch norm cannot train on one 1×1 map, so a last lone image joins the batch before it.
    batches = np.split(order, range(size, images - (size > 1), size))
    return [np.array_split(b, max(1, min(config.train.accumulate, len(b) // 2))) for b in batches]


def run_epoch(
    stepper: Stepper, feed: Feed, images: int, epoch: int
) -> Iterator[tuple[list[Batch], float, Tensor]]:
    """Takes the epoch's steps, yielding each one's batches, learning rate and tally."""
    config = stepper.task.config
    steps = epoch_steps(config, images, epoch)
    torch.manual_seed(int(np.random.SeedSequence([config.seed, epoch]).generate_state(1)[0]))
    batches = feed(epoch, [indices for step in steps for indices in step])
    stepper.model.train()
    for number, step in enumerate(steps, epoch * len(steps)):
        lr = learning_rate(config.train, number, config.train.epochs * len(steps))
        passes = list(islice(batches, len(step)))
        yield passes, lr, stepper(passes, lr)


def train(
    stepper: Stepper,
    dataset: Dataset,
    run: Run,
    on_step: Callable[[int, int], None],
    on_epoch: Callable[[list[Epoch]], None],
) -> None:
    task, model, split = stepper.task, stepper.model, dataset.splits["train"]
    config, history = task.config, []
    if run.checkpoint.exists():
        state = load_tensors(run.checkpoint)
        stepper.load_state_dict(state)
        history = [Epoch(**entry) for entry in state["history"]]
    feed, steps = task.feed(split), len(epoch_steps(config, len(split), 0))

    for epoch in range(len(history), config.train.epochs):
        start, tallies = time.perf_counter(), []
        for passes, lr, tally in run_epoch(stepper, feed, len(split), epoch):  # noqa: B007
            tallies.append(tally)
            on_step(epoch * steps + len(tallies), config.train.epochs * steps)
        losses, counted, unhealthy = torch.stack(tallies).cpu().double().T
        if unhealthy.mean() > 0.5:
            raise Diverged(
                f"diverged in epoch {epoch + 1}: {int(unhealthy.sum())} of {steps} steps were not "
                f"finite. {explain_blow_up(model, passes[0]['img'], config, stepper.precision)}"
            )
        entry = Epoch(
            epoch=epoch + 1,
            loss=float(losses.sum() / counted.sum()) if counted.any() else None,
            lr=lr,
            skipped_steps=int((counted == 0).sum()),
            seconds=round(time.perf_counter() - start, 3),
        )
        if config.eval.every and (epoch + 1) % config.eval.every == 0:
            held_out = dataset.splits["val"]
            predictions = task.predict(model.eval(), task.prepare(held_out)[0])
            metrics = task.score(predictions, held_out).metrics
            entry.validation = metrics[MAIN_METRIC[config.model.task]]
        history.append(entry)
        if len(history) < config.train.epochs:  # the last epoch is saved as the weights
            records = [entry.model_dump() for entry in history]
            save_tensors(run.checkpoint, stepper.state_dict() | {"history": records})
        run.write_history(history)
        on_epoch(history)
