"""Bringing a trained model: scoring it as it is, fine-tuning it, and doing both from Python."""

import csv
import os
import runpy
import shutil
from copy import deepcopy
from pathlib import Path

import hydra
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import (
    QUIET,
    ROOT,
    SMALL_NET,
    assembled,
    config,
    metrics,
    runs,
    same_weights,
    score,
    small,
    train,
    weights,
    write,
    write_boxes,
    write_class_folders,
    write_image,
)
from hydra.core.global_hydra import GlobalHydra
from PIL import Image
from reading import report
from safetensors.torch import save_file
from scipy.stats import ttest_rel
from sklearn.metrics import balanced_accuracy_score
from torch.nn import functional as F

import dendritic
from dendritic.cli import housekeeping, tables
from dendritic.cli.progress import JobProgress
from dendritic.data import forget_datasets
from dendritic.errors import DendriticError
from dendritic.metrics.classification import classification_scores, warning_signs
from dendritic.models import yolo
from dendritic.models.checkpoints import read_checkpoint
from dendritic.training import loop

SmallNet = runpy.run_path(str(ROOT / "examples/small_net.py"))["SmallNet"]
MEAN, STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
AS_IT_IS = ["train.epochs=0", "noise=clean", "eval.probabilities=true"]


@pytest.fixture
def net():
    torch.manual_seed(0)
    model = SmallNet(2, **config(*small(".")).model.args)
    model(torch.randn(8, 3, 16, 16) * 2 + 1)  # moves batch norm's statistics
    return model.eval()


def predictions(run):
    (file,) = run.predictions.glob("*.csv")
    return list(csv.DictReader(file.read_text(encoding="utf-8").splitlines()))


def own_chances(model, root, rows):
    files = [Image.open(Path(root, row["image"])).resize((16, 16), 2) for row in rows]
    x = torch.tensor(np.stack(files)).permute(0, 3, 1, 2) / 255
    return model((x - MEAN) / STD).softmax(1).detach()


@pytest.mark.parametrize(
    "save",
    [
        lambda net: torch.save(net.state_dict(), "w"),
        lambda net: save_file(net.state_dict(), "w"),
        lambda net: torch.save(
            {"model": torch.nn.DataParallel(net).state_dict(), "at": Path()}, "w"
        ),
        lambda net: torch.save({"state_dict": net.state_dict(prefix="net._orig_mod.")}, "w"),
        lambda net: torch.save(torch.nn.Sequential(*net), "w"),
    ],
)
def test_untouched_weights_score_every_image_once_as_the_model_itself_does(scans, net, save):
    save(net)
    assert train("-m", *small(scans, *AS_IT_IS, "model.weights=w")) == 0
    (run,) = runs()
    rows = predictions(run)
    assert (
        len(rows) == len(list(scans.rglob("*.png"))) and run.manifest().names["data"] == scans.name
    )
    found = torch.tensor([[float(row["p(blue)"]), float(row["p(red)"])] for row in rows])
    torch.testing.assert_close(found, own_chances(net, scans, rows), atol=1e-5, rtol=0)
    assert all(torch.equal(t, net.state_dict()[key]) for key, t in weights(run).items())


def test_no_code_in_a_checkpoint_runs(net):
    class Payload:
        def __reduce__(self):
            return shutil.copy, ("a.pt", "ran")

    write("a.pt", "")
    torch.save({"state_dict": net.state_dict(), "hook": Payload()}, "w.pt")
    assert read_checkpoint(Path("w.pt")).tensors.keys() == net.state_dict().keys()
    assert not Path("ran").exists()


def test_classes_are_matched_by_name_and_never_guessed(net, capsys):
    write_class_folders("set", ["b", "Z"], 4)
    torch.save(net.state_dict(), "plain.pt")
    assert train(*small("set", *AS_IT_IS, "model.weights=plain.pt")) == 1
    assert "sorted in two ways" in capsys.readouterr().err
    torch.save({"state_dict": net.state_dict(), "classes": ["x", "y"]}, "other.pt")
    assert train(*small("set", *AS_IT_IS, "model.weights=other.pt")) == 1
    assert "no class called b, Z" in capsys.readouterr().err

    shutil.rmtree("set/Z")
    torch.save({"state_dict": net.state_dict(), "classes": ["z", "b"]}, "named.pt")
    assert train(*small("set", *AS_IT_IS, "model.weights=named.pt")) == 0
    (run,) = runs()
    expected = own_chances(net, "set", predictions(run)).argmax(1).float().mean()
    assert run.scores()[0].main_metric == pytest.approx(expected) and not run.scores()[0].concerns


