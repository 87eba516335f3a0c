"""The schema of a job's settings. Their defaults are in conf/, their meaning in docs/config.md."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

TaskName = Literal["classification", "detection"]
MAIN_METRIC = {"classification": "accuracy", "detection": "map50"}
NoiseName = Literal["gaussian", "poisson", "salt_pepper", "speckle", "rayleigh", "gamma"]
Precision = Literal["fp32", "bf16", "fp16"]
Denoiser = Literal["median", "tv", "nl_means"]
NOISE_NAMES: tuple[NoiseName, ...] = get_args(NoiseName)

Count = Annotated[int, Field(ge=1)]
Natural = Annotated[int, Field(ge=0)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Amount = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Range = Annotated[list[Amount], Field(min_length=2, max_length=2)]
Triple = Annotated[list[Amount], Field(min_length=3, max_length=3)]
# A column or class may well be called 2019.
Text = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) is int else value)]
Noises = Annotated[
    list[NoiseName],
    BeforeValidator(lambda v: list(NOISE_NAMES) if v == "all" else [v] if type(v) is str else v),
]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)


def _require(condition: object, message: str) -> None:
    if not condition:
        raise ValueError(message)


class ModelConfig(Section):
    name: Text
    task: TaskName
    source: Literal["timm", "torchvision", "ultralytics", "custom"]
    # Never a path or an address: a run folder's config must not be able to name code to load.
    arch: Annotated[str, Field(pattern=r"^\w[\w.-]*$")] | None
    pretrained: bool
    weights: str | None
    head: Literal["native", "linear", "dendritic"]
    features: Count
    branches: Count
    target: str | None
    args: dict[str, Any]

    @model_validator(mode="after")
    def _fits_its_source(self) -> Self:
        if self.source == "custom":
            _require(self.target, "model.target must name your model, as in net.py:Net")
        else:
            _require(self.arch, "model.arch must name the network")
            _require(not self.args and not self.target, "model.args and .target are for own models")
        if self.source != "timm":
            timm_only = f"needs a timm model such as efficientnet_b0 or vgg16_bn, not {self.name}"
            _require(not self.pretrained, f"model.pretrained {timm_only}")
            _require(self.head == "native", f"model.head={self.head} {timm_only}")
        return self


class ConvConfig(Section):
    name: Text
    kind: Literal["conv", "ddc", "shunt", "custom"]
    alpha: float
    beta: Amount = 0.0  # a run folder may lack it
    layers: Literal["all", "spatial", "stem"]
    window_sum: Literal["channel", "all"]
    skip: list[Text]
    target: str | None
    args: dict[str, Any]

    @property
    def title(self) -> str:
        gates = {"ddc": f" α={self.alpha:g}", "shunt": f" β={self.beta:g}"}
        return self.name + gates.get(self.kind, "")

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        if self.kind == "custom":
            _require(self.target, "conv.target must name your layer, as in layer.py:Layer")
        elif self.kind != "conv":
            _require(not self.args and not self.target, "conv.args and .target are for own layers")
        return self


class DataConfig(Section):
    name: Text
    format: Literal[
        "cifar10",
        "voc2007",
        "retinopathy",
        "digits",
        "digit_scenes",
        "folder",
        "csv",
        "voc",
        "yolo",
        "coco",
    ]
    root: Text | None
    image_size: Annotated[int, Field(ge=8)]
    mean: Triple
    std: Triple
    split: Literal["official", "random"]
    split_seed: Seed
    test_fraction: Annotated[float, Field(gt=0, lt=1)]
    val_fraction: Annotated[float, Field(ge=0, lt=1)]
    limit: Annotated[int, Field(ge=2)] | None
    classes: list[Text] | None
    id_column: Text | None
    label_column: Text | None
    group_column: Text | None
    split_column: Text | None = None
    copies: Literal["similar", "named", "identical"] = "identical"

    @property
    def names_columns(self) -> bool:
        return any((self.id_column, self.label_column, self.group_column, self.split_column))

    @property
    def task(self) -> TaskName:
        boxes = self.format in ("voc2007", "digit_scenes", "voc", "yolo", "coco")
        return "detection" if boxes else "classification"

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        own = self.format in ("folder", "csv", "voc", "yolo", "coco")
        _require(self.root or not own, f"data={self.name} needs data.root=PATH")
        _require(min(self.std) > 0, "data.std must be above 0")
        _require(
            self.test_fraction + self.val_fraction < 1,
            "data.test_fraction and data.val_fraction leave nothing to train on",
        )
        _require(
            self.task == "classification" or self.image_size % 32 == 0,
            f"data.image_size={self.image_size}: detectors need a multiple of 32",
        )
        _require(
            self.format in ("csv", "retinopathy") or not self.names_columns,
            "data.id_column and the other columns need data=csv or data=retinopathy",
        )
        _require(
            self.classes is None or self.format in ("folder", "csv", "voc", "coco", "digits"),
            "data.classes needs data=folder, csv, voc, coco or digits",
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
    epochs: Count
    batch_size: Count
    optimizer: Literal["sgd", "adam", "adamw"]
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
    noise: Noises
    noise_share: Share
    checkpointing: Literal["auto", True, False]
    compile: bool


class NoiseConfig(Section):
    clean: bool
    names: Noises
    range: Range | None
    strength: Amount | None
    shape: Range | None
    points: Annotated[int, Field(ge=2)] | None
    seed: Seed

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        _require(self.clean or self.names, "noise.names is empty, so nothing would be scored")
        _require(self.range is None or self.strength is None, "give noise.range or noise.strength")
        _require(
            len(self.names) == 1 or (self.range is None and not self.strength),
            "each noise has its own unit, so noise.range and noise.strength need one of "
            f"noise={'|'.join(NOISE_NAMES)}",
        )
        _require(self.shape is None or "gamma" in self.names, "noise.shape needs noise=gamma")
        for bounds in filter(None, (self.range, self.shape)):
            _require(bounds[0] <= bounds[1], f"a noise range is [low,high], got {bounds}")
        _require(
            self.names != ["salt_pepper"] or max(self.range or [self.strength or 0]) <= 1,
            "salt_pepper's strength is a share of the pixels, at most 1",
        )
        return self


class EvalConfig(Section):
    split: Literal["test", "val", "train", "all"]
    batch_size: Count | None
    every: Natural
    adapt_bn: bool
    denoise: Denoiser | None
    confidence: Share
    nms_iou: Share
    max_detections: Count
    draw: Natural


class WandbConfig(Section):
    mode: Annotated[
        Literal["offline", "online", "disabled"],
        BeforeValidator(lambda value: "disabled" if value in ("off", False) else value),
    ]
    project: Text
    entity: Text | None


class Config(Section):
    model: ModelConfig
    conv: ConvConfig
    data: DataConfig
    train: TrainConfig
    noise: NoiseConfig
    eval: EvalConfig
    wandb: WandbConfig
    seed: Seed
    runs_dir: Text
    run: Text | None
    device: str
    workers: Natural | None

    @property
    def has_own_code(self) -> bool:
        return "custom" in (self.conv.kind, self.model.source)

    @model_validator(mode="after")
    def _parts_fit_together(self) -> Self:
        kind, _, index = self.device.partition(":")
        _require(
            self.device in ("auto", "cpu", "cuda", "mps") or (kind == "cuda" and index.isdigit()),
            f"device={self.device}. Choices: auto, cpu, cuda, cuda:N, mps",
        )
        fitting = {
            "classification": "cifar10, retinopathy, digits, folder, csv",
            "detection": "voc2007, digit_scenes, voc, yolo, coco",
        }
        _require(
            self.model.task == self.data.task,
            f"model={self.model.name} is for {self.model.task} and data={self.data.name} is for "
            f"{self.data.task}. Choices of data for this model: {fitting[self.model.task]}",
        )
        augment = self.train.augment
        _require(
            self.model.task == "detection"
            or not (augment.mosaic or augment.scale or any(augment.hsv)),
            "train.augment.mosaic, .scale and .hsv need a detector. Classifiers have flip, shift",
        )
        _require(
            self.model.source != "torchvision" or self.data.image_size >= 32,
            "VGG needs data.image_size of at least 32",
        )
        _require(
            self.model.source == "timm" or self.train.checkpointing is not True,
            "train.checkpointing needs a timm model. Use train.accumulate instead",
        )
        _require(
            self.train.accumulate == 1 or self.train.batch_size >= 2 * self.train.accumulate,
            "train.accumulate must leave at least 2 images of train.batch_size in each pass",
        )
        _require(not self.eval.draw or self.model.task == "detection", "eval.draw needs a detector")
        return self
