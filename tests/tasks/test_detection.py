import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    QUIET,
    assembled,
    config,
    runs,
    same_weights,
    score,
    train,
    write,
    write_boxes,
    write_image,
)
from PIL import Image

from dendritic import DendriticConv2d, add_noise, load_run
from dendritic.data.treatments import Treatment
from dendritic.job.finding import Job
from dendritic.models.build import build_model
from dendritic.noise import parameter_ranges
from dendritic.scoring import batch_norms

SCENES = ["model=yolov8n", "data=digit_scenes", *QUIET]


@pytest.fixture
def sideways_photos():
    """Upright they are 64 wide and 128 tall, with a red patch at x 8-40, y 80-112."""
    exif = Image.Exif()
    exif[0x0112] = 6
    for index in range(4):
        upright = np.full((128, 64, 3), 4 * index, np.uint8)
        upright[80:112, 8:40] = (255, 0, 0)
        Image.fromarray(np.rot90(upright)).save(
            write(f"voc/{index}.jpg", ""), exif=exif, quality=98, subsampling=0
        )
        corners = "<xmin>9</xmin><ymin>81</ymin><xmax>40</xmax><ymax>112</ymax>"
        thing = f"<object><name>patch</name><bndbox>{corners}</bndbox></object>"
        write(f"voc/{index}.xml", f"<annotation>{thing}</annotation>")
    return ["model=yolov8n", "data=voc", "data.root=voc", *QUIET]


def red_box(image):
    rows, cols = torch.nonzero((image[0] > 0.6) & (image[2] < 0.4)).T
    return torch.stack([cols.min(), rows.min(), cols.max() + 1, rows.max() + 1]).float()


def finds_red(x):
    """A stand-in detector, in ultralytics' output format."""
    corners = torch.stack([red_box(image) for image in x])
    boxes = torch.cat([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]], 1)
    return torch.cat([boxes, torch.ones(len(x), 1)], 1)[..., None], {
        "scores": torch.ones(len(x), 1, 1)
    }


@pytest.mark.parametrize("size", [96, 160])
def test_boxes_cover_the_object_in_training_and_in_scoring(sideways_photos, size):
    _, task, data = assembled(
        *sideways_photos,
        f"data.image_size={size}",
        "train.augment.mosaic=0",
        "train.augment.hsv=[0,0,0]",
        "train.augment.scale=0.1",
        "train.augment.shift=0",
    )
    for batch in task.feed(data.splits["train"])(0, [np.arange(3)]):
        for image, (x, y, width, height) in zip(batch["img"], batch["bboxes"] * size, strict=True):
            expected = torch.stack([x - width / 2, y - height / 2, x + width / 2, y + height / 2])
            torch.testing.assert_close(red_box(image), expected, atol=1.6, rtol=0)
    test = data.splits["test"]
    for images in task.prepare(test, [Treatment(), Treatment("gaussian", ((0.02, 0.02),))]):
        found = task.predict(finds_red, images)
        assert found[0][0, :4] == pytest.approx([8, 80, 40, 112], abs=1.5)
        assert task.score(found, test).metrics["map50"] == 1


def test_the_detector_receives_exactly_the_noisy_pixels():
    _, task, data = assembled(*SCENES, "data.limit=4")
    test = data.splits["test"]
    images = task.prepare(test, [Treatment("poisson", parameter_ranges("poisson"))])[0]
    received = next(task.inputs(images))[1].permute(0, 2, 3, 1) * 255
    assert (received.round().numpy() == add_noise(test.images, "poisson")).all()


@pytest.mark.parametrize("model", ["yolo11n", "yolov8n", "yolov5n"])
def test_every_convolution_but_the_box_decoder_is_swapped(model):
    network, swapped = build_model(config(f"model={model}", "conv=ddc"), 20)
    plain = [name for name, layer in network.named_modules() if type(layer) is torch.nn.Conv2d]
    assert len(swapped) > 60 and [name.split(".", 2)[2] for name in plain] == ["dfl.conv"]


