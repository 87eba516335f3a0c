"""Releases that changed what training or scoring computes, and which results that touches.

To record a change, raise `REVISION` and add it to a list here.
"""

from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import NamedTuple

from dendritic import own_code
from dendritic.runs.format import Manifest, Score
from dendritic.suites import Suite

REVISION = 3
# Its loss and augmentation are part of a detector's training, and its patch releases change them.
ULTRALYTICS = "8.4.190"


class Change(NamedTuple):
    revision: int  # the first with the new behaviour
    what: str
    touches: Callable[..., bool]  # given the manifest, and for scoring the score


def _gated_a_skipped_block(manifest: Manifest) -> bool:
    patterns = manifest.recipe["conv"].get("skip", [])
    return any(fnmatchcase(name, f"{p}.*") for name in manifest.swapped_layers for p in patterns)


def _lacks_a_class(manifest: Manifest, score: Score) -> bool:
    return not score.nonfinite and not all(map(any, score.details.get("confusion", [])))


def _ran_on_cuda(manifest: Manifest, score: Score) -> bool:
    return manifest.stretches[-1].hardware.get("device") == "cuda"


def _ran_on_mps(manifest: Manifest) -> bool:
    return any(stretch.hardware.get("device") == "mps" for stretch in manifest.stretches)


def _trained_by_another_ultralytics(manifest: Manifest) -> bool:
    if manifest.task != "detection" or not manifest.recipe["train"]["epochs"]:
        return False
    return any(s.versions.get("ultralytics") not in (ULTRALYTICS, None) for s in manifest.stretches)


TRAINING = [
    Change(2, "MPS could get batch norm's gradients wrong", _ran_on_mps),
    Change(2, "conv.skip did not skip a block by its name", _gated_a_skipped_block),
    Change(3, f"an ultralytics other than {ULTRALYTICS} was used", _trained_by_another_ultralytics),
]
SCORING = [
    Change(2, "a class with no images had a recall of 0", _lacks_a_class),
    Change(2, "a GPU scored in TF32", _ran_on_cuda),
]


def outdated_training(manifest: Manifest) -> str | None:
    """What was different when this run was trained, if that touches it."""
    revision = min(stretch.revision for stretch in manifest.stretches)
    return next((c.what for c in TRAINING if revision < c.revision and c.touches(manifest)), None)


def outdated_score(manifest: Manifest, score: Score, suite: Suite | None = None) -> str | None:
    """Without `suite`, only a built-in one's revision is known."""
    if score.suite is not None:
        live = suite or own_code.built_in(Suite).get(score.suite.settings.get("kind", "paper"))
        if live is not None and score.suite.revision < live.revision:
            return f"{score.suite.title} gave other pixels"
    changes = (change for change in SCORING if score.revision < change.revision)
    return next((change.what for change in changes if change.touches(manifest, score)), None)
