"""The sentences that say what data and protocol a table is made of."""

from collections.abc import Sequence
from typing import Any

from dendritic.report.records import DEMO_FORMATS, Board, Row

_PAPER_PROTOCOLS = {
    "cifar10": {"epochs": 200, "batch_size": 64, "optimizer": "sgd", "lr": 0.001, "image_size": 32},
    "voc2007": {
        "epochs": 300,
        "batch_size": 16,
        "optimizer": "adam",
        "lr": 0.001,
        "image_size": 640,
    },
    "retinopathy": {
        "epochs": 100,
        "batch_size": 32,
        "optimizer": "adam",
        "lr": 0.001,
        "image_size": 512,
    },
}


def describe_data(board: Board) -> str:
    counts = board.data.images
    scored = counts.get(board.split, sum(counts.values()))
    sentence = f"Data: {board.data.name}, scored on {scored:,} images ({board.split} split)."
    if board.data.format in DEMO_FORMATS:
        sentence += " Demo data: these scores say nothing about either paper."
    if board.data.format == "retinopathy":
        sentence += " The DEN paper's own set has not been identified."
    return (
        sentence + " Partial data set: not comparable with published scores." * board.data.partial
    )


def describe_protocol(board: Board, rows: Sequence[Row]) -> str:
    def values(key: str) -> list[Any]:
        return sorted({row.settings[key] for row in rows if key in row.settings})

    def text(key: str) -> str:
        return " or ".join(map(str, values(key)))

    images = " or ".join(sorted({f"{row.manifest.data.images['train']:,}" for row in rows}))
    epochs = f"{text('train.epochs')} epoch{'s' * (values('train.epochs') != [1])}"
    sentence = (
        f"Protocol: {epochs} on {images} "
        f"images, {text('train.optimizer')} at lr {text('train.lr')}, batch "
        f"{text('train.batch_size')}, {text('data.image_size')} px, {text('train.precision')}"
    )
    gates = {"α": "conv.alpha", "β": "conv.beta"}
    sentence += "".join(f", {name} = {text(k)}" for name, k in gates.items() if values(k)) + "."
    for name, paper in _PAPER_PROTOCOLS.get(board.data.format, {}).items():
        used = values(f"{'data' if name == 'image_size' else 'train'}.{name}")
        if name == "epochs" and used[0] < paper:
            sentence += f" Shorter than the paper's {paper} epochs."
        elif used != [paper]:
            sentence += f" The paper's {name.replace('_', ' ')} is {paper}."
    return sentence


def caption(board: Board, rows: Sequence[Row]) -> list[str]:
    seeds = ", ".join(map(str, sorted({seed for row in rows for seed in row.records})))
    scores = (s for row in rows for by_seed in row.scores.values() for s in by_seed.values())
    rules = [f"Metric: {rule}." for rule in sorted({score.rule for score in scores})]
    spread = "Cells are mean ± sample standard deviation over seeds." if "," in seeds else ""
    lines = [describe_data(board), describe_protocol(board, rows), *rules]
    return [*lines, f"Seed{'s' * (',' in seeds)}: {seeds}. {spread or 'One seed has no ±.'}"]