def test_a_runs_weights_get_its_own_scores_and_its_seeds_share_a_row(scans, capsys):
    assert train("-m", *small(scans, "seed=0,1", "runs_dir=first")) == 0
    files = ",".join(str(run.weights) for run in runs("first"))
    again = small(scans, "train.epochs=0", f"model.weights={files}")
    assert train("-m", *again, "conv=conv,shunt") == 0
    before, after = dendritic.read_scores("first"), dendritic.read_scores("runs", "conv=conv")
    columns = ["seed", "content", "noise", "metric", "value"]
    assert sorted(before[columns].values.tolist()) == sorted(after[columns].values.tolist())
    assert tables.main(["runs", "-q"]) == 0
    assert "2 seeds" in " ".join(capsys.readouterr().out.split()).partition("against Conv")[2]


def test_a_layer_added_after_training_is_compared_with_the_runs_it_came_from(scans, capsys):
    assert train("-m", *small(scans, "seed=0,1", "train.noise=[],[gaussian]")) == 0
    pattern = "model.weights=runs/*-conv-*/weights.pt"
    assert train("-m", *small(scans, "train.epochs=0", pattern, "conv=conv,denoising")) == 0
    found = report()
    assert len(found.boards[0].rows) == 4 and not found.gaps
    for comparison in found.comparisons:
        for seed, added in comparison.row.records.items():
            parent = comparison.baseline.records[seed]
            assert parent.history and same_weights(added.run, parent.run)
    assert [c.primary.pairs for c in found.comparisons] == [2, 2]
    assert "Denoising, added after training against Conv" in found.findings[0].subject
    assert train(*small(scans, "train.epochs=0", "model.weights=nowhere/*.pt")) == 2
    assert "no file matches" in capsys.readouterr().err


@pytest.mark.parametrize("setting", ["train.keep=best", "data.test_fraction=0.3"])
def test_an_added_layer_meets_its_parents_images_and_never_a_retrained_parent(setting):
    write_class_folders("set", count=10)
    assert train(*small("set", "data.val_fraction=0.2", setting)) == 0
    (parent,) = runs()
    added = ["train.epochs=0", f"model.weights={parent.weights}", "conv=shunt"]
    assert train(*small("set", *added)) == 0
    (comparison,) = report().comparisons
    assert comparison.baseline.records[0].run.folder == parent.folder
    parent.update_manifest(files=parent.manifest().files | {"weights.pt": "other"})
    assert not report().comparisons and "trained again" in report().problems[0]


def test_the_robust_preset_is_noise_training_with_the_stem_added_afterwards(scans):
    assert train(*small(scans, "experiment=robust", "noise=poisson", "runs_dir=preset")) == 0
    assert train(*small(scans, "train.noise=gaussian", "noise=clean", "runs_dir=plain")) == 0
    (plain,), (preset,) = runs("plain"), runs("preset")
    added = ["train.epochs=0", f"model.weights={plain.weights}", "conv=denoising", "noise=poisson"]
    assert train(*small(scans, *added, "eval.adapt_bn=true")) == 0
    assert same_weights(plain, preset) and metrics(runs()[0]) == metrics(preset)
    assert report().records[0].arm == report("preset").records[0].arm


def test_given_weights_are_compared_image_by_image():
    job = ["model=small_cnn", "data=digits", "data.limit=200", *QUIET]
    assert train(*job, "train.epochs=3", "train.batch_size=16", "noise=clean", "runs_dir=a") == 0
    shutil.copy(runs("a")[0].weights, "mine.pt")
    assert train("-m", *job, "train.epochs=0", "model.weights=mine.pt", "conv=conv,denoising") == 0

    def shares(run):
        files = [f for f in run.predictions.glob("*.csv") if "clean" not in f.name]
        return np.mean([t.prediction == t.label for t in map(pd.read_csv, files)], 0)

    plain, stem = map(shares, runs())
    (comparison,) = report().comparisons
    expected = ttest_rel(stem, plain).confidence_interval()
    assert comparison.primary.interval == pytest.approx(tuple(expected))
    assert "200 images, for these weights only" in report().findings[0].text


def test_other_classes_get_a_new_head_and_nothing_else_may_differ(net, capsys):
    three = write_class_folders("three", ["a", "b", "c"], 6)
    torch.save(net.state_dict(), "w.pt")
    assert train(*small(three, "model.weights=w.pt", "noise=clean", "train.freeze=[0,1]")) == 0
    assert f"Loaded {len(net.state_dict()) - 2} tensors" in capsys.readouterr().err
    trained, given = weights(runs()[0]), net.state_dict()
    assert {key[0] for key in given if torch.equal(trained[key], given[key])} == {"0", "1"}
    assert train(*small(three, "model.weights=w.pt", "model.args.width=3")) == 1
    assert "does not fit" in capsys.readouterr().err


