"""The sentences that say what data and protocol a table is made of."""

from collections.abc import Iterator, Sequence
from typing import Any

from dendritic.config import FORMATS
from dendritic.errors import counted
from dendritic.report.boards import Board, Row
from dendritic.report.study import Study


def is_demo(board: Board) -> bool:
    return board.data.format in FORMATS and FORMATS[board.data.format].source == "demo"


def describe_data(board: Board) -> str:
    images = counted(board.images, "image")
    sentences = [f"Data: {board.data.name}, scored on {images} ({board.split} split)."]
    if left_out := max((s.left_out for row in board.rows for s in row.all_scores()), default=0):
        sentences.append(f"{left_out:,} more are left out, since the weights were trained on them.")
    if is_demo(board):
        sentences.append("Demo data: these scores say nothing about either paper.")
    if board.data.partial:
        sentences.append("Partial data set: not comparable with published scores.")
    return " ".join(sentences)


def values_of(rows: Sequence[Row], key: str) -> list[Any]:
    return sorted({row.settings[key] for row in rows if key in row.settings})


def describe_protocol(rows: Sequence[Row]) -> str:
    def text(key: str) -> str:
        return " or ".join(map(str, values_of(rows, key)))

    symbols = {key: symbol for row in rows for key, symbol in row.layer.symbols.items()}
    layers = [f"{symbol} = {text(f'conv.{key}')}" for key, symbol in symbols.items()]
    if not any(row.epochs for row in rows):
        parts = ["the weights as given", f"{text('data.image_size')} px"]
        return f"Protocol: {', '.join(parts + layers)}."
    images = sorted({row.manifest.data.images["train"] for row in rows if row.epochs})
    epochs = "epoch" if values_of(rows, "train.epochs") == [1] else "epochs"
    parts = [
        f"{text('train.epochs')} {epochs} on {' or '.join(f'{n:,}' for n in images)} images",
        f"{text('train.optimizer')} at lr {text('train.lr')}",
        f"batch {text('train.batch_size')}",
        f"{text('data.image_size')} px",
        text("train.precision"),
    ]
    return f"Protocol: {', '.join(parts + layers)}."


def describe_noise(rows: Sequence[Row], titles: dict[str, str]) -> Iterator[str]:
    """How strong each noise still is after the resize."""
    seen = []
    for column, title in titles.items():
        scores = [s for row in rows if not row.treatment for s in row.scores[column].values()]
        if found := sorted({round(s.details["psnr"]) for s in scores if s.details.get("psnr")}):
            seen.append(f"{title} {found[0]}" + (f" to {found[-1]}" if found[1:] else ""))
    if seen:
        yield f"PSNR at the network's input, in dB, on 16 images: {', '.join(seen)}."


def departures(rows: Sequence[Row], protocol: dict[str, Any]) -> Iterator[str]:
    """Where the rows were not trained as a paper says."""
    for key, published in protocol.items():
        used = values_of(rows, key)
        if key == "train.epochs" and used and used[0] < published:
            extent = "Partly shorter" if used[-1] >= published else "Shorter"
            yield f"{extent} than the paper's {published} epochs."
        elif used and used != [published]:
            yield f"The paper's {key.partition('.')[2].replace('_', ' ')} is {published}."


def describe_concerns(rows: Sequence[Row]) -> Iterator[str]:
    concerns = {c.text: c.names for row in rows for s in row.all_scores() for c in s.concerns}
    for text, names in concerns.items():
        yield f"{text}, such as {', '.join(names[:3])}; each run's findings/ lists them."


def caption(board: Board, rows: Sequence[Row], studies: Sequence[Study]) -> list[str]:
    rules = sorted({score.rule for row in rows for score in row.all_scores()})
    return [
        describe_data(board),
        describe_protocol(rows),
        *(note for study in studies for note in study.notes(board, rows)),
        *describe_concerns(rows),
        *(f"Metric: {rule}." for rule in rules),
    ]


def describe_seeds(rows: Sequence[Row]) -> str:
    seeds = sorted({seed for row in rows for seed in row.records})
    if len(seeds) == 1:
        return f"Seed: {seeds[0]}. One seed has no ±."
    listed = ", ".join(map(str, seeds))
    return f"Seeds: {listed}. Cells are mean ± sample standard deviation over seeds."
