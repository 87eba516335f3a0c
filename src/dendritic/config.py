"""The schema of a job's settings. Their defaults are in conf/, their meaning in docs/config.md."""

from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Field, SerializeAsAny, model_validator

from dendritic import own_code
from dendritic.arms import Arm
from dendritic.errors import choices_hint
from dendritic.noise import NOISES
from dendritic.section import (
    UNHASHED,
    Amount,
    Count,
    Earlier,
    Natural,
    Section,
    Seed,
    Share,
    Text,
    as_list,
    require,
)
from dendritic.suites import Suite

TaskName = Literal["classification", "detection"]
MAIN_METRIC = {"classification": "accuracy", "detection": "map50"}
Precision = Literal["fp32", "bf16", "fp16"]
Denoiser = Literal["median", "tv", "nl_means"]
Triple = Annotated[list[Amount], Field(min_length=3, max_length=3)]


class Format(NamedTuple):
    task: TaskName
    source: Literal["own", "paper", "demo"]
    takes_classes: bool = False
    has_columns: bool = False


FORMATS = {
    "cifar10": Format("classification", "paper"),
    "retinopathy": Format("classification", "paper", has_columns=True),
    "digits": Format("classification", "demo", takes_classes=True),
    "folder": Format("classification", "own", takes_classes=True),
    "csv": Format("classification", "own", takes_classes=True, has_columns=True),
    "voc2007": Format("detection", "paper"),
    "digit_scenes": Format("detection", "demo"),
    "voc": Format("detection", "own", takes_classes=True),
    "yolo": Format("detection", "own"),
    "coco": Format("detection", "own", takes_classes=True),
}


def _one_of(key: str, choices: Any) -> AfterValidator:
    def check(value: str) -> str:
        require(value in choices, f"{key}={value} does not exist. {choices_hint(value, choices)}")
        return value

    return AfterValidator(check)


def _formats_with(feature: str, value: object = True) -> str:
    return ", ".join(name for name, facts in FORMATS.items() if getattr(facts, feature) == value)


def _noise_list(names: object) -> object:
    return list(NOISES) if names == "all" else as_list(names)


class ModelConfig(Section):
    name: Annotated[Text, UNHASHED]
    task: Annotated[TaskName, UNHASHED]
    source: Literal["timm", "torchvision", "ultralytics", "dendritic", "custom"]
    # Never a path or an address: a run folder's config must not be able to name code to load.
    arch: Annotated[str, Field(pattern=r"^\w[\w.-]*$")] | None
    pretrained: bool
    weights: Annotated[str | None, UNHASHED]  # its content is hashed instead
    head: Literal["native", "linear", "dendritic"]
    features: Count
    branches: Count
    target: Annotated[str | None, UNHASHED]  # likewise
    args: dict[str, Any]

    def idle_keys(self) -> dict[str, str]:
        idle = {"arch": "the model is your own"} if self.target else {"args": "it has no target"}
        if self.head == "native":
            idle["features"] = "it needs model.head=linear or dendritic"
        if self.head != "dendritic":
            idle["branches"] = "it needs model.head=dendritic"
        return idle

    @model_validator(mode="after")
    def _fits_its_source(self) -> Self:
        if self.source == "custom":
            require(self.target, "model.target must name your model, as in net.py:Net")
        else:
            require(self.arch, "model.arch must name the network")
            require(not self.args and not self.target, "model.args and .target are for own models")
        if self.source != "timm":
            timm_only = f"needs a timm model such as efficientnet_b0 or vgg16_bn, not {self.name}"
            has_a_hub = self.source == "ultralytics"
            require(has_a_hub or not self.pretrained, f"model.pretrained {timm_only}")
            require(self.head == "native", f"model.head={self.head} {timm_only}")
        return self


