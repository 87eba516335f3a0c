"""The DEN paper (IEICE 2024, doi:10.1587/transinf.2023EDL8080): Tables 1-3."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from dendritic.metrics import CLASSIFIER_METRICS
from dendritic.report import captions, cells
from dendritic.report.boards import CLEAN, Board, Row
from dendritic.report.cells import MISSING, Table
from dendritic.report.labels import METRIC_TITLES, Labeller
from dendritic.report.study import Claim, Family, Gap, Study


class Network(NamedTuple):
    title: str
    option: str  # of the config group `model`
    arch: str
    head: str = "native"
    branches: int | None = None

    def is_in(self, settings: dict[str, Any]) -> bool:
        keys = ("model.source", "model.arch", "model.head", "model.branches")
        return tuple(map(settings.get, keys)) == ("timm", self.arch, self.head, self.branches)

    @property
    def name(self) -> str:
        return f"{self.title}, M = {self.branches}" if self.branches else self.title


DEN = Network("DEN", "den", "efficientnet_b0", "dendritic", 6)
PLAIN = Network("EfficientNet-B0", "efficientnet_b0", "efficientnet_b0")
LINEAR = Network("EfficientNet-B0 + linear head", "den", "efficientnet_b0", "linear")
TABLES = {
    "DEN against other networks": [
        DEN,
        Network("MobileNetV2", "mobilenet_v2", "mobilenetv2_100"),
        Network("ResNet50", "resnet50", "resnet50"),
        Network("DenseNet161", "densenet161", "densenet161"),
        Network("Wide-ResNet50", "wide_resnet50", "wide_resnet50_2"),
        Network("ResNet152", "resnet152", "resnet152"),
    ],
    "The number of branches": [DEN._replace(branches=m) for m in (2, 4, 6, 8, 10)],
    "What the head adds": [
        PLAIN,
        Network("EfficientNet-B2", "efficientnet_b2", "efficientnet_b2"),
        LINEAR,
        DEN,
    ],
}
NETWORKS = list(dict.fromkeys(network for networks in TABLES.values() for network in networks))
DATA = "retinopathy"
PROTOCOL = {
    "train.epochs": 100,
    "train.batch_size": 32,
    "train.optimizer": "adam",
    "train.lr": 0.001,
    "data.image_size": 512,
}
FAMILY = Family("the DEN paper", 2)
_STAND_IN = (
    "The DEN paper's own set has not been identified, so this one is a stand-in. In APTOS 2019 the "
    "framing alone predicts the label at about 93%, so a high score is weak evidence that a "
    "network sees disease. Nothing here is a medical device."
)


def _longest(boards: Sequence[Board]) -> tuple[Board, list[Row]] | None:
    """The rows of the longest protocol: on the paper's data, or else wherever DEN was run."""
    groups = defaultdict(list)
    for board in boards:
        for row in board.rows if board.split == "test" else ():
            known = any(network.is_in(row.settings) for network in NETWORKS)
            if known and row.is_on_own_data and not row.controls:
                groups[board, row.protocol].append(row)

    def rank(group: tuple[Board, list[Row]]) -> tuple[Any, ...]:
        board, rows = group
        scored = any(any(row.all_scores()) for row in rows)
        return board.data.format == DATA, scored, rows[0].epochs, len(rows)

    found = [
        (board, rows)
        for (board, _), rows in groups.items()
        if board.data.format == DATA or any(r.settings["model.head"] == DEN.head for r in rows)
    ]
    return max(found, key=rank, default=None)


class DenStudy(Study):
    definitions = {
        "DEN": "EfficientNet-B0 with a mapping to 128 features and one dendritic neuron for each "
        "class, of M branches. The linear head has the same mapping and no dendrites."
    }

    def model_title(self, settings: dict[str, Any]) -> str | None:
        any_branches = settings | {
            "model.branches": settings.get("model.branches") and DEN.branches
        }
        return next((network.title for network in NETWORKS if network.is_in(any_branches)), None)

    def notes(self, board: Board, rows: Sequence[Row]) -> Iterator[str]:
        if board.data.format == DATA:
            yield from captions.departures(rows, PROTOCOL)
            yield _STAND_IN

    def claims(self, board: Board) -> Iterator[Claim]:
        head = ("model.head", "model.features", "model.branches")
        for row in (row for row in board.rows if DEN.is_in(row.settings)):
            in_paper = (board.data.format, board.split) == (DATA, "test") and not row.controls
            family = FAMILY if in_paper and row.layer.is_baseline else None
            for other in board.rows:
                is_peer = LINEAR.is_in(other.settings) or PLAIN.is_in(other.settings)
                if is_peer and other.settings_without(*head) == row.settings_without(*head):
                    yield Claim(row, other, family)

    def tables(self, boards: Sequence[Board], studies: Sequence[Study]) -> Iterator[Table]:
        board, rows = _longest(boards) or (None, [])
        for number, (title, networks) in enumerate(TABLES.items(), 1):
            present = [n for n in networks if any(n.is_in(row.settings) for row in rows)]
            if board and len(present) > (0 if board.data.format == DATA else 1):
                shown = networks if board.data.format == DATA else present
                yield _table(board, rows, number, title, shown, studies)

    def gaps(self, boards: Sequence[Board]) -> Iterator[Gap]:
        board, rows = _longest(boards) or (None, [])
        for network in NETWORKS if board and board.data.format == DATA else ():
            if board and not any(network.is_in(row.settings) for row in rows):
                changes: dict[str, Any] = {"model.head": network.head}
                changes |= {"model.branches": network.branches} if network.branches else {}
                changes |= {"model.name": "linear_head"} if network == LINEAR else {}
                groups, seeds = {"model": network.option}, board.seeds(rows[0])
                yield Gap(f"{board.name}: {network.name}", board, rows[0], seeds, groups, changes)


def _table(
    board: Board,
    rows: list[Row],
    number: int,
    title: str,
    networks: list[Network],
    studies: Sequence[Study],
) -> Table:
    names, body = Labeller(rows, hidden=["model.branches"]), []
    for network in networks:
        own = [row for row in rows if network.is_in(row.settings)]
        for row in own:
            extras = ["pretrained"] if row.settings["model.pretrained"] else []
            extras += [] if row.layer.is_baseline else [row.layer.title]
            name = ", ".join(filter(None, [network.name, *extras, names.settings(row)]))
            scores = [cells.score_cell(row, CLEAN, m, board.seeds(row)) for m in CLASSIFIER_METRICS]
            ties = [str(s.details.get("ties")) for _, s in sorted(row.scores["clean"].items())]
            body.append([name, cells.seed_count(row), *scores, ", ".join(ties) or MISSING])
        if not own:
            body.append([network.name, "0", *[MISSING] * (len(CLASSIFIER_METRICS) + 1)])
    metrics = [METRIC_TITLES[metric] for metric in CLASSIFIER_METRICS]
    notes = [*captions.caption(board, rows, studies), captions.describe_seeds(rows)]
    return Table(
        f"den table {number}",
        f"{title}: {board.data.name}, clean images",
        [*notes, "Ties: images whose top outputs are equal, by seed."],
        ["Model", "Seeds", *(name[0].upper() + name[1:] for name in metrics), "Ties"],
        body,
        labels=1,
        number=f"DEN Table {number}",
    )
