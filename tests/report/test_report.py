import csv
import errno
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fake_runs import arm, fake_run
from helpers import ROOT, runs, small, snapshot, train, write
from reading import report, table
from scipy import stats

from dendritic.cli import tables
from dendritic.cli.commands import commands_for
from dendritic.report.statistics import Difference

SCORES, DIFFERENCES = "scores cifar10 test", "differences cifar10 test"


def test_cells_are_mean_and_sample_std_and_differences_are_paired():
    arm("model=resnet18 conv=conv", [0.50, 0.52, 0.57])
    arm("model=resnet18 conv=ddc", [0.60, 0.61, 0.65])
    row = table(SCORES)["resnet18 Conv"]
    assert (row["Clean"], row["Seeds"]) == ("53.00 ± 3.61", "3")
    test = stats.ttest_rel([60, 61, 65], [50, 52, 57])
    low, high = test.confidence_interval()
    row = table(DIFFERENCES)["resnet18 DDC Conv"]
    assert (row["Difference"], row["95% interval"]) == ("+9.00", f"{low:+.2f} to {high:+.2f}")
    assert (row["Verdict"], row["Family"]) == ("better", "stands alone")

    assert tables.main([]) == 0
    frame = pd.read_csv("runs/report/comparisons.csv").set_index("condition")
    assert list(frame.loc["mean_noisy"][:9]) == [
        *("resnet18", "ddc", "cifar10", 3),
        *map(pytest.approx, (0.09, low / 100, high / 100, test.pvalue)),
        "better",
    ]
    assert len(frame) == 8 and set(frame["verdict"][1:]) == {"descriptive"}


def test_no_verdict_depends_on_what_else_is_in_the_folder():
    def verdicts():
        found = table(DIFFERENCES)
        return [found[f"{model} DDC Conv"]["Verdict"] for model in ("resnet18", "VGG16")]

    for model in ("resnet18", "vgg16"):  # p is 0.02, which the paper's family of six cannot accept
        arm(f"model={model}", [0.5] * 3), arm(f"model={model} conv=ddc", [0.53, 0.54, 0.55])
    assert verdicts() == ["better", "undecided"]
    for model in ("resnet34", "efficientnet_b0", "yolo11n_cls"):
        arm(f"model={model}", [0.5] * 3), arm(f"model={model} conv=ddc", [0.9] * 3)
    assert verdicts() == ["better", "undecided"]


def test_the_first_screen_has_a_line_for_each_model_and_layer_at_its_longest():
    for more in ("", "train.epochs=1", "eval.split=train", "eval.adapt_bn=true"):
        arm(f"conv=conv {more}", [0.5] * 3)
        arm(f"conv=ddc {more}", [0.9] * 3 if more else [0.49, 0.51, 0.53])
    for seed, gain in enumerate([0.2, 0.21, 0.22]):
        fake_run("conv=shunt", seed, lambda noise, g=gain: 0.49 if noise == "clean" else 0.5 + g)
    assert list(map(str, report().findings)) == [
        "VGG16 with DDC against Conv (cifar10, 200 epochs): +1.0 points of accuracy under the six "
        "noises (95% interval −4.0 to +6.0), +1.0 on clean images. Undecided (3 seeds, one of 6 in "
        "the DDC paper): at most +6.0, and about 52 seeds would decide it. The paper's tables give "
        "+2.5 points, or +9.3%.",
        "VGG16 with Shunting against Conv (cifar10, 200 epochs): +21.0 points of accuracy under the "
        "six noises (95% interval +18.5 to +23.5), −1.0 on clean images. Better (3 seeds, tested "
        "alone).",
    ]


def test_the_seeds_that_are_said_to_decide_mostly_do():
    seeds = Difference([-1.0, 1.0, 3.0]).seeds_to_decide()
    samples = np.random.default_rng(0).normal(1, 2, (2000, seeds))
    assert (stats.ttest_1samp(samples, 0, axis=1).pvalue < 0.05).mean() == pytest.approx(
        0.8, abs=0.04
    )


@pytest.mark.parametrize("seeds", [2, 3, 10])
def test_false_verdicts_stay_at_the_stated_rate(seeds):
    rng, wrong, sweeps = np.random.default_rng(seeds), 0, 600
    for _ in range(sweeps):
        # Whole images, and a luck of the seed that all the comparisons share.
        gaps = np.rint(rng.normal(0, 2, (6, seeds)) + rng.normal(0, 2, seeds)) / 500
        wrong += any(
            Difference(list(g), resolution=1 / 500).verdict(6) != "undecided" for g in gaps
        )
    assert wrong / sweeps <= 0.065


