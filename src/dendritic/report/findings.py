"""The first screen: one plain line for each model and layer."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dendritic.errors import counted
from dendritic.report import cells
from dendritic.report.boards import CLEAN, Board, Row
from dendritic.report.captions import is_demo
from dendritic.report.comparisons import Comparison
from dendritic.report.labels import METRIC_TITLES, Labeller, in_words
from dendritic.report.statistics import MOST_SEEDS


class Finding(NamedTuple):
    subject: str
    verdict: str
    text: str

    def __str__(self) -> str:
        return f"{self.subject}: {self.text}"


def findings(boards: Sequence[Board], comparisons: Sequence[Comparison]) -> list[Finding]:
    held_out = [c for c in comparisons if c.board.split in ("test", "all")]
    chosen = held_out or [c for c in comparisons if c.board.split == "val"]
    chosen = [c for c in chosen if not c.row.controls] or chosen
    longest: dict[tuple[str, ...], list[Comparison]] = {}
    for c in sorted(chosen, key=lambda c: -_length(c.row)):
        suite = c.suite.prefix if c.suite else ""
        rivals = longest.setdefault((c.board.data.name, c.row.model, c.row.layer.title, suite), [])
        if not rivals or _length(c.row) == _length(rivals[0].row):
            rivals.append(c)
    shown = {c for rivals in longest.values() for c in rivals}
    return [_compared(c, list(shown)) for c in chosen if c in shown] or list(_best(boards))


def _length(row: Row) -> int:
    return row.epochs * row.manifest.data.images.get("train", 0)


def _points(value: float) -> str:
    return f"{100 * value:+z.1f}".replace("-", "−")


def _place(board: Board, row: Row) -> str:
    data = f"demo data {board.data.name}" if is_demo(board) else board.data.name
    data = f"part of {data}" if board.data.partial and not is_demo(board) else data
    split = ", validation images" if board.split == "val" else ""
    return f"{data}{split}, {in_words(row, 'train.epochs')}"


def _compared(c: Comparison, shown: list[Comparison]) -> Finding:
    rivals = [o.row for o in shown if (o.board, o.row.model) == (c.board, c.row.model)]
    names = Labeller([row for row in rivals if row.layer.title == c.row.layer.title])
    settings = names.words(c.row, without=["train.epochs"])
    who = c.row.model if c.row.layer.is_baseline else f"{c.row.model} with {c.row.layer.title}"
    subject = f"{', '.join([who, *settings])} against {c.against} ({_place(c.board, c.row)})"

    gain, clean = c.primary, c.difference(CLEAN)
    metric = METRIC_TITLES[c.board.metric].removesuffix(" (%)")
    text = f"{_points(gain.mean)} points of {metric} "
    text += f"under {c.suite.title}" if c.suite else "on clean images"
    if gain.pairs > 1:
        text += f" (95% interval {' to '.join(map(_points, gain.interval))})"
    if c.suite and clean:
        text += f", {_points(clean.mean)} on clean images"
    sentences = [f"{text}.", _verdict(c), c.published]
    if notes := cells.paired_cautions(c.row, c.baseline, c.columns, c.board.seeds(c.row)):
        sentences.append(f"Beware: {'; '.join(notes)}.")
    return Finding(subject, c.verdict, " ".join(filter(None, sentences)))


def _verdict(c: Comparison) -> str:
    scope = f"one of {c.family.size} in {c.family.name}" if c.family else "tested alone"
    over_images = c.primary.unit == "image"
    basis = f"{counted(c.primary.pairs, c.primary.unit)}, "
    basis += f"for these weights only, {scope}" if over_images else scope
    if c.verdict == "no verdict" and not (c.row.epochs or c.row.manifest.parent):
        return "No verdict: that compares several trainings, and these weights are one."
    if c.verdict == "no verdict":
        return f"No verdict: {'a seed diverged' if c.lost_a_seed else 'it needs two seeds'}."
    if c.verdict != "undecided":
        return f"{c.verdict.capitalize()} ({basis})."
    seeds = f"about {c.seeds_to_decide}" if c.seeds_to_decide else f"over {MOST_SEEDS}"
    most = c.primary.interval[1]
    bound = f"at most {_points(most)}" if most > 0 else "no gain"
    remedy = "more images" if over_images else f"{seeds} seeds"
    return f"Undecided ({basis}): {bound}, and {remedy} would decide it."


def _best(boards: Sequence[Board]) -> Iterator[Finding]:
    """Where nothing has a baseline, the scores themselves."""
    for board in boards:
        scored = [row for row in board.rows if row.values(CLEAN, board.metric)]
        labeller = Labeller(scored)
        for row in scored[:8] if board.split != "train" else ():
            names = [row.model, row.layer.title, *labeller.words(row, without=["train.epochs"])]
            places = {"on clean images": CLEAN}
            places |= {f"under {s.title}": s.summary for s in board.suites.values()}
            scores = [
                f"{cells.score_cell(row, columns, board.metric, row.records)} {place}"
                for place, columns in places.items()
                if row.values(columns, board.metric)
            ]
            text = f"{METRIC_TITLES[board.metric]} {', '.join(scores)}."
            yield Finding(f"{', '.join(names)} ({_place(board, row)})", "", text)
