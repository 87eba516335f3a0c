import copy
import json
from pathlib import Path

import helpers
import numpy as np
import pytest
import torch
from helpers import (
    QUIET,
    config,
    metrics,
    runs,
    same_weights,
    score,
    small,
    snapshot,
    train,
    weights,
    write,
    write_class_folders,
)
from torch import nn
from torchvision.transforms.v2 import functional as transforms

from dendritic import ShuntingConv2d
from dendritic.models.build import build_model
from dendritic.models.folding import with_folded_batch_norm
from dendritic.scoring import adapt_batch_norm
from dendritic.tasks.classification import shift_and_flip
from dendritic.training.hardware import first_free
from dendritic.training.loop import epoch_steps
from dendritic.training.stepper import Stepper, learning_rate


def assembled(*arguments):
    model, task, data = helpers.assembled(*arguments)
    return model, task, data.splits["train"]


def test_a_job_learns_is_scored_and_is_then_skipped(scans, capsys):
    job = small(scans, "conv=ddc", "train.epochs=6")
    assert train(*job) == 0
    (run,) = runs()
    manifest, clean = run.manifest(), run.scores()[0]
    assert (manifest.status, manifest.kernel, manifest.classes) == (
        "trained",
        "numba",
        ["blue", "red"],
    )
    assert manifest.swapped_layers == list(manifest.gates) == ["0", "3", "6"]
    assert (len(run.scores()), clean.images, clean.metrics["accuracy"]) == (7, 8, 1.0)
    assert len(list(run.predictions.iterdir())) == 7 and not run.checkpoint.exists()
    before = snapshot("runs")
    assert train(*job) == 0 and "skipped" in capsys.readouterr().out
    assert snapshot("runs") == before


