"""The tables that any sweep gets."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import pandas as pd

from dendritic.errors import counted
from dendritic.report import cells
from dendritic.report.boards import CLEAN, Board, Row, SuiteColumns, column_of
from dendritic.report.captions import caption, describe_noise, describe_seeds
from dendritic.report.cells import MISSING, Cell, Table
from dendritic.report.classes import class_table
from dendritic.report.comparisons import Comparison
from dendritic.report.labels import METRIC_TITLES, Labeller
from dendritic.report.statistics import MOST_SEEDS, NEAR_ZERO, Difference
from dendritic.report.study import Study
from dendritic.suites.base import Ranges

METHOD = (
    "Differences are paired by seed, and intervals are 95% t intervals. Only the mean under noise "
    "gets a verdict: the clean score is its cost, and single noises are descriptive. A study's "
    "family of comparisons shares a 5% chance of a false verdict (Bonferroni). Any other "
    "comparison stands alone, with that chance to itself. There is no verdict with one seed, or "
    "when a seed diverged."
)
_OVER_IMAGES = (
    "Weights that were given, not trained, are paired by image. Their verdict holds for those "
    "weights only."
)
_FOLDED_PAST = 12


def sweep_tables(
    board: Board, comparisons: Sequence[Comparison], studies: Sequence[Study]
) -> Iterator[Table]:
    for suite in board.each_suite():
        yield _scores(board, suite, studies)
    if ours := [comparison for comparison in comparisons if comparison.board is board]:
        yield _differences(board, ours, studies)
        if any(comparison.suite for comparison in ours):
            yield _differences_by_noise(board, ours, studies)
    yield from class_table(board)
    if any(row.other_strengths for row in board.rows):
        yield _strengths(board, studies)
    for measure in dict.fromkeys(row.layer.diagnostics for row in board.rows):
        yield from _diagnostics(board, measure)


def brief_table(boards: Sequence[Board], comparisons: Sequence[Comparison]) -> Table:
    """Every row's clean score and mean under noise, for the terminal."""
    verdicts = defaultdict(list)
    for c in comparisons:
        is_usual = c.baseline is c.board.baseline(c.row)
        verdicts[c.row, c.columns].append(c.verdict + ("" if is_usual else f" against {c.against}"))
    body = []
    for board in boards:
        names, metric = Labeller(board.rows), board.metric
        for suite in board.each_suite():
            columns = (CLEAN, suite.summary) if suite else (CLEAN,)
            under = f", {suite.title}" if suite and suite.prefix else ""
            for row in board.rows_under(suite):
                layer = ", ".join([row.layer.title, *names.words(row)])
                scores = [cells.score_cell(row, c, metric, row.records) for c in columns]
                clean, noisy = scores[0], scores[1] if suite else ""
                labels = [row.model, layer, METRIC_TITLES[metric] + under]
                body.append([*labels, clean, noisy, ", ".join(verdicts[row, columns[-1]])])
    header = ["Model", "Layer", "Metric", "Clean", "Noisy", "Verdict"]
    title = f"On {', '.join(board.name for board in boards)}"
    return Table("brief", title, [], header, body, 3, number="Summary")


def _scores(board: Board, suite: SuiteColumns | None, studies: Sequence[Study]) -> Table:
    rows, metric = board.rows_under(suite), board.metric
    names, columns = Labeller(rows), {"Clean": CLEAN}
    if suite:
        columns |= {title: (column,) for column, title in suite.titles.items()}
        columns["Mean noisy"] = suite.summary
    trained_on = {name for row in rows for name in row.controls.get("train.noise", ())}
    shows_unseen = bool(suite and trained_on & set(suite.summary))

    header, body = [*names.header, "Seeds", *columns], []
    header += ["Noisy / clean (%)"] if suite else []
    header += ["Mean unseen"] if shows_unseen else []
    for row in rows:
        seeds = board.seeds(row)
        line = [cells.score_cell(row, chosen, metric, seeds) for chosen in columns.values()]
        if suite:
            line.append(_share_kept(board, row, suite))
        if suite and shows_unseen:
            unseen = tuple(c for c in suite.summary if c not in row.controls.get("train.noise", ()))
            line.append(cells.score_cell(row, unseen, metric, seeds) if unseen else Cell("none"))
        body.append([*names.cells(row), cells.seed_count(row), *line])

    notes = [*caption(board, rows, studies), describe_seeds(rows)]
    notes += describe_noise(rows, suite.titles if suite else {})
    if any("eval.adapt_bn" in row.treatment for row in rows):
        notes.append("eval.adapt_bn: batch norm was re-estimated on the unlabelled scored images.")
    under = f" under {suite.title}" if suite and suite.prefix else ""
    title = f"All runs on {board.name}{under}: {METRIC_TITLES[metric]}"
    return Table(f"scores {board.name}{under}", title, notes, header, body, len(names.header))


def _share_kept(board: Board, row: Row, suite: SuiteColumns) -> Cell:
    clean, noisy = row.values(CLEAN, board.metric), row.values(suite.summary, board.metric)
    seeds = [seed for seed in noisy if seed in clean]
    if not seeds:
        return Cell(MISSING)
    if min(clean[seed] for seed in seeds) < NEAR_ZERO:
        return Cell("none", ["no ratio of scores near zero"])
    ratios = cells.mean_and_std([noisy[seed] / clean[seed] for seed in seeds], "accuracy")
    return Cell(ratios, cells.cautions(row, CLEAN + suite.summary, board.seeds(row)))


