"""The tables that any sweep gets."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from dendritic.config import NOISE_NAMES
from dendritic.noise import Range
from dendritic.report import cells
from dendritic.report.captions import caption
from dendritic.report.cells import MISSING, Table
from dendritic.report.labels import METRIC_TITLES, NOISE_TITLES, Labeller
from dendritic.report.records import CONDITIONS, Board, Row
from dendritic.report.statistics import FALSE_VERDICT_RATE, Comparison


def sweep_tables(board: Board, comparisons: Sequence[Comparison]) -> Iterator[Table]:
    names = Labeller(board.rows)
    rows = sorted(board.rows, key=names.order)
    yield _scores(board, rows, names)
    ours = sorted((c for c in comparisons if c.board is board), key=lambda c: names.order(c.row))
    tested = sum(not math.isnan(c.difference.adjusted_p) for c in comparisons)
    if overall := [c for c in ours if c.noises in (("clean",), NOISE_NAMES)]:
        yield _differences(board, overall, names, tested, is_detail=False)
    if by_noise := [c for c in ours if c.noises not in (("clean",), NOISE_NAMES)]:
        yield _differences(board, by_noise, names, tested, is_detail=True)
    if any(row.other_strengths for row in rows):
        yield _strengths(board, rows, names)
    if any(record.manifest.gates for row in rows for record in row.records.values()):
        yield _gates(board, rows, names)


def _scores(board: Board, rows: list[Row], names: Labeller) -> Table:
    seeds, metric = cells.seeds_of(rows), board.metric
    columns = {NOISE_TITLES[name]: (name,) for name in CONDITIONS} | {"Mean noisy": NOISE_NAMES}
    augmented = any(row.settings["train.noise"] for row in rows)
    body = []
    for row in rows:
        line = [cells.score_cell(row, noises, metric, seeds) for noises in columns.values()]
        clean, noisy = row.values(("clean",), metric), row.values(NOISE_NAMES, metric)
        ratios = [noisy[seed] / clean[seed] for seed in noisy if clean.get(seed)]
        ratio = cells.mean_and_std(ratios, "accuracy") if ratios else MISSING
        line.append(
            cells.with_notes(ratio, cells.cautions(row, CONDITIONS, seeds) if ratios else [])
        )
        if augmented:
            unseen = tuple(n for n in NOISE_NAMES if n not in row.settings["train.noise"])
            line.append(cells.score_cell(row, unseen, metric, seeds) if unseen else "none unseen")
        body.append([*names.cells(row), cells.seed_count(row), *line])
    notes = caption(board, rows)
    if any("eval.adapt_bn" in row.treatment for row in rows):
        notes.append("eval.adapt_bn: batch norm was re-estimated on the unlabelled scored images.")
    header = [*names.header, "Seeds", *columns, "Noisy / clean (%)", *["Mean unseen"] * augmented]
    title = f"All runs on {board.name}: {METRIC_TITLES[metric]}"
    return Table(f"scores {board.name}", title, notes, header, body, len(names.header))


def _differences(
    board: Board, comparisons: list[Comparison], names: Labeller, tested: int, is_detail: bool
) -> Table:
    body, metric = [], board.metric
    for c in comparisons:
        d, seeds = c.difference, cells.seeds_of((c.row, c.baseline))
        ends = [cells.number(d.mean + side * d.half_width, metric, "+") for side in (-1, 1)]
        notes = cells.paired_cautions(c.row, c.baseline, c.noises, seeds)
        body.append(
            [
                *names.cells(c.row),
                NOISE_TITLES[c.noises[0]] if len(c.noises) == 1 else "Mean noisy",
                str(len(d.by_seed)),
                cells.number(d.mean, metric, "+"),
                " to ".join(ends) if len(d.by_seed) > 1 else "one seed",
                "none" if math.isnan(d.adjusted_p) else f"{d.adjusted_p:.3f}",
                cells.with_notes(d.verdict, notes),
            ]
        )
    scope = f"the report's {tested} tests" if tested else "all of a report's tests"
    method = (
        "Differences from Conv with everything else equal, paired by seed. Intervals are 95% t "
        f"intervals, uncorrected. Verdicts use Holm's correction over {scope}, "
        f"so the chance of any false verdict is at most {FALSE_VERDICT_RATE:.0%}. There is no "
        "verdict with one seed, or when a seed diverged."
    )
    return Table(
        f"differences {'by noise ' * is_detail}{board.name}",
        f"Against Conv{', noise by noise,' * is_detail} on {board.name}: {METRIC_TITLES[metric]}",
        [*caption(board, [c.row for c in comparisons])[:-1], method],
        [
            *names.header,
            "Condition",
            "Pairs",
            "Difference",
            "95% interval",
            "Corrected p",
            "Verdict",
        ],
        body,
        len(names.header) + 1,
        is_detail,
    )


def strength_text(ranges: Sequence[Range]) -> str:
    return ", ".join(f"{low:g}" if low == high else f"{low:g} to {high:g}" for low, high in ranges)


def _strengths(board: Board, rows: list[Row], names: Labeller) -> Table:
    body, seeds = [], cells.seeds_of(rows)
    for row in rows:
        views: dict[tuple[str, tuple[Range, ...]], Row] = {}
        for seed, score in row.other_strengths:
            noise, ranges = score.condition.noise, score.condition.ranges
            view = views.setdefault((noise, ranges), Row(row.records, row.treatment))
            view.scores[noise][seed], view.scores["clean"] = score, row.scores["clean"]
        for (noise, ranges), view in sorted(views.items()):
            cell = cells.score_cell(view, (noise,), board.metric, seeds)
            body.append([*names.cells(row), NOISE_TITLES[noise], strength_text(ranges), cell])
    header = [*names.header, "Noise", "Strength", METRIC_TITLES[board.metric]]
    title, labels = f"Other noise strengths on {board.name}", len(header) - 1
    return Table(
        f"strengths {board.name}", title, caption(board, rows), header, body, labels, len(body) > 12
    )


def _gates(board: Board, rows: list[Row], names: Labeller) -> Table:
    body = []
    for row in (row for row in rows if not row.treatment):
        layers = defaultdict(list)
        for record in row.records.values():
            for layer, sizes in record.manifest.gates.items():
                layers[layer].append([sizes.get("rms"), sizes.get("max")])
        for layer, by_seed in layers.items():
            rms, largest = np.array(by_seed, float).T
            figures = [
                f"{v:.3g}" if np.isfinite(v) else "not finite" for v in (rms.mean(), largest.max())
            ]
            body.append([*names.cells(row), layer, *figures])
    note = "The gate minus 1 after training, on up to 64 clean training images, over all seeds."
    header = [*names.header, "Convolution", "Root mean square", "Largest"]
    title = f"How far the gate moves from 1 on {board.name}"
    return Table(
        f"gates {board.name}", title, [note], header, body, len(header) - 2, is_detail=True
    )