@pytest.mark.parametrize(
    ("model", "convolutions"),
    [("vgg16", 13), ("efficientnet_b0", 81), ("yolo11n_cls", 39), ("den", 81)],
)
def test_both_arms_start_alike_and_folding_changes_no_output(model, convolutions):
    (plain, _), (dendritic, swapped) = (
        build_model(config(f"model={model}", f"conv={c}"), 10) for c in ("conv", "ddc")
    )
    assert len(swapped) == convolutions
    torch.testing.assert_close(plain.state_dict(), dendritic.state_dict(), rtol=0, atol=0)
    x = torch.randn(4, 3, 32, 32)
    assert dendritic(x).shape == (4, 10)
    folded = with_folded_batch_norm(dendritic, config(f"model={model}", "conv=ddc"))
    torch.testing.assert_close(folded(x), dendritic.eval()(x), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("model", ["vgg16", "yolo11n_cls"])
def test_folding_keeps_the_shunting_gate(model):
    settings, x = config(f"model={model}", "conv=shunt"), torch.randn(4, 3, 32, 32)
    network, swapped = build_model(settings, 10)
    stems = [
        n.get_submodule(*swapped) for n in (network, with_folded_batch_norm(network, settings))
    ]
    norm = next(m for m in network.modules() if isinstance(m, nn.BatchNorm2d)).eval()
    assert isinstance(stems[1], ShuntingConv2d)
    torch.testing.assert_close(stems[1](x), norm(stems[0](x)))


def test_the_default_alpha_survives_noise_that_a_positive_one_does_not():
    """Noise moves the digits' black background far outside what batch norm was fitted to."""
    job = [
        "experiment=demo",
        "row=demo_den",
        "conv=ddc",
        "train.epochs=10",
        "noise=gamma",
        "seed=0",
    ]
    assert train(*job, *QUIET) == train(*job, *QUIET, "conv.alpha=0.001", "runs_dir=positive") == 0
    (default,), (positive,) = runs("runs/demo")[0].scores(), runs("positive")[0].scores()
    assert default.nonfinite == 0 < positive.nonfinite
    assert "a negative conv.alpha" in positive.details["nonfinite_cause"]


def test_seeds_repeat_and_jobs_of_a_sweep_do_not_touch_each_other(scans):
    assert train("-m", *small(scans, "conv=ddc,conv", "data.image_size=24,16", "seed=1,0")) == 0
    assert train(*small(scans, "runs_dir=alone", "workers=2")) == 0
    (alone,) = runs("alone")
    twins = [run for run in runs() if same_weights(run, alone)]
    assert [twin.folder.name for twin in twins] == [alone.folder.name]
    assert metrics(twins[0]) == metrics(alone)


def test_alpha_zero_sees_convs_batches_and_ends_at_its_weights(scans):
    assert (
        train("-m", *small(scans, "conv=ddc,conv", "conv.alpha=0", "seed=0", "train.optimizer=sgd"))
        == 0
    )
    torch.testing.assert_close(*map(weights, runs()), atol=1e-4, rtol=1e-3)


def test_streaming_trains_as_the_resident_set_does(scans, monkeypatch):
    train(*small(scans, "runs_dir=resident"))
    monkeypatch.setattr("dendritic.tasks.classification.RESIDENT_BYTES", 0)
    monkeypatch.setenv("DENDRITIC_CACHE_GB", "0")
    train(*small(scans))
    assert same_weights(*runs(), *runs("resident"))


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_a_step_matches_a_textbook_loop(scans, optimizer):
    options = [
        f"train.optimizer={optimizer}",
        "train.weight_decay=0.1",
        "train.clip=0.05",
        "model.args.dropout=0",
    ]
    model, task, split = assembled(*small(scans, *options))
    textbook, stepper = copy.deepcopy(model), Stepper(model, task, "fp32")
    groups = [{"params": [p], "weight_decay": 0.1 * (p.dim() > 1)} for p in textbook.parameters()]
    theirs = (
        torch.optim.SGD(groups, 0.01, 0.9) if optimizer == "sgd" else torch.optim.Adam(groups, 0.01)
    )
    for batch in task.feed(split)(0, np.split(np.arange(32), 4)):
        stepper([batch], 0.01)
        theirs.zero_grad()
        nn.functional.cross_entropy(textbook(batch["img"]), batch["labels"]).backward()
        nn.utils.clip_grad_norm_(textbook.parameters(), 0.05)
        theirs.step()
    torch.testing.assert_close(model(batch["img"]), textbook(batch["img"]), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("optimizer", "precision"), [("sgd", "fp32"), ("adam", "bf16"), ("sgd", "fp16")]
)
def test_an_infinite_step_leaves_no_trace(scans, optimizer, precision):
    model, task, split = assembled(*small(scans, f"train.optimizer={optimizer}", "conv=ddc"))
    stepper, (batch,) = Stepper(model, task, precision), task.feed(split)(0, [np.arange(12, 20)])
    before = {k: v.clone() for k, v in model.state_dict().items() if v.is_floating_point()}
    assert stepper([batch | {"img": batch["img"] * torch.inf}], 0.1).tolist() == [0, 0, 1]
    assert all(torch.equal(value, model.state_dict()[key]) for key, value in before.items())
    assert [stepper([batch], 0.1) for _ in range(6)][-1][1:].tolist() == [8, 0]
    assert all(value.isfinite().all() for value in model.state_dict().values())


def test_divergence_names_the_layer_and_does_not_stop_the_sweep(scans, capsys):
    sweep = ["-m", *small(scans, "conv=ddc", "conv.alpha=1e38,0.001", "seed=0")]
    for _ in range(2):
        assert train(*sweep) == 1
        error = capsys.readouterr().err
        assert "not finite is 0." in error and "conv.alpha=" in error and "Traceback" not in error
        assert sorted(run.status for run in runs()) == ["diverged", "trained"]


@pytest.mark.parametrize("count", [(6, 5), (2, 1)])
def test_tiny_sets_with_a_one_pixel_map_finish(count):
    for seed, (name, images) in enumerate(zip("ab", count, strict=True)):
        write_class_folders("set", [name], images, seed)
    assert train(*small("set", "data.image_size=8", "train.batch_size=4")) == 0
    (run,) = runs()
    assert run.scores()[0].images + run.manifest().data.images["train"] == sum(count)


def test_every_image_is_seen_once_an_epoch_and_never_alone():
    settings = config("train.batch_size=4", "train.accumulate=2")
    for images in range(2, 14):
        passes = [indices for step in epoch_steps(settings, images, 0) for indices in step]
        assert sorted(np.concatenate(passes)) == list(range(images)) and min(map(len, passes)) > 1


def test_schedule_matches_torchs_cosine():
    optimizer = torch.optim.SGD([torch.zeros(1)], 0.001)
    schedule, settings = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 20), config().train
    for step in range(20):
        assert learning_rate(settings, step, 20) == pytest.approx(schedule.get_last_lr()[0])
        optimizer.step()
        schedule.step()