def test_one_seed_has_no_spread_and_no_verdict():
    arm("conv=conv", [0.5]), arm("conv=ddc", [0.9])
    assert table(SCORES)["VGG16 DDC"]["Clean"] == "90.00"
    assert table(DIFFERENCES)["VGG16 DDC Conv"]["Verdict"] == "no verdict"


def test_different_settings_never_share_a_cell():
    variants = [
        "",
        "conv.alpha=0.01",
        "train.epochs=1",
        "eval.adapt_bn=true",
        "model.arch=vgg11_bn",
    ]
    for number, more in enumerate([*variants, "train.noise=gamma"], 1):
        arm(f"conv=ddc {more}", [number / 10])
    arm("conv=ddc noise=gamma noise.range=[1,2]", [0.9])
    gammas = sorted(row["Gamma"] for row in table(SCORES).values())
    assert gammas == ["10.00", "20.00", "30.00", "40.00", "50.00", "60.00 (trained on)"]
    assert [row["accuracy (%)"] for row in table("strengths cifar10 test").values()] == ["90.00"]


def test_trouble_shows_in_the_cell_it_affects():
    arm("conv=conv", [0.5] * 4)
    fake_run("conv=ddc", 0, lambda _: 0.1, flags=["collapsed"])
    fake_run("conv=ddc", 1, lambda _: 0.3, nonfinite=7)
    fake_run("conv=ddc", 2, None, status="diverged")
    cell = table("table II")["VGG16 DDC"]["Poisson"]
    assert cell == "20.00 ± 14.14 (1 seed collapsed; 1 seed failed; 1 seed missing; 7 non-finite)"
    assert "1 seed collapsed" in table("table I")["VGG16 DDC"]["Poisson"]
    assert table(DIFFERENCES)["VGG16 DDC Conv"]["Verdict"].startswith("no verdict")
    assert "a seed diverged" in report().findings[0].text


def test_damaged_and_copied_folders_are_named_and_left_out(capsys):
    good, torn, hollow = arm("conv=conv noise=clean", [0.5, 0.6, 0.7])
    write(next(torn.folder.glob("scores/*")), '{"condi')
    write(hollow.folder / "manifest.json", "[]")
    shutil.copytree(good.folder, "runs/copy")
    assert tables.main([]) == 0
    error = capsys.readouterr().err
    assert all(name in error for name in (torn.folder.name, hollow.folder.name, "is the same run"))
    assert table(SCORES)["VGG16 Conv"]["Clean"] == "50.00"
    assert tables.main(["nowhere"]) == 2


def test_filters_the_metric_and_the_output_folder(capsys):
    for more in ("conv=conv", "conv=ddc", "conv=ddc conv.alpha=0.1", "model=resnet18"):
        arm(f"{more} noise=clean", [0.5])
    assert tables.main(["model=vgg*", "conv.alpha=1e-1", "--metric", "f1", "-o", "paper"]) == 0
    assert (
        len(set(pd.read_csv("paper/scores.csv")["run"])) == 2 and not Path("runs/report").exists()
    )
    assert "F1 (%)" in Path("paper/tables/scores_cifar10_test.md").read_text(encoding="utf-8")
    for mistake in (["modle=x"], ["model=x"], ["--metric", "f2"]):
        assert tables.main(mistake) == 2
    error = capsys.readouterr().err
    assert all(hint in error for hint in ("mean model?", "resnet18, vgg16", "metric f2"))