def _with_interval(difference: Difference | None, metric: str) -> list[str]:
    if difference is None:
        return [MISSING, ""]
    ends = " to ".join(cells.number(end, metric, "+") for end in difference.interval)
    return [
        cells.number(difference.mean, metric, "+"),
        ends if difference.pairs > 1 else "one seed",
    ]


def _differences(board: Board, comparisons: list[Comparison], studies: Sequence[Study]) -> Table:
    names, body = Labeller(board.rows), []
    for c in comparisons:
        notes = cells.paired_cautions(c.row, c.baseline, c.columns, board.seeds(c.row))
        over_images = c.primary.unit == "image"
        seeds = c.seeds_to_decide or f"over {MOST_SEEDS}"
        body.append(
            [
                *names.cells(c.row),
                c.against,
                c.suite.title if c.suite else "clean images",
                counted(c.primary.pairs, "image") if over_images else str(c.primary.pairs),
                *_with_interval(c.primary, board.metric),
                _with_interval(c.difference(CLEAN), board.metric)[0],
                Cell(c.verdict, notes),
                f"{c.family.name}, of {c.family.size}" if c.family else "stands alone",
                str(seeds) if c.verdict == "undecided" and not over_images else "",
            ]
        )
    header = [*names.header, "Against", "Under", "Pairs", "Difference", "95% interval", "Clean"]
    header += ["Verdict", "Family", "Seeds to decide"]
    title = f"Comparisons on {board.name}: {METRIC_TITLES[board.metric]}"
    notes = [*caption(board, [c.row for c in comparisons], studies), METHOD]
    notes += [_OVER_IMAGES] if any(c.primary.unit == "image" for c in comparisons) else []
    return Table(f"differences {board.name}", title, notes, header, body, len(names.header) + 1)


def _differences_by_noise(
    board: Board, comparisons: list[Comparison], studies: Sequence[Study]
) -> Table:
    names = Labeller(board.rows)
    body = [
        [*names.cells(c.row), c.against, title, *_with_interval(found, board.metric)]
        for c in comparisons
        for column, title in ({"clean": "Clean"} | (c.suite.titles if c.suite else {})).items()
        if (found := c.difference((column,)))
    ]
    header = [*names.header, "Against", "Condition", "Difference", "95% interval"]
    title = f"Comparisons on {board.name}, noise by noise: {METRIC_TITLES[board.metric]}"
    notes = [*caption(board, [c.row for c in comparisons], studies), METHOD]
    name = f"differences by noise {board.name}"
    return Table(name, title, notes, header, body, len(header) - 2, is_detail=True)


def strength_text(ranges: Ranges) -> str:
    return ", ".join(f"{low:g}" if low == high else f"{low:g} to {high:g}" for low, high in ranges)


def _strengths(board: Board, studies: Sequence[Study]) -> Table:
    names, body = Labeller(board.rows), []
    titles = {key: title for suite in board.suites.values() for key, title in suite.titles.items()}
    for row in board.rows:
        views: dict[tuple[str, Ranges], Row] = {}
        for seed, score in row.other_strengths:
            place = column_of(score), score.condition.ranges
            view = views.setdefault(place, Row(row.records, row.treatment))
            view.scores[place[0]][seed], view.scores["clean"] = score, row.scores["clean"]
        for (column, ranges), view in sorted(views.items()):
            cell = cells.score_cell(view, (column,), board.metric, board.seeds(row))
            body.append([*names.cells(row), titles[column], strength_text(ranges), cell])
    header = [*names.header, "Noise", "Strength", METRIC_TITLES[board.metric]]
    title, notes = f"Each noise strength on {board.name}", caption(board, board.rows, studies)
    is_long = len(body) > _FOLDED_PAST
    return Table(f"strengths {board.name}", title, notes, header, body, len(header) - 1, is_long)


def _diagnostics(board: Board, measure: str) -> Iterator[Table]:
    rows = [row for row in board.rows if row.layer.diagnostics == measure and not row.treatment]
    names = Labeller(rows)
    frame = pd.DataFrame(
        {"row": number, "Convolution": layer} | figures
        for number, row in enumerate(rows)
        for record in row.records.values()
        for layer, figures in record.manifest.gates.items()
    )
    if frame.empty:
        return
    by_layer = (
        frame.set_index(["row", "Convolution"]).astype(float).groupby(level=[0, 1], sort=False)
    )
    means = by_layer.mean(skipna=False).map(lambda v: "not finite" if pd.isna(v) else f"{v:.3g}")
    body = [
        [*names.cells(rows[row]), layer, *figures] for (row, layer), *figures in means.itertuples()
    ]
    note = "After training, on up to 64 clean training images. Each figure is a mean over seeds."
    header, labels = [*names.header, "Convolution", *means.columns], len(names.header) + 1
    title = f"{measure} on {board.name}"
    yield Table(f"gates {board.name}", title, [note], header, body, labels, is_detail=True)
