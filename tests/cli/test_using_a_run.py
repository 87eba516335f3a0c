import csv
import json
import os
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from helpers import (
    QUIET,
    ROOT,
    SMALL_NET,
    config,
    dataset,
    runs,
    score,
    small,
    specs,
    train,
    weights,
    write,
    write_class_folders,
)
from PIL import Image

from dendritic import load_run
from dendritic.cli import use
from dendritic.errors import DendriticError
from dendritic.models.build import build_model
from dendritic.runs.identity import model_recipe


@pytest.fixture(scope="module")
def trained(scans, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    job = ["model=test_resnet", "conv=ddc", "conv.alpha=0.02", "train.epochs=8", "noise=clean"]
    assert train(*small(scans, *job, f"runs_dir={folder}")) == 0
    return runs(folder)[0].folder


@pytest.fixture
def run(trained):
    shutil.copytree(trained, Path("runs", trained.name))
    return runs()[0]


def table(path):
    return {
        row["image"]: row
        for row in csv.DictReader(Path(path).read_text(encoding="utf-8").splitlines())
    }


def test_loading_and_predicting_repeat_the_runs_own_predictions(run, scans, capsys):
    assert use.predict([str(run.folder), str(scans), "--device", "cpu"]) == 0
    predicted, model = table("predictions.csv"), load_run(run.folder)
    assert len(predicted) == 40
    for name, row in table(next(run.predictions.iterdir())).items():
        image = np.array(Image.open(scans / name).resize((16, 16), Image.Resampling.BILINEAR))
        probabilities = model(torch.tensor(image).permute(2, 0, 1)[None] / 255).softmax(1)
        assert (
            model.classes[probabilities.argmax()]
            == predicted[name]["prediction"]
            == row["prediction"]
        )
        assert probabilities.max().item() == pytest.approx(float(row["confidence"]), abs=1e-4)
    assert use.predict([str(run.folder), str(scans)]) == 2 and "exists" in capsys.readouterr().err


def test_another_test_set_is_scored_whole_with_classes_matched_by_name(run, capsys):
    write_class_folders("other", ("skip", "RED"), 5, seed=9)
    arguments = [f"run={run.folder}", "data=folder", "data.root=other", "noise=clean", *QUIET]
    assert score(*arguments) == 1 and "not trained on skip" in capsys.readouterr().err
    shutil.rmtree("other/skip")
    assert score(*arguments) == 0
    other = next(s for s in run.scores() if s.condition.split == "all")
    assert other.details["confusion"] == [[0, 0], [0, 5]]
    assert score(f"run={run.folder}", "noise=gamma", *QUIET) == 0
    assert run.scores()[-1].images == 8
    assert score(f"run={run.folder}", "train.lr=1") == 2


def test_onnx_uses_standard_operators_and_gives_the_same_output(run):
    import onnx
    import onnxruntime

    assert use.export([str(run.folder)]) == 0
    assert {node.domain for node in onnx.load("model.onnx").graph.node} == {""}
    x = torch.rand(3, 3, 16, 16)
    (output,) = onnxruntime.InferenceSession("model.onnx").run(None, {"images": x.numpy()})
    torch.testing.assert_close(torch.tensor(output), load_run(run.folder)(x), atol=1e-4, rtol=1e-4)


def test_weights_never_load_in_part_or_run_code(run):
    class Payload:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    torch.save(dict(list(weights(run).items())[1:]), run.weights)
    with pytest.raises(DendriticError, match="does not fit"):
        load_run(run.folder)
    torch.save(Payload(), run.weights)
    with pytest.raises(DendriticError, match="more than tensors"):
        load_run(run.folder)
    assert not Path("ran").exists()


def test_a_manifest_cannot_name_code(run):
    write("evil.py", "open('ran', 'w')")
    path = run.folder / "manifest.json"
    manifest = json.loads(path.read_bytes())
    for change in ({"source": "custom", "target": "evil.py:Net"}, {"arch": "hf-hub:someone/model"}):
        model = manifest["config"]["model"] | change
        recipe = manifest["recipe"] | {"model": manifest["recipe"]["model"] | change}
        write(
            path,
            json.dumps(
                manifest | {"config": manifest["config"] | {"model": model}, "recipe": recipe}
            ),
        )
        with pytest.raises(DendriticError):
            load_run(run.folder)
        assert score(f"run={run.folder}") == 2
    layer = {"conv": {"kind": "evil.py:Layer", "name": "x"}}
    write(path, json.dumps(manifest | {key: manifest[key] | layer for key in ("config", "recipe")}))
    assert (
        score(f"run={run.folder}") == 2 and train(*small("x", f"model.weights={run.weights}")) == 2
    )
    assert not Path("ran").exists()


def test_an_own_model_and_layer(scans):
    shutil.copytree(ROOT / "examples", "my code")
    own = {"model": "my code/small_net.yaml", "conv": "my code/centred_conv.yaml"}
    job = small(scans, *(f"{group}={file}" for group, file in own.items()), "noise=clean")
    assert train(*job) == 0
    (run,) = runs()
    assert type(load_run(run.folder, **own).network[0]).__name__ == "CentredConv2d"
    assert (
        score(f"run={run.folder}", *(f"{g}={f}" for g, f in own.items()), "noise=gamma", *QUIET)
        == 0
    )
    with pytest.raises(DendriticError, match=r"conv=FILE\.yaml"):
        load_run(run.folder, model=SMALL_NET)
    original = Path("my code/small_net.py").read_bytes()
    assert (run.folder / "code/model/__main__.py.txt").read_bytes() == original
    write("my code/small_net.py", b"# A remark.\n" + original.replace(b"A user's own", b"My"))
    assert load_run(run.folder, **own) and train(*job) == 0 and len(runs()) == 1
    write(
        "my code/small_net.py", Path("my code/small_net.py").read_bytes().replace(b"ReLU", b"GELU")
    )
    with pytest.raises(DendriticError, match="its code differs"):
        load_run(run.folder, **own)
    assert train(*job) == 0 and len(runs()) == 2


def code_blocks(language):
    pages = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    text = "".join(page.read_text(encoding="utf-8") for page in pages)
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def test_the_manuals_python_runs(trained, monkeypatch):
    create = timm.create_model  # with no download
    monkeypatch.setattr(
        timm, "create_model", lambda name, pretrained=0, **more: create(name, **more)
    )
    shutil.copytree(trained, "runs/RUN")
    write_class_folders("photos", count=1)
    blocks = code_blocks("python")
    assert len(blocks) >= 3
    for block in blocks:
        exec(block, {})


def test_the_manuals_commands_compose():
    shutil.copytree(ROOT / "examples", "examples")
    lines = "".join(code_blocks("sh")).replace("\\\n", " ").splitlines()
    commands = [
        shlex.split(line, comments=True) for line in lines if re.match(r"python (train|eval)", line)
    ]
    assert len(commands) > 10
    distinct = set()
    for command in commands:
        settings = [word for word in command[2:] if "=" in word and not word.startswith("seed=")]
        # Each job takes a tenth of a second to compose, and every model is composed elsewhere.
        settings = [re.sub(r"^((?:model|eval\.denoise)=).*,", r"\1", word) for word in settings]
        settings += ["row=den"] if "experiment=den" in settings else []
        settings += ["conv.alpha=-0.01"] if "experiment=alpha" in settings else []
        distinct.add((tuple(settings), "-m" in command))
    for settings, multirun in distinct:
        assert specs(*settings, "seed=0", multirun=multirun)


def scored_images(run, score):
    return set(table(run.predictions / f"{score.condition.key}.csv"))


def test_training_images_never_reach_another_test_set(run, scans):
    trained = dataset("folder", scans).splits["train"]
    shutil.copytree(scans, "more")
    write_class_folders("new", count=3, seed=5)
    for name in ("blue", "red"):
        Path("new", name).rename(f"more/{name}/new")
    Image.open(trained.images[0]).save("more/blue/again.bmp")
    assert score(f"run={run.folder}", "data.root=more", "noise=clean", *QUIET) == 0
    other = next(s for s in run.scores() if s.condition.split == "all")
    pixels = {Image.open(Path("more", name)).tobytes() for name in scored_images(run, other)}
    assert len(pixels) == 8 + 6 and other.left_out == 33
    assert not pixels & {Image.open(path).tobytes() for path in trained.images}


@pytest.mark.parametrize("copied", [False, True])
def test_weights_from_a_run_bring_its_layer_and_leave_out_its_training_images(run, scans, copied):
    file = shutil.copy(run.weights, "copy.pt") if copied else run.weights
    job = small(
        scans, "model=test_resnet", f"model.weights={file}", "data.split_seed=3", "noise=clean"
    )
    for typed, layer in [
        ([], "ddc α=0.02"),
        (["conv=ddc"], "ddc α=0.02"),
        (["conv.alpha=1"], "ddc α=1.0"),
        (["conv=conv"], "conv"),
    ]:
        assert config(*job, *typed).conv.label == layer
    assert train(*job) == 0
    (child,) = (other for other in runs() if other.folder != run.folder)
    scored = scored_images(child, child.scores()[0])
    assert scored and not scored & set(dataset("folder", scans).splits["train"].ids)
    assert child.trained_on() > run.trained_on()


def test_own_files_keep_their_neighbours_apart_and_cannot_fix_the_seed():
    net = "import torch, blocks\ntorch.manual_seed(42)\nNet = lambda num_classes: torch.nn.Conv2d(3, blocks.WIDTH, 1)"
    for width in (4, 5):
        write(f"{width}/net.py", net), write(f"{width}/blocks.py", f"WIDTH = {width}")
        settings = config(f"model={write(f'{width}/net.yaml', 'target: net.py:Net')}")
        first, second = (build_model(settings, 2)[0].weight for _ in range(2))
        assert len(first) == width and torch.equal(first, second)
    assert model_recipe(settings.model) != model_recipe(config("model=4/net.yaml").model)
