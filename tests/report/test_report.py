import csv
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fake_runs import fake_run
from helpers import ROOT, runs, small, specs, train, write
from scipy import stats

from dendritic.cli import tables
from dendritic.report import formats, published
from dendritic.report.build import Report
from dendritic.report.paper_tables import DDC_MODELS
from dendritic.report.statistics import Difference, correct


def arm(overrides, values, **extra):
    return [fake_run(overrides, seed, lambda _, v=v: v, **extra) for seed, v in enumerate(values)]


def table(name, index=0):
    found = [t for t in Report.of(Path("runs")).tables if t.name == name][index]
    return {
        " ".join(row[: found.labels]).strip(): dict(zip(found.header, row, strict=True))
        for row in found.rows
    }


def test_cells_are_mean_and_sample_std_and_missing_ones_say_so():
    arm("conv=conv", [0.50, 0.52, 0.57])
    arm("conv=ddc", [0.60, 0.61, 0.65])
    scores = table("table II")
    assert (scores["VGG16 Conv"]["Clean"], scores["VGG16 Conv"]["Seeds"]) == ("53.00 ± 3.61", "3")
    assert scores["EfficientNet-B0 DDC"]["Gamma"] == "missing"
    assert table("table I")["cifar10 VGG16 DDC"]["Average"] == "+16.98"
    row = table("differences cifar10 test")["VGG16 DDC Mean noisy"]
    low, high = stats.ttest_rel([60, 61, 65], [50, 52, 57]).confidence_interval()
    assert (row["Difference"], row["95% interval"]) == ("+9.00", f"{low:+.2f} to {high:+.2f}")
    assert row["Verdict"] == "better"


def test_one_seed_has_no_spread_and_no_verdict():
    arm("conv=conv", [0.5]), arm("conv=ddc", [0.9])
    assert table("table II")["VGG16 DDC"]["Clean"] == "90.00"
    assert table("differences cifar10 test")["VGG16 DDC Clean"]["Verdict"] == "no verdict"


def test_different_settings_never_share_a_cell():
    (
        arm("conv=ddc", [0.1]),
        arm("conv=ddc conv.alpha=0.01", [0.2]),
        arm("conv=ddc train.epochs=1", [0.3]),
    )
    arm("conv=ddc eval.adapt_bn=true", [0.4]), arm("conv=ddc noise=gamma noise.range=[1,2]", [0.5])
    arm("model.arch=vgg11_bn", [0.6]), arm("conv=ddc train.noise=gamma", [0.7])
    paper = {name: row["Gamma"] for name, row in table("table II").items() if row["Seeds"] != "0"}
    assert paper == {
        "VGG16 DDC conv.alpha=-0.01": "10.00",
        "VGG16 DDC conv.alpha=0.01": "20.00",
        "vgg11_bn (torchvision) Conv": "60.00",
    }
    assert table("table II", 1)["VGG16 DDC"]["Gamma"] == "30.00"
    gammas = sorted(row["Gamma"] for row in table("scores cifar10 test").values())
    assert gammas == ["10.00", "20.00", "30.00", "40.00", "60.00", "70.00 (trained on)"]
    notes = [" ".join(t.notes) for t in Report.of(Path("runs")).tables if t.name == "table II"]
    assert ["Shorter than the paper's 200" in note for note in notes] == [False, True]


def test_trouble_shows_in_the_cell_it_affects():
    arm("conv=conv", [0.5] * 4)
    fake_run("conv=ddc", 0, lambda _: 0.1, flags=["collapsed"])
    fake_run("conv=ddc", 1, lambda _: 0.3, nonfinite=7)
    fake_run("conv=ddc", 2, None, status="diverged")
    cell = table("table II")["VGG16 DDC"]["Poisson"]
    assert cell == "20.00 ± 14.14 (1 seed collapsed; 1 seed failed; 1 seed missing; 7 non-finite)"
    assert "1 seed collapsed" in table("table I")["cifar10 VGG16 DDC"]["Poisson"]
    assert table("differences cifar10 test")["VGG16 DDC Clean"]["Verdict"].startswith("no verdict")


