import shlex
from pathlib import Path

import numpy as np
import pytest
from fake_runs import arm, fake_run
from helpers import specs
from reading import report, table
from scipy import stats

from dendritic.cli.commands import commands_for
from dendritic.report.statistics import relative_difference
from dendritic.runs.identity import make_recipe, run_hash
from dendritic.studies import ddc


def test_the_papers_tables_through_our_table_1():
    for model in ddc.MODELS:
        numeral, unit = ("II", 100) if model.data == "cifar10" else ("III", 1)
        for conv in ("conv", "ddc"):
            printed = ddc.published().loc[numeral, model.title, conv]["mean"].astype(float) / unit
            fake_run(
                f"model={model.option} conv={conv}", 0, lambda noise, p=printed: p.get(noise, 1)
            )
    averages = {name: row["Average"][:6].strip() for name, row in table("table I").items()}
    assert (averages["EfficientNet-B0 DDC"], averages["YOLOv5 DDC"]) == ("+11.23", "+6.71")
    assert averages["YOLOv5 DDC, published"] == "+10.69"
    assert list(table("published disagreements")["YOLOv5 Gamma"].values())[2:] == ["35.10", "18.39"]
    assert table("table II")["VGG16 DDC, published"]["Gamma"] == "18.32 ± 0.7"


def test_there_is_one_table_ii_with_each_model_at_its_longest():
    arm("model=vgg16 train.epochs=1", [0.1]), arm("model=vgg16 train.epochs=5", [0.2])
    arm("model=yolo11n_cls", [0.3]), arm("model=yolo11n_cls data=digits", [0.4])
    arm("model=vgg16 train.noise=gamma", [0.5]), arm("model=resnet18", [0.6])
    measured = {k: (r["Epochs"], r["Clean"]) for k, r in table("table II").items() if r["Clean"]}
    assert measured == {"YOLOv11-cls Conv": ("200", "30.00"), "VGG16 Conv": ("5", "20.00")}
    assert "Not run: EfficientNet-B0." in report().paper_tables[0].notes


def test_a_partial_set_is_never_set_beside_the_paper_and_scores_near_zero_have_no_ratio():
    arm("model=yolov8n", [0.012], partial=True), arm("model=yolov8n conv=ddc", [0.02], partial=True)
    assert list(table("table IV")) == ["YOLOv8 Conv", "YOLOv8 DDC"]
    assert "Partial data set" in report().paper_tables[1].notes[0]
    assert table("table I")["YOLOv8 DDC"]["Average"].startswith("none")


def test_table_1_says_where_the_two_averages_part_ways():
    fake_run("conv=conv", 0, lambda noise: 0.1 if noise == "gamma" else 0.8)
    fake_run("conv=ddc", 0, lambda noise: 0.2 if noise == "gamma" else 0.76)
    row = table("table I")["VGG16 DDC"]
    assert row["Average"].startswith("+12.50 (far from") and row["Of the means"] == "-2.44"


def test_table_1_has_intervals_once_both_arms_have_the_same_seeds():
    arm("conv=conv", [0.5, 0.5, 0.5]), arm("conv=ddc", [0.52, 0.55])
    assert table("table I")["VGG16 DDC"]["Interval of the average"] == ""
    fake_run("conv=ddc", 2, lambda noise: 0.61)
    # With a constant baseline, each seed has a gain of its own: 4, 10 and 22%.
    expected = "{:+.2f} to {:+.2f}".format(*stats.ttest_1samp([4, 10, 22], 0).confidence_interval())
    row = table("table I")["VGG16 DDC"]
    assert row["Interval of the average"] == row["Interval of the means"] == expected


def test_the_interval_of_a_relative_gain_holds_the_true_gain_19_times_in_20():
    rng = np.random.default_rng(0)
    # Gains of 20 and 180%, so large that the baseline's own error matters.
    baseline = rng.normal([0.5, 0.2], 0.02, (3000, 3, 2))
    values = rng.normal([0.6, 0.56], 0.02, (3000, 3, 2))
    found = [relative_difference(*pair, 0).interval for pair in zip(baseline, values, strict=True)]
    assert np.mean([low < 100 < high for low, high in found]) == pytest.approx(0.95, abs=0.01)


def test_den_tables_share_one_run_and_den_is_compared_with_its_peers():
    for row, value in {
        "den": 0.9,
        "den_m2": 0.8,
        "linear_head": 0.7,
        "efficientnet_b0": 0.6,
    }.items():
        arm(f"experiment=den row={row}", [value])
    assert {table(f"den table {n}")["DEN, M = 6"]["F1 (%)"] for n in "123"} == {"90.00"}
    by_branches = [row["Accuracy (%)"] for row in table("den table 2").values()]
    assert by_branches == ["80.00", "missing", "90.00", "missing", "missing"]
    assert all("stand-in" in " ".join(found.notes) for found in report().paper_tables)
    compared = {c.against: c.primary.mean for c in report().comparisons if c.family.size == 2}
    assert compared == pytest.approx({"EfficientNet-B0 + linear head": 0.2, "EfficientNet-B0": 0.3})


def test_den_on_other_data_is_no_table_ii():
    for head in ("dendritic", "linear"):
        arm(f"model=den model.head={head} data=digits", [0.9])
    assert [found.number for found in report().paper_tables] == ["DEN Table 3"]


@pytest.mark.parametrize(
    ("preset", "first"), [("ddc_detection", "model=yolov8n conv=ddc"), ("den", "row=den_m2")]
)
def test_the_commands_for_absent_rows_complete_the_paper_under_the_same_protocol(preset, first):
    def hashes(*arguments):
        jobs = [spec.config for spec in specs(*arguments, multirun=True)]
        return [run_hash(make_recipe(job, "fp32", job.data.name, None)) for job in jobs]

    protocol = f"experiment={preset} data.image_size=64 train.augment.flip=0.2 train.epochs=2"
    done = [fake_run(f"{protocol} {first}", 0, lambda _: 0.5).manifest().hash]
    for _, command in commands_for(report().gaps, Path("runs")):
        done += hashes(*shlex.split(command)[2:])
    assert sorted(done) == sorted(hashes(*protocol.split(), "seed=0"))
