import re
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import pytest
import timm
from helpers import ROOT, config, specs, train

from dendritic.cli.options import shipped as options
from dendritic.cli.settle import all_keys
from dendritic.config import TrainConfig
from dendritic.models.names import timm_names
from dendritic.nn.conv import DEFAULT_ALPHA
from dendritic.nn.shunting import DEFAULT_BETA
from dendritic.runs.identity import make_recipe, run_hash
from dendritic.section import Earlier, hashed


def identity(settings):
    precision = settings.train.precision.replace("auto", "fp32")
    return run_hash(make_recipe(settings, precision, "data", settings.model.weights))


TRAININGS = {
    "demo": 11,
    "ddc_classification": 18,
    "ddc_detection": 18,
    "den": 39,
    "alpha": 21,
    "short_classification": 18,
    "short_detection": 6,
    "controls": 30,
}


@pytest.mark.parametrize(("experiment", "trainings"), TRAININGS.items())
def test_presets_train_each_distinct_run_once(experiment, trainings):
    assert len({identity(spec.config) for spec in specs(f"experiment={experiment}")}) == trainings


def test_every_other_option_composes():
    for option in set(options("experiment")) - set(TRAININGS):
        root = ["data.root=images"] if option == "pretrained_stem" else []
        assert specs(f"experiment={option}", "seed=0", *root)
    for group in ("model", "conv", "noise"):
        assert all(specs(f"{group}={option}", "seed=0") for option in options(group))
    for option in options("data"):
        model = (
            "yolo11n" if option in ("voc", "voc2007", "yolo", "coco", "digit_scenes") else "vgg16"
        )
        root = [] if option.startswith("digit") else ["data.root=x"]
        assert config(f"model={model}", f"data={option}", *root).data.format == option


@pytest.mark.parametrize(
    ("arguments", "protocol"),
    [
        ("model=vgg16", ("cifar10", "sgd", 0.001, 64, 200, 32)),
        ("model=yolov8n", ("voc2007", "adam", 0.001, 16, 300, 640)),
        ("model=yolo11s", ("voc2007", "adam", 0.001, 16, 300, 640)),
        ("model=den", ("retinopathy", "adam", 0.001, 32, 100, 512)),
        ("model=efficientnet_b0 data=retinopathy", ("retinopathy", "adam", 0.001, 32, 100, 512)),
        ("model=den data=cifar10 train.epochs=3", ("cifar10", "sgd", 0.001, 64, 3, 32)),
        ("experiment=den row=efficientnet_b0", ("retinopathy", "adam", 0.001, 32, 100, 512)),
        ("experiment=den data=digits row=resnet50", ("digits", "adam", 0.003, 64, 5, 32)),
        ("model=convnext_tiny.fb_in1k", ("cifar10", "sgd", 0.001, 64, 200, 32)),
    ],
)
def test_the_data_names_the_protocol(arguments, protocol):
    c = config(*arguments.split())
    t = c.train
    assert (c.data.name, t.optimizer, t.lr, t.batch_size, t.epochs, c.data.image_size) == protocol


@pytest.mark.parametrize(
    ("arguments", "alpha"),
    [
        ("model=vgg16", -0.01),
        ("model=yolov5n", -0.01),
        ("model=den", DEFAULT_ALPHA),
        ("model=efficientnet_b0 model.pretrained=true", DEFAULT_ALPHA),
        ("model=resnet18", -0.01),
        ("model=efficientnet_b0 data=folder data.root=x", DEFAULT_ALPHA),
        ("model=yolov8n data=yolo data.root=x", DEFAULT_ALPHA),
        ("model=vgg16 model.weights=elsewhere.pt", DEFAULT_ALPHA),
        ("model=vgg16 conv.alpha=0.1", 0.1),
    ],
)
def test_only_the_papers_protocols_have_an_alpha_of_their_own(arguments, alpha):
    assert config("conv=ddc", *arguments.split()).conv.alpha == alpha


def test_each_layer_is_hashed_by_its_own_settings():
    assert config("conv=shunt").conv.beta == DEFAULT_BETA
    sweep = specs(
        "conv=conv,ddc,shunt", "conv.alpha=1,2", "conv.beta=1,2,3", "seed=0", multirun=True
    )
    assert len({identity(spec.config) for spec in sweep}) == 1 + 2 + 3


def test_a_key_that_keeps_earlier_behaviour_stays_out_of_the_hash():
    class Later(TrainConfig):
        smoothing: Annotated[float, Earlier(0.0)] = 0.1

    released = config().train
    assert hashed(Later(**dict(released), smoothing=0.0)) == hashed(released)
    assert hashed(Later(**dict(released))) == hashed(released) | {"smoothing": 0.1}


