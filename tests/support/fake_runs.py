"""Run folders with chosen scores, for testing the report without training."""

from functools import cache
from pathlib import Path

from helpers import config

from dendritic.config import MAIN_METRIC
from dendritic.job.finding import with_eval
from dendritic.runs.conditions import make_conditions
from dendritic.runs.folder import Run
from dendritic.runs.format import DataSummary, Epoch, Manifest, Score, Stretch
from dendritic.runs.identity import folder_name, make_recipe, run_hash
from dendritic.runs.revisions import REVISION

_composed = cache(config)
_STRETCH = Stretch(
    command="",
    overrides=[],
    started="",
    first_epoch=1,
    commits={},
    revision=REVISION,
    versions={},
    hardware={},
)


def fake_run(overrides, seed, value, status="trained", classes=("a", "b"), partial=False, **extra):
    """`value(noise)` is every metric's score. `extra` sets fields of each score."""
    settings = with_eval(_composed(*overrides.split()), max_detections=300).model_copy(
        update={"seed": seed}
    )
    recipe, names = (
        make_recipe(settings, "fp32", settings.data.name, None),
        ("model", "conv", "data"),
    )
    run = Run(Path("runs", folder_name(settings, recipe)))
    sizes = {"train": 50_000, "test": 10_000}
    data = DataSummary(
        name=settings.data.name, format=settings.data.format, images=sizes, partial=partial
    )
    manifest = Manifest(
        hash=run_hash(recipe),
        status=status,
        task=settings.task,
        names={group: getattr(settings, group).name for group in names},
        recipe=recipe,
        config=settings.model_dump(),
        layer=settings.conv.facts(),
        data=data,
        classes=list(classes),
        normalisation=([0] * 3, [1] * 3),
        swapped_layers=[],
        stretches=[_STRETCH],
        wandb_id="x",
    )
    run.write_manifest(manifest)
    run.write_history(
        [Epoch(epoch=n, loss=1 / n, lr=0.1, skipped_steps=0, seconds=1) for n in (1, 2)]
    )
    detects = settings.task == "detection"
    metrics = (
        ["map50", "map50_95"] if detects else ["accuracy", "precision", "recall", "f1", "auroc"]
    )
    for c in (
        make_conditions(settings, settings.eval.split, data.name) if status == "trained" else ()
    ):
        score = Score(
            revision=REVISION,
            condition=c,
            suite=None if c.is_clean else settings.noise.facts(),
            standard_strength=c.is_clean or c.ranges == settings.noise.standard_ranges(c.noise),
            data=data,
            main=MAIN_METRIC[settings.task],
            metrics=dict.fromkeys(metrics, value(c.noise)),
            details={} if detects else {"confusion": [[3, 1], [0, 4]], "ties": 0},
            **{"images": 10_000, "nonfinite": 0, "rule": "a rule", "flags": []} | extra,
        )
        run.write_score(score)
    return run


def arm(overrides, values, **extra):
    return [fake_run(overrides, seed, lambda _, v=v: v, **extra) for seed, v in enumerate(values)]