def test_non_finite_outputs_are_counted_before_nms():
    model, task, data = assembled(*SCENES, "data.limit=4")
    model.model[-1].cv3[0][-1].bias.data[0] = -torch.inf
    test = data.splits["test"]
    assert task.score(task.predict(model.eval(), task.prepare(test)[0]), test).nonfinite.sum() == 4


def test_a_detector_that_ignores_its_input_is_marked():
    model, task, data = assembled(*SCENES, "data.limit=8")
    test = data.splits["test"]
    images = task.prepare(test)[0]
    for norm in batch_norms(model):
        norm.momentum = 1.0
    model.train()(next(task.inputs(images))[1])
    assert "collapsed" not in task.score(task.predict(model.eval(), images), test).flags
    model.model[0].conv.weight.data.zero_()
    assert "collapsed" in task.score(task.predict(model, images), test).flags


def test_workers_and_a_resume_change_nothing(monkeypatch):
    job = [
        *SCENES,
        "data.limit=8",
        "train.epochs=2",
        "train.batch_size=4",
        "noise=clean",
        "train.noise=all",
    ]
    job += ["train.augment.mosaic=1", "train.augment.scale=0.5", "train.augment.hsv=[0.1,0.5,0.5]"]
    assert train(*job, "workers=2", "runs_dir=calm") == 0
    with monkeypatch.context() as patch:
        patch.setattr("dendritic.cli.progress.JobProgress.epoch_done", lambda *_: 1 / 0)
        assert train(*job) == 1
    assert train(*job) == 0
    assert same_weights(*runs(), *runs("calm"))


def test_a_ddc_detector_learns_reloads_and_can_be_scored_by_others():
    from faster_coco_eval import COCO, COCOeval_faster

    job = [*SCENES, "conv=ddc", "train.epochs=4", "noise=clean"]
    assert train(*job) == 0
    (run,) = runs()
    (ours,) = run.scores()
    assert ours.metrics["map50"] > 0.3 and len(ours.details["ap50"]) == 10
    found, truth = sorted(run.predictions.iterdir())
    truth = COCO(str(truth))
    theirs = COCOeval_faster(truth, truth.loadRes(json.loads(found.read_bytes())), "bbox")
    theirs.run()
    assert ours.metrics["map50"] == pytest.approx(theirs.stats[1], abs=0.02)

    loaded = load_run(run.folder)
    assert sum(isinstance(m, DendriticConv2d) for m in loaded.modules()) == len(
        run.manifest().swapped_layers
    )
    assert loaded(torch.rand(1, 3, 64, 64)).shape == (1, 14, 84)
    Image.fromarray(Job.find(config(*job)).scored.split.image(0)).save("scene.png")
    best = json.loads(found.read_bytes())[0]
    assert loaded.predict("scene.png", 0.01)[1][1:3] == [
        str(best["category_id"] - 1),
        pytest.approx(best["score"], abs=1e-4),
    ]
    assert score(*job, "eval.draw=2") == 0
    assert len(list(Path("runs/report/detections").glob("*.png"))) == 2


def test_importing_ultralytics_leaves_the_user_alone(tmp_path):
    code = """
import os, PIL.Image
before = dict(os.environ), PIL.Image.open
import dendritic.models.yolo
from ultralytics import utils
assert (dict(os.environ), PIL.Image.open) == before
assert not utils.AUTOINSTALL and not utils.ONLINE
assert str(utils.SETTINGS_FILE).startswith(os.environ["DENDRITIC_CACHE"])
"""
    environment = {**os.environ, "XDG_CONFIG_HOME": str(tmp_path / "config")}
    assert subprocess.run([sys.executable, "-c", code], env=environment).returncode == 0
    assert not (tmp_path / "config").exists()


def test_another_ultralytics_scores_detectors_but_trains_none(monkeypatch, capsys):
    job = [*SCENES, "data.limit=4", "train.epochs=1", "noise=clean"]
    assert train(*job) == 0
    (run,) = runs()
    monkeypatch.setattr("dendritic.tasks.detection.version", lambda _: "8.4.255")
    assert train(*job, "seed=1") == 1 and len(runs()) == 1
    assert "pip install ultralytics==8.4.190" in capsys.readouterr().err
    assert train(*job, "noise=gamma") == 0 and len(run.scores()) == 2

    (stretch,) = run.manifest().stretches
    for release, status in {"8.4.190": 0, "8.4.255": 1}.items():
        unchecked = {"revision": 2, "versions": {"ultralytics": release}}
        run.update_manifest(stretches=[stretch.model_copy(update=unchecked)])
        assert train(*job) == status
        assert ("outdated" in capsys.readouterr().out) == bool(status)