def test_a_sweep_has_three_seeds_unless_told_otherwise():
    def seeds(*arguments):
        return [spec.config.seed for spec in specs(*arguments, multirun=True)]

    assert (seeds(), seeds("seed=0"), seeds("seed=range(4,6)")) == ([0, 1, 2], [0], [4, 5])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("modle=vgg16", "Did you mean model"),
        ("+modle=vgg16", "Did you mean model"),
        ("+train.epoch=3", "Did you mean train.epochs"),
        ("lr=0.1", "Did you mean train.lr"),
        ("train.lr=abc", "train.lr='abc'"),
        ("train.epochs=1.5", "train.epochs=1.5"),
        ("seed=x", "seed='x'"),
        ("conv.alpha=0.1", "conv.alpha would have no effect: conv=conv has no such setting"),
        ("-m conv=conv,ddc conv.beta=1", "conv.beta would have no effect"),
        ("conv=ddc conv.alhpa=1", "Did you mean conv.alpha"),
        ("model.branches=2", "needs model.head=dendritic"),
        ("model=resnet18 model.pretrained=true data.mean=[0,0,0]", "own normalisation"),
        ("train.noise_share=0.1", "needs train.noise"),
        ("model=den train.final_lr=0.1", "train.schedule is constant"),
        ("eval.nms_iou=0.5", "needs a detector"),
        ("noise=clean noise.seed=1", "only clean images"),
        ("data=digits data.root=x", "built in"),
        ("hydra.run.dir=out", "runs_dir"),
        ("-m hydra.sweep.dir=out", "runs_dir"),
        ("hydra.job.chdir=true", "runs_dir"),
        ("--config-path x", "--config-dir"),
        ("experiment=den row=den_m3", "Did you mean den_m"),
        ("conv=ddc conv.layers=first", "'all', 'spatial' or 'stem'"),
        ("model=vgg61", "Did you mean vgg16"),
        ("noise=gauss", "Did you mean gaussian"),
        ("model=yolov8n data=cifar10", "voc2007"),
        ("model=vgg16 model.head=dendritic", "needs a timm model"),
        ("model=yolov8n data.image_size=100", "multiple of 32"),
        ("data=folder", "needs data.root"),
        ("noise.range=[0,1]", "noise=gaussian|"),
        ("conv=ddc,conv", "Add -m"),
        ("-m train.lr=0.1,-1", "train.lr=-1"),
        ("model=missing.yaml", "missing.yaml"),
        ("vgg16", "not KEY=VALUE"),
    ],
)
def test_mistakes_fail_before_any_work(arguments, message, capsys):
    assert train(*arguments.split()) == 2
    assert message in capsys.readouterr().err
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    "path", ["~/scans", "données (1) [x]", r"C:\Users\me\data\\", "it's ${x}", "2024", "a=b"]
)
def test_paths_need_no_quoting(path):
    expected = str(Path(path).expanduser()) if path.startswith("~") else path
    assert config("data=folder", f"data.root={path}").data.root == expected


def test_timm_names_are_found_without_importing_it():
    assert set(timm_names()) == set(timm.list_models())


def test_the_hash_of_a_released_recipe_never_changes():
    assert identity(config("conv=ddc", "conv.alpha=0.001")) == "2a39b6faef87"


def test_the_hash_covers_what_changes_weights_and_nothing_else():
    base = ["model=den", "conv=ddc"]
    same = (
        "runs_dir=x device=cpu workers=3 data.root=y noise=gamma eval.adapt_bn=true wandb.mode=off"
    )
    same += " model.name=z train.checkpointing=true train.precision=fp32 data.share_sample=true"
    assert identity(config(*base, *same.split())) == identity(config(*base))
    changes = (
        "seed=1 conv.alpha=0.01 conv.layers=stem conv.window_sum=all model.branches=2 train.lr=0.1"
    )
    changes += " train.precision=bf16 train.noise=all train.accumulate=2 data.image_size=64 model.weights=w"
    hashes = {identity(config(*base, change)) for change in changes.split()}
    assert len(hashes - {identity(config(*base))}) == len(changes.split())


def test_the_docs_explain_every_key():
    documented = set(
        re.findall(r"`([\w.]+)`", (ROOT / "docs/config.md").read_text(encoding="utf-8"))
    )
    assert set(all_keys()) <= documented


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        (
            "from dendritic import DendriticConv2d, convert, add_noise",
            "hydra ultralytics wandb pandas numba",
        ),
        ("import dendritic.report.writing, dendritic.studies, dendritic.metrics", "torch hydra"),
        ("from dendritic.cli.train import main; main(['lr=1'])", "torch pandas scipy"),
    ],
)
def test_imports_stay_light(code, absent):
    check = f"{code}; import sys; assert not set({absent.split()}) & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def test_imports_flow_one_way():
    order = """errors files cache section own_code conf_files noise nn arithmetic arms suites config metrics data
        runs models tasks training scoring report studies tracking job inference drawing check cli api"""
    rank = {name: number for number, name in enumerate(order.split())}
    source = ROOT / "src" / "dendritic"
    for path in (
        path for path in source.rglob("*.py") if path.parent != source or path.stem != "__init__"
    ):
        own, text = Path(path.relative_to(source).parts[0]).stem, path.read_text(encoding="utf-8")
        for used in re.findall(r"(?:from|import) dendritic\.(\w+)", text):
            assert rank[used] <= rank[own], f"{path} imports {used}"
        assert own == "cli" or not re.search(r"(?m)^ *(from|import) hydra", text)
