"""Run folders with chosen scores, for testing and timing the report without training."""

from functools import cache
from pathlib import Path

from helpers import config

from dendritic.runs.conditions import make_conditions
from dendritic.runs.folder import DataSummary, Epoch, Manifest, Run, Score
from dendritic.runs.identity import make_recipe, run_hash

_composed = cache(config)


def fake_run(overrides, seed, value, status="trained", classes=("a", "b"), partial=False, **extra):
    """`value(noise)` is every metric's score. `extra` sets fields of each score."""
    settings = _composed(*overrides.split()).model_copy(update={"seed": seed})
    recipe = make_recipe(settings, "fp32", settings.data.name, None)
    run = Run.of(settings, recipe)
    sizes = {"train": 50_000, "test": 10_000}
    data = DataSummary(
        name=settings.data.name, format=settings.data.format, images=sizes, partial=partial
    )
    manifest = Manifest(
        **{
            "hash": run_hash(recipe),
            "status": status,
            "task": settings.model.task,
            "recipe": recipe,
        },
        **{"config": settings.model_dump(), "overrides": overrides.split(), "data": data},
        **{"classes": list(classes), "normalisation": ([0] * 3, [1] * 3), "swapped_layers": []},
        **{"versions": {}, "hardware": {}, "wandb_id": "x"},
    )
    Path(run.folder).mkdir(parents=True, exist_ok=True)
    run.write_manifest(manifest)
    run.write_history(
        [Epoch(epoch=n, loss=1 / n, lr=0.1, skipped_steps=0, seconds=1) for n in (1, 2)]
    )
    detects = settings.model.task == "detection"
    names = ["map50", "map50_95"] if detects else ["accuracy", "precision", "recall", "f1", "auroc"]
    for condition in make_conditions(settings, "test", data.name) if status == "trained" else ():
        fields = {"images": 10_000, "nonfinite": 0, "rule": "a rule", "flags": []} | extra
        details = {} if detects else {"confusion": [[3, 1], [0, 4]], "ties": 0}
        metrics = dict.fromkeys(names, value(condition.noise))
        run.write_score(
            Score(condition=condition, data=data, metrics=metrics, details=details, **fields)
        )
    return run
