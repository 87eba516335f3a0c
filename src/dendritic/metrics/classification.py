"""Accuracy, precision, recall, F1, AUROC and the confusion matrix."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np

_TELLING_IMAGES = 5


def predicted_classes(logits: np.ndarray) -> np.ndarray:
    """-1 where an output is not finite. A tie goes to the first class."""
    return np.where(np.isfinite(logits).all(1), logits.argmax(1), -1)


def log_probabilities(logits: np.ndarray) -> np.ndarray:
    """Rows that are not finite come out as NaN."""
    with np.errstate(invalid="ignore"):
        shifted = logits.astype(np.float64) - logits.max(1, keepdims=True)
        result = shifted - np.logaddexp.reduce(shifted, axis=1, keepdims=True)
    return np.where(np.isfinite(logits).all(1, keepdims=True), result, np.nan)


def classification_scores(
    logits: np.ndarray, labels: np.ndarray, confusion: bool = True, positive: int | None = None
) -> dict[str, Any]:
    """Scores in [0, 1]. An image whose output is not finite counts as wrong.

    With two classes, precision, recall, F1 and AUROC are those of the second. With more they are
    averaged over the classes, unless `positive` names one. A metric with no cases is None, and
    stays out of an average; a class that has images but is never predicted has a precision of 0.
    `confusion` has a row for each true class, and `actual`, `claimed` and `hits` count each
    class's images.
    """
    classes, predicted = logits.shape[1], predicted_classes(logits)
    finite = predicted >= 0
    actual, claimed, hits = (
        np.bincount(chosen, minlength=classes)
        for chosen in (labels, predicted[finite], labels[predicted == labels])
    )
    positive = 1 if positive is None and classes == 2 else positive
    averaged = np.arange(classes) if positive is None else np.array([positive])

    def average(numerator: np.ndarray, denominator: np.ndarray, cases: np.ndarray) -> float | None:
        defined = averaged[cases[averaged] > 0]
        ratios = numerator[defined] / np.maximum(denominator[defined], 1)
        return float(ratios.mean()) if len(ratios) else None

    log_p = log_probabilities(logits)
    areas = [_auroc(log_p[:, c], labels == c) for c in averaged if 0 < actual[c] < len(labels)]
    winners = (logits == logits.max(1, keepdims=True)).sum(1)
    scores = {
        "accuracy": float(hits.sum() / len(labels)),
        "balanced_accuracy": float((hits[actual > 0] / actual[actual > 0]).mean()),
        "precision": average(hits, claimed, actual + claimed),
        "recall": average(hits, actual, actual),
        "f1": average(2 * hits, actual + claimed, actual + claimed),
        "auroc": float(np.mean(areas)) if areas else None,
        "actual": actual.tolist(),
        "claimed": claimed.tolist(),
        "hits": hits.tolist(),
        "ties": int((finite & (winners > 1)).sum()),
        "nonfinite": int((~finite).sum()),
    }
    if confusion:
        pairs = np.bincount(labels[finite] * classes + predicted[finite], minlength=classes**2)
        scores["confusion"] = pairs.reshape(classes, classes).tolist()
    return scores


def warning_signs(scores: dict[str, Any], classes: Sequence[str]) -> list[str]:
    """What an accuracy can hide, above all where one class is much commoner than the rest."""
    actual, hits = np.array(scores["actual"]), np.array(scores["hits"])
    images, present = actual.sum(), actual[actual > 0]
    commonest, guess = actual.max() / images, 1 / len(present)
    if commonest < 0.99 <= max(scores["claimed"]) / images:
        return ["collapsed"]
    by_luck = commonest + 2 * np.sqrt(commonest * (1 - commonest) / images)
    balanced_by_luck = guess + 2 * guess * np.sqrt((guess * (1 - guess) / present).sum())
    if scores["accuracy"] < by_luck and scores["balanced_accuracy"] < balanced_by_luck:
        return ["at chance"]
    # Where classes are many and even, losing one shows in the accuracy already.
    is_hidden = (actual < images * guess / 2) | (len(present) == 2)
    lost = list(compress(classes, is_hidden & (actual >= _TELLING_IMAGES) & (hits == 0)))
    return [f"with {'rare classes' if lost[1:] else lost[0]} never found"] if lost else []


def _auroc(scores: np.ndarray, positive: np.ndarray) -> float:
    """The chance that a positive outranks a negative. A NaN loses every comparison it is in."""
    valid = ~np.isnan(scores)
    negatives, positives = np.sort(scores[valid & ~positive]), scores[valid & positive]
    below = np.searchsorted(negatives, positives) + np.searchsorted(negatives, positives, "right")
    return float(below.sum() / 2 / (positive.sum() * (~positive).sum()))
