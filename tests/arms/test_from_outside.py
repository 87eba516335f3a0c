"""A layer, a suite and a study are each one module and at most one YAML file, anywhere."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from helpers import ROOT, SMALL_NET, runs, small, train, weights

from dendritic import load_run
from dendritic.cli import tables
from dendritic.errors import DendriticError


def test_a_layer_and_a_suite_are_swept_and_reported(scans):
    shutil.copytree(ROOT / "examples", "mine")
    job = small(
        scans, "conv=conv,mine/clipped.yaml", "conv.limit=0.5,1.0", "noise=mine/dimming.yaml"
    )
    assert train("-m", *job, "seed=0,1") == 0
    assert train("-m", *job, "seed=0,1", "noise.factor=0.1") == 0
    assert len(runs()) == 6 and {len(run.scores()) for run in runs()} == {5}
    assert len({weights(run)["0.weight"].sum().item() for run in runs()}) == 6

    clipped = next(run for run in runs() if run.manifest().recipe["conv"].get("limit") == 0.5)
    with pytest.raises(DendriticError, match=r"conv=FILE\.yaml"):
        load_run(clipped.folder, model=SMALL_NET)
    stem = load_run(clipped.folder, model=SMALL_NET, conv="mine/clipped.yaml").network[0]
    assert torch.equal(stem(torch.full((1, 3, 4, 4), 9.0)), stem(torch.full((1, 3, 4, 4), 0.5)))

    study = shutil.copy("mine/night_study.py", "study.py")
    shutil.rmtree("mine")  # the report needs none of the layer's or the suite's code
    assert tables.main(["--study", f"{study}:NightStudy"]) == 0
    found = [
        path.read_text(encoding="utf-8") for path in Path("runs/report/tables").glob("scores*.md")
    ]
    assert len(found) == 2
    for words in (
        "Clipped",
        "conv.limit=0.5",
        "conv.limit=1.0",
        "Dark",
        "Flicker",
        "c = 0.5 or 1.0",
    ):
        assert all(words in table for table in found)
    compared = pd.read_csv("runs/report/comparisons.csv").query("condition == 'mean_noisy'")
    assert len(compared) == 4 and set(compared["pairs"]) == {2}
    assert list(Path("runs/report/figures").glob("limit_*.pdf"))
    assert "Table 1. Accuracy in the dark" in Path("runs/report/index.html").read_text(
        encoding="utf-8"
    )