def test_damaged_and_copied_folders_are_named_and_left_out(capsys):
    good, torn, hollow = arm("conv=conv noise=clean", [0.5, 0.6, 0.7])
    write(next(torn.folder.glob("scores/*")), '{"condi')
    write(hollow.folder / "manifest.json", "[]")
    shutil.copytree(good.folder, "runs/copy")
    assert tables.main([]) == 0
    error = capsys.readouterr().err
    assert all(name in error for name in (torn.folder.name, hollow.folder.name, "is the same run"))
    assert table("table II")["VGG16 Conv"]["Clean"] == "50.00"
    assert tables.main(["nowhere"]) == 2


def test_the_papers_tables_through_our_table_1():
    for data, models in DDC_MODELS.items():
        numeral, unit = ("II", 100) if data == "cifar10" else ("III", 1)
        for title, model in models.items():
            for conv in ("conv", "ddc"):
                printed = {
                    n: float(v[0]) / unit
                    for (*key, n), v in published.figures().items()
                    if key == [numeral, title, conv]
                }
                fake_run(f"model={model} conv={conv}", 0, lambda noise, p=printed: p.get(noise, 1))
    averages = {row["Model"]: row["Average"] for row in table("table I").values()}
    assert (averages["EfficientNet-B0"], averages["YOLOv5"]) == ("+11.23", "+6.71")
    assert list(table("published disagreements")["YOLOv5 Gamma"].values())[2:] == ["35.10", "18.39"]
    assert table("published cifar10")["VGG16 DDC Gamma"]["Published accuracy (%)"] == "18.32 ± 0.7"


def test_a_partial_set_is_labelled_and_never_set_beside_the_paper():
    arm("model=yolov8n", [0.1], partial=True)
    report = Report.of(Path("runs"))
    assert "published voc2007" not in [t.name for t in report.tables]
    assert "Partial data set" in next(t for t in report.tables if t.name == "table IV").notes[0]


def test_den_tables_share_one_run():
    for row, value in {"den": 0.9, "den_m2": 0.8, "linear_head": 0.7, "resnet50": 0.6}.items():
        arm(f"experiment=den row={row}", [value])
    assert {table(f"den table {n}")["DEN, M = 6"]["F1 (%)"] for n in "123"} == {"90.00"}
    assert [row["Accuracy (%)"] for row in table("den table 2").values()] == [
        "80.00",
        "missing",
        "90.00",
        "missing",
        "missing",
    ]
    assert table("den table 3")["EfficientNet-B0 + linear head"]["Recall (%)"] == "70.00"


@pytest.mark.parametrize("seeds", [2, 3, 10])
def test_false_verdicts_stay_at_the_stated_rate(seeds):
    rng, wrong, sweeps = np.random.default_rng(seeds), 0, 600
    for _ in range(sweeps):
        # Whole images, and a luck of the seed that all the conditions share.
        gaps = np.rint(rng.normal(0, 2, (8, seeds)) + rng.normal(0, 2, seeds)) / 500
        differences = [Difference(list(gap), 1 / 500) for gap in gaps]
        correct(differences)
        wrong += any(d.verdict in ("better", "worse") for d in differences)
    assert wrong / sweeps <= 0.065


def test_holm_on_a_worked_example():
    samples = [[1.0, 1.1, 1.3], [1.0, 2.0, 2.5], [-1.0, 1.0, 0.5]]
    differences = [Difference(sample) for sample in samples]
    correct(differences)
    p = stats.ttest_1samp(samples, 0, axis=1).pvalue
    assert [d.adjusted_p for d in differences] == pytest.approx(p * [3, 2, 1])


def test_the_suggested_command_fills_the_missing_cell(scans):
    train("-m", *small(scans, "conv=ddc", "seed=0,1"))
    train(*small(scans, "noise=clean"))
    ((_, command),) = Report.of(Path("runs")).commands
    assert train(*shlex.split(command)[1:]) == 0
    assert not Report.of(Path("runs")).commands and len(runs()) == 4