@pytest.mark.parametrize("schedule", ["linear", "constant"])
def test_warm_up_and_final_rate_match_torchs_schedulers(schedule):
    final = ["train.final_lr=0.1"] if schedule == "linear" else []
    settings = config(f"train.schedule={schedule}", "train.warmup=0.2", *final).train
    optimizer, line = torch.optim.SGD([torch.zeros(1)], 0.001), torch.optim.lr_scheduler.LinearLR
    parts = [line(optimizer, 1 / 4, 1, 3), line(optimizer, 1, 0.1 if final else 1, 20)]
    for step in range(20):
        assert learning_rate(settings, step, 20) == pytest.approx(optimizer.param_groups[0]["lr"])
        optimizer.step()
        for part in parts:
            part.step()


def test_cosine_ends_at_the_final_rate():
    assert learning_rate(config("train.final_lr=0.1").train, 20, 20) == pytest.approx(0.0001)


def test_accumulated_passes_make_the_whole_batchs_step(scans):
    write(
        "plain.py",
        "from torch import nn\nNet = lambda num_classes: nn.Sequential(nn.Conv2d(3, num_classes, 16), nn.Flatten())",
    )
    job = small(
        scans,
        f"model={write('plain.yaml', 'target: plain.py:Net')}",
        "train.optimizer=sgd",
        "train.batch_size=10",
        "noise=clean",
    )
    assert train("-m", *job, "train.accumulate=1,3", "seed=0") == 0
    torch.testing.assert_close(*map(weights, runs()))
    initial = build_model(config(*job), 2)[0].state_dict()
    assert not torch.allclose(weights(runs()[0])["0.weight"], initial["0.weight"], atol=1e-3)


def test_batch_augmentation_matches_torchvision():
    images = torch.randint(1, 255, (2, 8, 8, 3), dtype=torch.uint8)
    ours = shift_and_flip(
        images, torch.tensor([[-2, 1], [0, 2]]), torch.tensor([[False], [True]]), 2
    )
    first, second = images.permute(0, 3, 1, 2)
    expected = [
        transforms.crop(first, -2, 1, 8, 8),
        transforms.hflip(transforms.crop(second, 0, 2, 8, 8)),
    ]
    assert torch.equal(ours.permute(0, 3, 1, 2), torch.stack(expected))


def test_gradient_checkpointing_changes_no_weight_or_statistic(scans):
    job = ["model=test_resnet", "model.head=dendritic", "conv=ddc", "noise=clean"]
    for choice in ("true", "false"):
        assert (
            train(*small(scans, *job, f"train.checkpointing={choice}", f"runs_dir=./{choice}")) == 0
        )
    assert same_weights(*runs("true"), *runs("false"))


def test_a_compiled_run_saves_plain_weights(scans, monkeypatch):
    compile_ = torch.compile
    monkeypatch.setattr(torch, "compile", lambda model: compile_(model, backend="eager"))
    assert train(*small(scans, "conv=ddc", "train.compile=true", "runs_dir=compiled")) == 0
    assert train(*small(scans, "conv=ddc")) == 0
    assert same_weights(*runs(), *runs("compiled"))


def test_scoring_again_adds_conditions_and_changes_no_weight(scans, capsys):
    assert score(*small(scans)) == 1 and "no trained run" in capsys.readouterr().err
    train(*small(scans, "noise=clean"))
    (run,) = runs()
    before = run.weights.read_bytes()
    assert score(*small(scans, "noise=poisson", "noise.strength=0")) == 0
    clean, silent = sorted(run.predictions.iterdir())
    assert clean.read_bytes() == silent.read_bytes()
    assert (
        score(
            *small(scans, "noise=gamma", "noise.points=3", "eval.adapt_bn=true", "eval.denoise=tv")
        )
        == 0
    )
    points = sorted(s.condition.ranges for s in run.scores() if s.condition.adapt_bn)
    assert [(scale[0], shape[0]) for scale, shape in points] == [
        (0.08, 1.5),
        (0.15, 3.5),
        (0.22, 5.5),
    ]
    assert run.weights.read_bytes() == before