def test_the_best_epoch_is_kept_and_a_sweep_names_its_winner(capsys):
    job = [f"model={ROOT}/examples/small_net.yaml", "data=digits", "data.limit=200", *QUIET]
    job += [
        "data.image_size=16",
        "data.val_fraction=0.2",
        "train.epochs=4",
        "noise=clean",
        "seed=0",
    ]
    job += ["train.keep=best", "train.schedule=constant", "eval.split=val"]
    assert train("-m", *job, "train.lr=1e-9,0.1") == 0
    said = capsys.readouterr()
    assert "validation loss" in said.err and "train.lr=0.1 is the best of 2" in said.out
    for run in runs():
        curve = [entry.validation for entry in run.history()]
        assert run.scores()[0].main_metric == max(curve) == curve[run.manifest().kept_epoch - 1]


def test_an_earlier_best_epoch_survives_a_resume(scans, monkeypatch):
    job = small(scans, "noise=clean", "data.val_fraction=0.2", "train.schedule=constant")
    assert train(*job, "train.epochs=1", "runs_dir=short") == 0
    monkeypatch.setattr(loop, "best_epoch", lambda history: 1)
    with monkeypatch.context() as patch:
        patch.setattr(JobProgress, "epoch_done", lambda *_: 1 / 0)
        assert train(*job, "train.keep=best") == 1
    assert train(*job, "train.keep=best") == 0
    assert same_weights(runs()[0], runs("short")[0]) and len(runs()[0].history()) == 2