class DataConfig(Section):
    name: Text
    format: Annotated[str, _one_of("data.format", FORMATS)]
    root: Text | None
    image_size: Annotated[int, Field(ge=8)]
    mean: Triple
    std: Triple
    split: Literal["official", "random"]
    split_seed: Seed
    test_fraction: Annotated[float, Field(gt=0, lt=1)]
    val_fraction: Annotated[float, Field(ge=0, lt=1)]
    copies: Literal["similar", "named", "identical"]
    limit: Annotated[int, Field(ge=2)] | None
    classes: list[Text] | None
    id_column: Text | None
    label_column: Text | None
    group_column: Text | None
    split_column: Text | None
    share_sample: bool
    conv_defaults: dict[str, Any]

    @property
    def names_columns(self) -> bool:
        return any((self.id_column, self.label_column, self.group_column, self.split_column))

    def idle_keys(self) -> dict[str, str]:
        is_demo = FORMATS[self.format].source == "demo"
        return {"root": "the demo's data is built in"} if is_demo else {}

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        facts = FORMATS[self.format]
        require(self.root or facts.source != "own", f"data={self.name} needs data.root=PATH")
        require(min(self.std) > 0, "data.std must be above 0")
        require(
            self.test_fraction + self.val_fraction < 1,
            "data.test_fraction and data.val_fraction leave nothing to train on",
        )
        require(
            facts.has_columns or not self.names_columns,
            f"data.id_column and the other columns need data={_formats_with('has_columns')}",
        )
        require(
            facts.takes_classes or self.classes is None,
            f"data.classes needs data={_formats_with('takes_classes')}",
        )
        return self


class AugmentConfig(Section):
    flip: Share
    shift: Annotated[float, Field(ge=0, le=0.5)]
    scale: Annotated[float, Field(ge=0, lt=1)]
    hsv: Triple
    mosaic: Share
    mosaic_until: Share


class TrainConfig(Section):
    epochs: Natural
    batch_size: Count
    optimizer: Literal["sgd", "adam", "adamw", "muon"]
    lr: Annotated[float, Field(gt=0)]
    momentum: Annotated[float, Field(ge=0, lt=1)]
    weight_decay: Amount
    schedule: Literal["cosine", "linear", "constant"]
    final_lr: Share
    warmup: Annotated[float, Field(ge=0, lt=1)]
    clip: Annotated[float, Field(gt=0)] | None
    accumulate: Count
    precision: Literal["auto", Precision]
    augment: AugmentConfig
    noise: Annotated[
        list[Annotated[str, _one_of("train.noise", NOISES)]], BeforeValidator(_noise_list)
    ]
    noise_share: Share
    label_smoothing: Annotated[float, Field(ge=0, lt=1), Earlier(0.0)]
    keep: Annotated[Literal["last", "best"], Earlier("last")]
    freeze: Annotated[list[Text], BeforeValidator(as_list), Earlier([])]
    class_weights: Annotated[Literal["balanced"] | dict[Text, Amount] | None, Earlier(None)]
    checkpointing: Annotated[Literal["auto", True, False], UNHASHED]
    compile: Annotated[bool, UNHASHED]
    cuda_graph: Annotated[Literal["auto", True, False], UNHASHED]

    def idle_keys(self) -> dict[str, str]:
        idle = {}
        if not self.noise:
            idle["noise_share"] = "it needs train.noise"
        if self.schedule == "constant":
            idle["final_lr"] = "train.schedule is constant"
        if not self.augment.mosaic:
            idle["augment.mosaic_until"] = "train.augment.mosaic is 0"
        return idle


class EvalConfig(Section):
    split: Literal["test", "val", "train", "all"]
    batch_size: Count | None
    every: Natural | None
    positive: Text | None
    probabilities: bool
    adapt_bn: bool
    denoise: Denoiser | None
    confidence: Share
    nms_iou: Share
    max_detections: Count | None
    draw: Natural


_WANDB_MODES = {"off": "disabled", False: "disabled", "dryrun": "offline", "run": "online"}


class WandbConfig(Section):
    mode: Annotated[
        Literal["offline", "online", "disabled"],
        BeforeValidator(lambda mode: _WANDB_MODES.get(mode, mode or "offline")),
    ]
    project: Text
    entity: Text | None
    name: Text | None = None