def test_detection_workers_start_inside_a_joblib_job():
    job = [*SCENES, "data.limit=4", "train.epochs=1", "noise=clean", "workers=1", "seed=0"]
    assert train("-m", *job, "train.precision=bf16", "hydra/launcher=joblib") == 0
    assert runs()[0].history()[0].loss > 0


@pytest.mark.parametrize("spread", [10, 600])
def test_staged_nms_keeps_what_one_pass_keeps(spread):
    task = assembled(*SCENES)[1]
    from ultralytics.utils.nms import non_max_suppression

    torch.manual_seed(0)
    scores = torch.randperm(8000).view(2, 4000) / 8000
    boxes = torch.cat([spread * torch.rand(2, 4000), 50 + torch.rand(2, 4000), scores])
    expected = non_max_suppression(boxes[None].clone(), 0.001, 0.7, multi_label=True, max_det=300)
    assert torch.equal(task._suppress(boxes), expected[0])


def test_the_cap_on_detections_follows_the_data_and_a_lower_one_is_marked():
    write_boxes("set/images", "set/labels", 5)
    crowd = "".join(f"0 {n % 20 / 20 + 0.025} {n // 20 / 20 + 0.025} .05 .05\n" for n in range(400))
    for label in Path("set/labels").iterdir():
        write(label, crowd)
    job = ["model=yolov8n", "data=yolo", f"data.root={write('set/classes.txt', 'cell')}", *QUIET]
    for more, recall, flags in [
        ([], 1, []),
        (["eval.max_detections=100"], 0.25, ["capped by eval.max_detections"]),
    ]:
        _, task, data = assembled(*job, *more)
        test = data.splits["test"]
        x1, y1, x2, y2 = torch.from_numpy(test.labels[0]["boxes"]).T
        perfect = torch.stack([(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1, torch.ones(400)])
        result = task.score([task._suppress(perfect).numpy()], test)
        assert (result.metrics["map50"], result.flags) == (pytest.approx(recall), flags)


@pytest.mark.parametrize("boxes", [slice(None), slice(0)])
def test_the_loss_and_its_gradient_are_ultralytics_own(boxes):
    model, task, data = assembled(*SCENES, "data.limit=4")
    batch = next(task.feed(data.splits["train"])(0, [np.arange(4)]))
    batch |= {key: batch[key][boxes] for key in ("batch_idx", "cls", "bboxes")}
    batch["img"] = batch["img"][..., :32, :]
    output, weight = model(batch["img"]), model.model[0].conv.weight
    ours, theirs = task.loss(output, batch, model), model.loss(batch, output)[0].sum()
    slopes = [torch.autograd.grad(loss, weight, retain_graph=True) for loss in (ours, theirs)]
    assert ours == theirs and torch.equal(slopes[0][0], slopes[1][0])


def test_ultralytics_predicts_with_an_exported_detector():
    job = ["model=yolov5n", "data=digit_scenes", "data.image_size=64", "data.limit=4", *QUIET]
    assert train(*job, "train.epochs=1", "noise=clean") == 0
    model, image = load_run(runs()[0].folder), write_image("a.png", size=(64, 64))
    model.export_onnx("model.onnx")
    from ultralytics import YOLO

    (found,) = YOLO("model.onnx").predict(image, conf=1e-4, save=False)
    _, best, *_ = model.predict(image, confidence=1e-4)
    assert list(found.names.values()) == model.classes
    assert float(found.boxes.conf[0]) == pytest.approx(best[2], abs=1e-5)
    wide = write_image("wide.png", size=(200, 60))
    assert YOLO("model.onnx").predict(wide, save=False)[0].orig_shape == (60, 200)