def test_imbalance_misleads_neither_way():
    labels, names = np.repeat([0, 1], [108, 12]), ["healthy", "ill"]
    guesses = np.repeat([0, 1, 0], [106, 10, 4])
    sound = classification_scores(np.eye(2)[guesses], labels)
    assert sound["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(labels, guesses))
    assert warning_signs(sound, names) == []
    blind = classification_scores(np.eye(2)[np.zeros(120, int)], labels)
    assert warning_signs(blind, names) == ["collapsed"]
    labels, guesses = np.repeat([0, 1, 2], [50, 50, 6]), np.repeat([0, 1], [50, 56])
    rare = classification_scores(np.eye(3)[guesses], labels)
    assert warning_signs(rare, [*names, "grave"]) == ["with grave never found"]


def test_class_weights_weigh_each_class_alike():
    write_class_folders("set", ["a"], 20), write_class_folders("set", ["b"], 5, seed=1)
    model, task, data = assembled(*small("set", "train.class_weights=balanced"))
    batch = next(task.feed(data.splits["train"])(0, [np.arange(20)]))
    logits, labels = torch.randn(20, 2), batch["labels"]
    by_class = [F.cross_entropy(logits[labels == c], labels[labels == c]) for c in (0, 1)]
    torch.testing.assert_close(task.loss(logits, batch, model) / 20, sum(by_class) / 2)


def test_the_positive_class_and_noise_after_the_resize_need_no_training():
    for number in range(12):
        write_image(f"set/{'ab'[number % 2]}/{number}.png", number, (64, 64), (64, 64, 64))
    job = small("set", "noise=gaussian", "noise.clean=true", "noise.strength=0.1")
    assert train(*job) == score(*job, "eval.positive=a", "noise.after_resize=true") == 0
    (run,) = runs()
    before, after = sorted(s.details["psnr"] for s in run.scores() if s.suite)[::-1]
    assert after == pytest.approx(20, abs=0.5) and before > 30
    frame = dendritic.read_scores().query("noise == 'clean'")
    recalls = frame.query("metric == 'recall'").set_index("positive").value
    assert recalls[["a", "b"]].mean() == frame.query("metric == 'balanced_accuracy'").value.iloc[0]


def test_python_calls_work_twice_and_beside_the_callers_hydra(scans, net):
    net.train()
    before, state = deepcopy(net.state_dict()), torch.get_rng_state()
    data = ["data=folder", f"data.root={scans}", "data.image_size=16", "noise=clean"]
    with hydra.initialize(version_base=None):
        own = GlobalHydra.instance().hydra
        frame = dendritic.train(*small(scans, "noise=clean", "seed=0", "conv=ddc,conv"))
        scored = dendritic.evaluate(net, *data, "conv=conv,shunt")
        assert GlobalHydra.instance().hydra is own
    assert sorted(frame.value) == sorted(dendritic.read_scores().value) and len(runs()) == 2
    assert net.training and type(net[0]) is torch.nn.Conv2d
    assert all(torch.equal(before[key], t) for key, t in net.state_dict().items())
    assert torch.equal(state, torch.get_rng_state())

    rows = [{"image": path} for path in sorted(scans.absolute().rglob("*.png"))]
    labels = torch.tensor([row["image"].parent.name == "red" for row in rows])
    expected = (own_chances(net.eval(), ".", rows).argmax(1) == labels).float().mean()
    assert scored.query("conv == 'conv' and metric == 'accuracy'").value.item() == expected
    again = dendritic.evaluate(runs()[0].folder, f"model={SMALL_NET}", "noise=gamma")
    assert set(again.noise) == {"gamma"}
    with pytest.raises(DendriticError, match="for 3 classes"):
        dendritic.evaluate(net, *data, f"data.root={write_class_folders('abc', 'abc', 2)}")


def test_runs_are_listed_and_redone_without_losing_the_earlier(scans, capsys):
    job = small(scans, "noise=clean")
    assert train(*job) == train(*job, "train.lr=0.02") == 0
    earlier = {run.manifest().wandb_id for run in runs()}
    assert train(*job, "--redo") == 0
    assert len(earlier & {run.manifest().wandb_id for run in runs()}) == 1
    assert runs("runs/.replaced")[0].manifest().wandb_id in earlier
    capsys.readouterr()
    assert housekeeping.main([]) == 0
    lines = capsys.readouterr().out.splitlines()[2:]
    for line, run in zip(lines, runs(), strict=True):
        lr = run.manifest().recipe["train"]["lr"]
        assert all(
            text in line for text in ("done", f"lr={lr}", f"{run.scores()[0].main_metric:.4f}")
        )


def test_an_ultralytics_checkpoint_is_scored_and_fine_tuned(capsys):
    network = yolo.build("yolov5n", 80)
    network.names = {0: "dog", 1: "cat"} | {number: f"thing {number}" for number in range(2, 80)}
    torch.save({"model": None, "ema": network.half(), "train_args": {"imgsz": 64}}, "best.pt")
    write_boxes("set/images/val", "set/labels/val", 3)
    write("set/data.yaml", "train: images/train\nval: images/val\nnames: [cat, dog]")
    job = ["model=yolov5n", "model.weights=best.pt", "data=set/data.yaml", "noise=clean", *QUIET]
    assert train(*job, "train.epochs=0") == 0
    (run,) = runs()
    assert run.manifest().classes[:2] == ["dog", "cat"] and run.scores()[0].images == 3
    assert run.manifest().recipe["data"]["image_size"] == 64
    assert all(torch.equal(t, network.state_dict()[key].to(t)) for key, t in weights(run).items())

    assert train(*job) and "images/train does not exist" in capsys.readouterr().err
    write_boxes("set/images/train", "set/labels/train", 4)
    forget_datasets()
    model, _, _ = assembled(*job)
    assert model.model[-1].nc == 2
    assert torch.equal(model.model[0].conv.weight, network.model[0].conv.weight.float())
    assert train(*job, "model=yolov8n", "train.epochs=0") == 1


def test_the_example_goes_from_a_model_to_its_table(monkeypatch):
    import timm

    ids = timm.data.ImageNetInfo().label_names()
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained: create("test_resnet"))
    monkeypatch.setattr("sys.argv", ["", os.fspath(write_class_folders("set", ids[5:7], 2))])
    table = runpy.run_path(str(ROOT / "examples/pretrained.py"))["table"]
    assert table.shape == (2, 7) and table.notna().all(axis=None)


def test_pretrained_yolo_is_downloaded_once_and_takes_plain_pixels(monkeypatch, scans):
    asked, network = [], yolo.build("yolo11n-cls", 3)
    network.names = dict(enumerate(["green", "red", "blue"]))
    network._forward_hooks.clear()

    def download(url, path):
        asked.append(url)
        torch.save({"model": network, "train_args": {"imgsz": 32}}, path)

    monkeypatch.setenv("DENDRITIC_CACHE", str(Path("cache").absolute()))
    monkeypatch.setattr(torch.hub, "download_url_to_file", download)
    job = ["model=yolo11n_cls", "model.pretrained=true", "data=folder", f"data.root={scans}"]
    assert train(*job, *AS_IT_IS, *QUIET) == 0
    (run,), (url,) = runs(), asked
    first = predictions(run)[0]
    image = np.array(Image.open(scans / first["image"]).resize((32, 32), 2))
    chances = network.eval()(torch.tensor(image).permute(2, 0, 1)[None] / 255)[0]
    assert url.endswith("/yolo11n-cls.pt")
    assert float(first["p(red)"]) == pytest.approx(chances[0, 1].item(), abs=1e-5)