def _as_its_kind(base: type[Section], group: str) -> BeforeValidator:
    def validate(values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        kind = own_code.find_kind(base, str(values.get("kind")), f"{group}.kind")
        return kind.model_validate(values)

    return BeforeValidator(validate)


class Config(Section):
    model: ModelConfig
    conv: Annotated[SerializeAsAny[Arm], _as_its_kind(Arm, "conv")]
    data: DataConfig
    train: TrainConfig
    noise: Annotated[SerializeAsAny[Suite], _as_its_kind(Suite, "noise")]
    eval: EvalConfig
    wandb: WandbConfig
    seed: Seed
    runs_dir: Text
    run: Text | None
    device: str
    layout: Literal["auto", "channels_last", "contiguous"]
    workers: Natural | None

    @property
    def task(self) -> TaskName:
        return self.model.task

    @property
    def own_code(self) -> dict[str, str]:
        """By group, the target of the user's code that the network runs."""
        targets = {"model": self.model.target, "conv": self.conv.code}
        return {group: target for group, target in targets.items() if target}

    def idle_keys(self) -> dict[str, str]:
        idle = {
            f"{group}.{key}": reason
            for group, section in self
            if isinstance(section, Section)
            for key, reason in section.idle_keys().items()
        }
        if self.model.pretrained:
            reason = "pretrained weights bring their own normalisation"
            idle |= dict.fromkeys(("data.mean", "data.std"), reason)
        if self.task != "detection":
            keys = ("eval.confidence", "eval.nms_iou", "eval.max_detections")
            idle |= dict.fromkeys(keys, "it needs a detector")
        else:
            of_classifiers = (
                "eval.positive",
                "eval.probabilities",
                "train.class_weights",
                "train.label_smoothing",
            )
            idle |= dict.fromkeys(of_classifiers, "it needs a classifier")
        if self.run:
            idle["runs_dir"] = "scores are saved in the folder that run= names"
            idle["eval.every"] = "the run is already trained"
        return idle

    @model_validator(mode="after")
    def _parts_fit_together(self) -> Self:
        kind, _, index = self.device.partition(":")
        require(
            self.device in ("auto", "cpu", "cuda", "mps") or (kind == "cuda" and index.isdigit()),
            f"device={self.device}. Choices: auto, cpu, cuda, cuda:N, mps",
        )
        served = FORMATS[self.data.format].task
        require(
            self.task == served,
            f"model={self.model.name} is for {self.task} and data={self.data.name} is for "
            f"{served}. Choices of data for this model: {_formats_with('task', self.task)}",
        )
        require(
            self.train.epochs or self.model.weights or self.model.pretrained,
            "train.epochs=0 scores given weights. Add model.weights=FILE or model.pretrained=true",
        )
        require(
            self.train.epochs or not self.model.pretrained or self.model.head == "native",
            f"train.epochs=0 would score model.head={self.model.head} untrained",
        )
        require(
            self.train.keep == "last" or self.eval.every in (None, 1),
            "train.keep=best scores every epoch, so leave eval.every out",
        )
        augment, size = self.train.augment, self.data.image_size
        if self.task == "detection":
            require(size % 32 == 0, f"data.image_size={size}: detectors need a multiple of 32")
        else:
            require(not self.eval.draw, "eval.draw needs a detector")
            require(
                not (augment.mosaic or augment.scale or any(augment.hsv)),
                "train.augment.mosaic, .scale and .hsv need a detector, unlike .flip and .shift",
            )
        require(
            self.model.source != "torchvision" or size >= 32,
            "VGG needs data.image_size of at least 32",
        )
        require(
            self.model.source == "timm" or self.train.checkpointing is not True,
            "train.checkpointing needs a timm model. Use train.accumulate instead",
        )
        require(
            self.train.accumulate == 1 or self.train.batch_size >= 2 * self.train.accumulate,
            "train.accumulate must leave at least 2 images of train.batch_size in each pass",
        )
        return self