def test_the_brief_table_has_every_row_with_or_without_noise(capsys, monkeypatch):
    monkeypatch.setattr("dendritic.report.writing.write_report", lambda *_: None)
    arm("conv=conv", [0.5, 0.51, 0.52]), arm("conv=ddc", [0.7, 0.72, 0.73])
    arm("model=den noise=clean", [0.9])
    assert tables.main(["runs", "-q"]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "VGG16 DDC accuracy (%) 71.67 ± 1.53 71.67 ± 1.53 better" in lines
    assert "DEN Conv accuracy (%) 90.00" in lines


def test_a_full_disk_leaves_the_old_page(monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left")

    arm("noise=clean", [0.5])
    assert tables.main([]) == 0
    before = snapshot("runs/report")
    arm("conv=ddc noise=clean", [0.6])
    monkeypatch.setattr(os, "fsync", full)
    assert tables.main([]) == 2 and snapshot("runs/report") == before


def test_each_printed_command_fills_its_cells(scans):
    root, folder = shutil.copytree(scans, "Ann's scans, 2"), Path("Ann's runs")
    preset = write(
        "p.yaml", "train: {augment: {shift: 0.25}}\neval: {denoise: median}\nconv: {alpha: 0.02}"
    )
    job = small(root, f"experiment={preset}", f"runs_dir={folder}", "data.classes=[red,blue]")
    train("-m", *job, "conv=ddc", "seed=0,1")
    train(*job, "noise=gamma", "conv=ddc", "conv.layers=stem", "model.args.width=4")
    train(*job, "noise=clean", "eval.denoise=null", f"conv={ROOT}/examples/centred_conv.yaml")
    train(*job, f"noise={ROOT}/examples/dimming.yaml", "noise.factor=0.3")
    preset.unlink()
    gaps = report(folder).gaps
    assert len(gaps) == 3
    for number, (_, command) in enumerate(commands_for(gaps, folder), 1):
        assert train(*shlex.split(command)[1:], "wandb.mode=off") == 0
        assert len(report(folder).gaps) == 3 - number
    assert len(runs(folder)) == 8


def test_rows_name_their_unusual_settings_and_precede_the_controls():
    for more in (
        "conv=conv eval.adapt_bn=true",
        "conv=conv",
        "conv=shunt",
        "conv=shunt conv.layers=all",
    ):
        arm(more, [0.5])
    assert list(table(SCORES)) == [
        "VGG16 Conv",
        "VGG16 Shunting",
        "VGG16 Shunting conv.layers=all",
        "VGG16 Conv eval.adapt_bn=true",
    ]
    assert "β = 4.0" in " ".join(report().sweep_tables[0].notes)


def test_a_hostile_name_stays_text_in_every_format_and_every_link_leads_somewhere():
    name, formula = "<b>&_%=1+1", "=1+1$\\x{"
    write("net.py", "")
    write("net.yaml", f"target: net.py:Net\nname: '{name}'")
    write("layer.yaml", f"target: net.py:Layer\nname: '{formula}'")
    for conv in ("conv", "ddc", "ddc conv.alpha=0.1", "layer.yaml"):
        arm(f"model=net.yaml conv={conv}", [0.5, 0.6], classes=(name, "$x^$"), nonfinite=1)
    arm("model=net.yaml noise.points=2", [0.5, 0.6], classes=(name, "$x^$"))
    write("runs/report/notes.txt", "mine")
    assert tables.main([]) == 0
    folder = Path("runs/report")
    page = (folder / "index.html").read_text(encoding="utf-8")
    assert (
        "&lt;b&gt;&amp;_%=1+1" in page
        and name not in page
        and "http" not in page.split("base64")[0]
    )
    for link in re.findall(r'href="(.*?)"', page):
        assert f'id="{link[1:]}"' in page if link[0] == "#" else (folder / link).exists()
    assert r"\<b\>\&\_%=1+1" in (folder / "tables/scores_cifar10_test.md").read_text(
        encoding="utf-8"
    )
    for path in folder.rglob("*.csv"):
        rows = csv.reader(path.read_text(encoding="utf-8").splitlines())
        assert not any(cell.startswith("=") for row in rows for cell in row)
    frame = pd.read_csv(folder / "scores.csv")
    assert set(frame["model"]) == {name} and {"conv.alpha", "nonfinite", "images"} <= set(frame)
    kinds = {path.stem.split("_")[0] for path in folder.glob("figures/*.pdf")}
    assert kinds == {"bars", "gains", "training", "strength", "alpha", "confusion"}
    assert (folder / "notes.txt").exists()

    latex = "".join(path.read_text(encoding="utf-8") for path in sorted(folder.rglob("*.tex")))
    assert r"\textless{}b\textgreater{}\&\_\%=1+1" in latex
    assert (
        r"\caption{All runs on cifar10 test: accuracy (\%)}\label{tab:scores_cifar10_test}" in latex
    )
    if shutil.which("pdflatex"):
        preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\graphicspath{{runs/report/figures/}}"
        write("all.tex", preamble + r"\begin{document}" + latex + r"\end{document}")
        quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
        assert subprocess.run(["pdflatex", "-halt-on-error", "all.tex"], **quiet).returncode == 0


def test_the_reference_runs_open_whole():
    found = report(ROOT / "runs" / "reference")
    assert not found.problems and len(found.records) >= 39
    assert all(record.scores for record in found.records)