def test_suggested_commands_keep_what_a_preset_or_a_default_set():
    preset = "experiment=controls row=control_denoise conv=ddc"
    for seed in (0, 1):
        fake_run("experiment=controls row=control_none conv=conv", seed, lambda _: 0.5)
    untreated = fake_run(f"{preset} eval.denoise=null conv.alpha=0.001", 0, lambda _: 0.5)
    untreated.update_manifest(overrides=preset.split())
    commands = dict(Report.of(Path("runs")).commands)
    own, other = (
        specs(*shlex.split(commands[f"cifar10 test: {row}"])[2:], multirun=True)[0].config
        for row in ("YOLOv11-cls DDC", "VGG16 Conv")
    )
    assert (own.conv.alpha, own.eval.denoise, own.seed) == (0.001, None, 1)
    assert (other.model.name, other.train.epochs) == ("vgg16", own.train.epochs)


def test_shunting_rows_name_their_beta_and_unusual_layers_and_precede_controls():
    for more in (
        "conv=conv eval.adapt_bn=true",
        "conv=conv",
        "conv=shunt",
        "conv=shunt conv.layers=all",
    ):
        arm(more, [0.5])
    (table,) = (t for t in Report.of(Path("runs")).tables if t.name.startswith("scores"))
    assert [" ".join(row[1:3]).strip() for row in table.rows] == [
        "Conv",
        "Shunting",
        "Shunting conv.layers=all",
        "Conv eval.adapt_bn=true",
    ]
    assert "β = 4.0" in " ".join(table.notes)


def test_a_hostile_name_stays_text_in_every_format():
    name, formula = "<b>&_%=1+1", "=1+1$\\x{"
    write("net.py", "")
    write("net.yaml", f"target: net.py:Net\nname: '{name}'")
    write("layer.yaml", f"target: net.py:Layer\nname: '{formula}'")
    for conv in ("conv", "ddc", "ddc conv.alpha=0.1", "layer.yaml"):
        arm(f"model=net.yaml conv={conv}", [0.5, 0.6], classes=(name, "$x^$"))
    arm("model=net.yaml noise.points=2", [0.5, 0.6], classes=(name, "$x^$"))
    write("runs/report/notes.txt", "mine")
    assert tables.main([]) == 0
    report = Path("runs/report")
    page = (report / "index.html").read_text(encoding="utf-8")
    assert (
        "&lt;b&gt;&amp;_%=1+1" in page
        and "<b>" not in page
        and "http" not in page.split("base64")[0]
    )
    assert r"\<b\>\&\_%=1+1" in (report / "tables/table_II.md").read_text(encoding="utf-8")
    for path in report.rglob("*.csv"):
        assert not any(
            cell.startswith("=") for row in csv.reader(path.open(encoding="utf-8")) for cell in row
        )
    frame = pd.read_csv(report / "scores.csv")
    assert set(frame["model"]) == {name} and {"conv.alpha", "nonfinite", "images"} <= set(frame)
    kinds = {path.stem.split("_")[0] for path in report.glob("figures/*.pdf")}
    assert kinds == {"bars", "gains", "training", "strength", "alpha", "confusion"}
    assert (report / "notes.txt").exists()

    latex = "".join(map(formats.latex, Report.of(Path("runs")).tables))
    assert r"\textless{}b\textgreater{}\&\_\%=1+1" in latex
    if shutil.which("pdflatex"):
        write(
            "all.tex",
            r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
            + latex
            + r"\end{document}",
        )
        assert (
            subprocess.run(
                ["pdflatex", "-halt-on-error", "all.tex"],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
            ).returncode
            == 0
        )


def test_the_released_reference_runs_open_whole():
    report = Report.of(ROOT / "runs" / "reference")
    assert not report.problems and len(report.records) >= 39
    assert all(record.history and record.scores for record in report.records)
