"""Classification: small sets live on the device, and augmentation is one gather per batch."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dendritic.arithmetic import to_device
from dendritic.data.dataset import Split
from dendritic.data.images import in_threads, resize
from dendritic.data.prepared import PreparedImages, TrainingImages
from dendritic.errors import DendriticError, choices_hint
from dendritic.files import csv_text, write_bytes
from dendritic.metrics import CLASSIFIER_METRICS
from dendritic.metrics import classification as metrics
from dendritic.tasks.base import Batch, Feed, Result, Task, ahead

RESIDENT_BYTES = 256 << 20
# A confusion matrix grows with the classes squared. Past this, the predictions are its record.
_DRAWN_CLASSES = 50


class Classification(Task):
    averages_loss = True

    def shapes(self, sizes: np.ndarray) -> np.ndarray:
        return np.full_like(sizes, self.config.data.image_size)

    def feed(self, split: Split) -> Feed:
        train, size, seed = self.config.train, self.config.data.image_size, self.config.seed
        margin = round(train.augment.shift * size)
        labels = torch.from_numpy(split.labels).to(self.device)
        weighting = {"class_weights": self._class_weights(split)} if train.class_weights else {}
        images, resident = TrainingImages(split, self.shapes(split.sizes), self.config), None
        if images.clean is not None and len(split) * size * size * 3 <= RESIDENT_BYTES:
            resident = torch.from_numpy(images.clean.stack(np.arange(len(split)))).to(self.device)

        def read(epoch: int, indices: np.ndarray) -> Tensor:
            def one(index: int) -> np.ndarray:
                return resize(images.read(epoch, index), (size, size))

            chosen = indices.tolist()
            workers = self.config.workers
            if (workers is None and split.in_memory) or workers == 0:
                pixels: Iterator[np.ndarray] = map(one, chosen)
            else:
                pixels = in_threads(one, chosen, "reading", workers)
            batch = torch.from_numpy(np.stack(list(pixels)))
            return batch.pin_memory() if self.device.type == "cuda" else batch

        def batches(epoch: int, passes: Sequence[np.ndarray]) -> Iterator[Batch]:
            # The whole epoch's choices reach the device in one copy.
            rng, order = np.random.default_rng([seed, epoch, 1]), np.concatenate(passes)
            shifts = rng.integers(-margin, margin + 1, (len(order), 2))
            plan = np.column_stack([order, shifts, rng.random(len(order)) < train.augment.flip])
            choices = torch.from_numpy(plan).to(self.device).split([len(p) for p in passes])
            if resident is None:
                pixels = ahead(lambda indices: read(epoch, indices), passes)
            else:
                pixels = (resident[chosen[:, 0]] for chosen in choices)
            for chosen, batch in zip(choices, pixels, strict=True):
                batch = to_device(batch, self.device)
                if margin or train.augment.flip:
                    batch = shift_and_flip(batch, chosen[:, 1:3], chosen[:, 3:].bool(), margin)
                x = self.normalise(batch.permute(0, 3, 1, 2))
                yield {"img": x, "labels": labels[chosen[:, 0]]} | weighting

        return batches

    def loss(self, output: Any, batch: Batch, model: nn.Module) -> Tensor:
        expected = (len(batch["labels"]), len(self.classes))
        if getattr(output, "shape", None) != expected:
            got = getattr(output, "shape", type(output).__name__)
            raise DendriticError(f"the model must return logits of shape {expected}, not {got}")
        weights, smoothing = batch.get("class_weights"), self.config.train.label_smoothing
        return F.cross_entropy(
            output.float(), batch["labels"], weights, reduction="sum", label_smoothing=smoothing
        )

    def _class_weights(self, split: Split) -> Tensor:
        """Scaled so that the mean training image weighs 1, as without them."""
        wanted, counts = self.config.train.class_weights, split.class_counts(len(self.classes))
        weights = 1 / counts.clip(1)
        if isinstance(wanted, dict):
            for name in wanted.keys() - set(self.classes):
                hint = choices_hint(name, self.classes)
                raise DendriticError(f"train.class_weights has {name}, which is no class. {hint}")
            weights = np.array([wanted.get(name, 1.0) for name in self.classes])
        scaled = weights * len(split) / max(weights @ counts, 1e-12)
        return torch.tensor(scaled, dtype=torch.float32, device=self.device)

    def _predict(self, model: nn.Module, images: PreparedImages) -> np.ndarray:
        return torch.cat([model(x).float() for _, x in self.inputs(images)]).cpu().numpy()

    def validation_loss(self, predictions: np.ndarray, split: Split) -> float | None:
        chances = metrics.log_probabilities(predictions)[np.arange(len(split)), split.labels]
        return float(-chances.mean()) if np.isfinite(chances).all() else None

    def score(self, predictions: np.ndarray, split: Split, positive: str | None = None) -> Result:
        classes = self.classes
        if predictions.shape != (len(split), len(classes)):
            raise DendriticError(
                f"the model gives {predictions.shape[1:]} outputs for {len(classes)} classes. List "
                "a class for each output, in their order, as data.classes"
            )
        positive = positive or (classes[1] if len(classes) == 2 else None)
        scores = metrics.classification_scores(
            predictions,
            split.labels,
            len(classes) <= _DRAWN_CLASSES,
            classes.index(positive) if positive else None,
        )
        averaging = f"of the class {positive}" if positive else "averaged over classes"
        kept = ("confusion", "actual", "claimed", "hits", "ties")
        names = (*CLASSIFIER_METRICS, "balanced_accuracy")
        details = {key: scores[key] for key in kept if key in scores}
        answers = metrics.predicted_classes(predictions)
        if not self.config.train.epochs:  # with no seeds to compare, a report compares images
            details["correct"] = np.packbits(answers == split.labels).tobytes().hex()
            distinct, families = np.unique(split.families, return_inverse=True)
            details |= {"families": families.tolist()} if len(distinct) < len(split) else {}
        return Result(
            {name: scores[name] for name in names if scores[name] is not None},
            f"top-1 accuracy; precision, recall, F1 and AUROC {averaging}",
            answers < 0,
            metrics.warning_signs(scores, classes),
            details | {"has_probabilities": self.config.eval.probabilities},
        )

    def rows(self, predictions: np.ndarray, split: Split) -> list[list[Any]]:
        names = np.array([*self.classes, ""], object)[metrics.predicted_classes(predictions)]
        chances = np.exp(metrics.log_probabilities(predictions)).round(6)
        header = ["image", "prediction", "confidence"]
        columns = [split.ids, names, chances.max(1).tolist()]
        if self.config.eval.probabilities:
            header += [f"p({name})" for name in self.classes]
            columns += chances.T.tolist()
        return [header, *map(list, zip(*columns, strict=True))]

    def save(self, predictions: np.ndarray, split: Split, folder: Path, name: str) -> list[Path]:
        labels = ["label", *(self.classes[label] for label in split.labels)]
        rows = (
            [*row, label] for row, label in zip(self.rows(predictions, split), labels, strict=True)
        )
        file = folder / f"{name}.csv"
        write_bytes(file, csv_text(rows).encode())
        return [file]


def shift_and_flip(pixels: Tensor, shifts: Tensor, flips: Tensor, margin: int) -> Tensor:
    """A random crop of the zero-padded images (N, H, W, 3), mirrored where `flips` says."""
    count, size = pixels.shape[:2]
    steps = torch.arange(size, device=pixels.device)
    rows = margin + shifts[:, :1] + steps
    cols = margin + shifts[:, 1:] + torch.where(flips, size - 1 - steps, steps)
    padded = F.pad(pixels, (0, 0, margin, margin, margin, margin))
    each = torch.arange(count, device=pixels.device)
    return padded[each[:, None, None], rows[:, :, None], cols[:, None, :]]