def test_noise_is_the_same_in_pixel_space_under_any_normalisation(scans):
    from dendritic.data.treatments import Treatment

    seen = []
    for mean, std in [(0.0, 1.0), (0.5, 0.2)]:
        _, task, split = assembled(
            *small(scans, f"data.mean={[mean] * 3}", f"data.std={[std] * 3}")
        )
        images = task.prepare(split, [Treatment("gaussian", ((0.1, 0.1),))])[0]
        seen.append(next(task.inputs(images))[1] * std + mean)
    torch.testing.assert_close(*seen)


def test_adapted_batch_norm_has_the_scored_images_mean(scans):
    model, task, split = assembled(*small(scans))
    images = task.prepare(split)[0]
    features = model[0](torch.cat([x for _, x in task.inputs(images)]))
    adapted = adapt_batch_norm(model, task, images)
    torch.testing.assert_close(
        adapted[1].running_mean, features.mean((0, 2, 3)), atol=1e-5, rtol=1e-4
    )
    assert not model[1].running_mean.any()


def test_training_noise_and_validation_curves(scans):
    job = small(scans, "data.val_fraction=0.2", "eval.split=val")
    assert train("-m", *job, "eval.every=1", "train.noise=[],[gaussian,gamma]", "seed=0") == 0
    assert not same_weights(*runs())
    assert all(entry.validation is not None for run in runs() for entry in run.history())
    assert {s.condition.split for run in runs() for s in run.scores()} == {"val"}
    train(*job, "runs_dir=unwatched")
    assert any(same_weights(run, *runs("unwatched")) for run in runs())


def test_silent_somas_are_counted_as_ties_and_marked_collapsed(scans):
    _, task, split = assembled(*small(scans))
    result = task.score(np.zeros((len(split), 2)), split)
    assert (result.flags, result.details["ties"]) == (["collapsed"], len(split))


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_the_published_head_learns(seed):
    job = [
        "model=test_resnet",
        "model.head=dendritic",
        "data=digits",
        "noise=clean",
        "train.epochs=4",
    ]
    assert train(*job, f"seed={seed}", *QUIET) == 0
    assert runs()[0].scores()[0].metrics["accuracy"] > 0.5


def test_pretrained_weights_bring_their_own_normalisation_and_identity(scans):
    import timm
    from safetensors.torch import save_file

    job = [
        "model=test_resnet",
        "model.pretrained=true",
        "model.weights=hub.safetensors",
        "conv=ddc",
    ]
    for _ in range(2):
        source = timm.create_model("test_resnet")
        save_file(source.state_dict(), "hub.safetensors")
        assert torch.equal(build_model(config(*job), 2)[0].conv1[0].weight, source.conv1[0].weight)
        assert train(*small(scans, *job, "noise=clean", "train.epochs=1")) == 0
    assert [run.manifest().normalisation for run in runs()] == [([0.5] * 3, [0.5] * 3)] * 2


def test_the_plan_lists_each_run_and_writes_nothing(scans, capsys):
    train(*small(scans))
    before = snapshot("runs")
    assert (
        train("-m", "--plan", *small(scans, "conv=conv,ddc", "conv.alpha=0.1,0.2", "seed=0")) == 0
    )
    assert "1 done, 0 partial, 0 failed, 2 to do" in capsys.readouterr().out
    assert train("-m", "--plan", *small(scans, "eval.adapt_bn=false,true", "seed=0")) == 0
    assert "0 done, 1 partial" in capsys.readouterr().out
    assert snapshot("runs") == before


def test_jobs_spread_over_free_cards():
    claims = [first_free(["a", "b"]) for _ in range(3)]
    assert [index for index, _ in claims] == [0, 1, 0]
    claims[1][1].release()
    assert first_free(["a", "b"])[0] == 1


def test_a_folder_from_a_newer_release_is_refused(scans, capsys):
    train(*small(scans))
    path = Path(runs()[0].folder, "manifest.json")
    write(path, json.dumps(json.loads(path.read_bytes()) | {"format_version": 99}))
    assert train(*small(scans)) == 1 and "newer dendritic" in capsys.readouterr().err


def test_a_run_begun_under_auto_precision_is_found_on_another_machine(scans, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("dendritic.training.hardware.resolve_precision", lambda _: "bf16")
        assert train(*small(scans)) == 0
    assert train(*small(scans)) == 0 and len(runs()) == 1
    assert train(*small(scans, "train.precision=fp32")) == 0 and len(runs()) == 2
