"""The figures. Colours are Okabe and Ito's, and every seed is a dot or a line of its own."""

import io
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from dendritic.config import NOISE_NAMES
from dendritic.noise import NOISES, add_noise
from dendritic.report.captions import describe_data
from dendritic.report.cells import scale
from dendritic.report.labels import (
    METRIC_TITLES,
    NOISE_TITLES,
    Labeller,
    model_title,
)
from dendritic.report.records import CONDITIONS, Board, Row
from dendritic.report.statistics import Comparison

_COLOURS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#777777"]
_MARKERS = "osD^vP<>"
_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "pdf.fonttype": 42,
}
# Past these a figure cannot be read. The tables have every row.
_PANELS, _MATRICES, _SERIES = 12, 16, len(_COLOURS)
Panels = dict[str, dict[str, Row]]  # by title, then by label
Gains = dict[str, dict[str, list[Comparison]]]  # likewise


class Plot(NamedTuple):
    name: str
    caption: str
    draw: Callable[[], Figure]

    def render(self) -> dict[str, bytes]:
        files = {}
        with matplotlib.rc_context(_STYLE):
            figure = self.draw()
            for kind, options in {
                "png": {"dpi": 130},
                "pdf": {"metadata": {"CreationDate": None}},
            }.items():
                figure.savefig(buffer := io.BytesIO(), format=kind, **options)  # type: ignore[arg-type]
                figure.set_layout_engine("none")  # laying out is half of the work
                files[kind] = buffer.getvalue()
        return files


def plots(board: Board, comparisons: Sequence[Comparison]) -> Iterator[Plot]:
    names = Labeller(board.rows)
    rows = [row for row in sorted(board.rows, key=names.order) if any(row.scores.values())]
    data = describe_data(board)

    def plot(name: str, caption: str, draw: Callable[..., Figure], *arguments: Any) -> Plot:
        return Plot(f"{name} {board.name}", f"{caption} {data}", partial(draw, *arguments))

    panels = {
        title: dict(islice(labelled.items(), _SERIES))
        for title, labelled in islice(names.panels(rows).items(), _PANELS)
    }
    cut = " Not every row fits; the tables have them all." * (
        sum(map(len, panels.values())) < len(rows)
    )
    if rows:
        caption = f"Score under each noise. Bars are means, dots are seeds.{cut}"
        yield plot("bars", caption, _bars, board, panels)
    if gains := _by_panel([c for c in comparisons if c.noises != ("clean",)], panels):
        caption = "Gain relative to Conv's mean, with uncorrected 95% intervals. Dots are seeds."
        yield plot("gains", caption, _gains, gains)
    if any(len(record.history) > 1 for row in rows for record in row.records.values()):
        yield plot("training", f"Training loss, a line for each seed.{cut}", _curves, panels)
    if fixed := [row for row in board.rows if _fixed_strengths(row, board.metric)][:_SERIES]:
        caption = "Score against noise strength. Lines join means, dots are seeds."
        yield plot("strength", caption, _strength, board, fixed, names)
    for key, name, axis in (
        ("conv.alpha", "alpha", "α"),
        ("conv.beta", "beta", "β"),
        ("model.branches", "branches", "branches M"),
    ):
        if families := _families(rows, key):
            caption = f"Score against {axis}. Lines join means, dots are seeds."
            yield plot(name, caption, _against, board, families, key, axis)
    if counted := [row for row in rows if _confusion(row) is not None and not row.treatment]:
        caption = (
            "Confusion on clean images, summed over seeds and shaded by share of the true class."
        )
        caption += f" The first {_MATRICES} rows only." * (len(counted) > _MATRICES)
        yield plot("confusion", caption, _confusions, counted[:_MATRICES], names)
    own = [
        record.run.sample
        for row in rows
        if row.manifest.data == board.data
        for record in row.records.values()
    ]
    if (sample := next(filter(_is_picture, own), None)) and board.split == "test":
        caption = "One training image under each noise, at the middle of its range."
        yield plot("samples", caption, _samples, sample)


def _grid(count: int, columns: int = 3, height: float = 2.7) -> tuple[Figure, list[Any]]:
    columns = min(count, columns)
    lines = math.ceil(count / columns)
    size = (min(11, 1.5 + 4.2 * columns), 0.5 + height * lines)
    figure = Figure(figsize=size, layout="constrained")
    return figure, [figure.add_subplot(lines, columns, index + 1) for index in range(count)]


class _Legend:
    """The same colour for the same label in every panel, for as long as there are colours."""

    def __init__(self) -> None:
        self.handles: dict[str, Any] = {}

    def style(self, label: str) -> tuple[str, str]:
        self.handles.setdefault(label, None)
        index = list(self.handles).index(label)
        return _COLOURS[index % _SERIES], _MARKERS[(index + index // _SERIES) % _SERIES]

    def draw(self, figure: Figure) -> Figure:
        width = figure.get_figwidth() / (0.7 + 0.075 * max(map(len, self.handles)))
        columns = max(1, min(4, int(width)))
        figure.set_figheight(figure.get_figheight() + 0.2 * math.ceil(len(self.handles) / columns))
        entries = list(self.handles.values()), list(self.handles)
        figure.legend(*entries, loc="outside lower center", ncols=columns, frameon=False)
        return figure


def _dots(
    axes: Any, xs: Sequence[Any], by_x: Sequence[Sequence[float]], colour: str = "black"
) -> None:
    points = [(x, value) for x, values in zip(xs, by_x, strict=True) for value in values]
    axes.plot([x for x, _ in points], [y for _, y in points], ".", color=colour, markersize=3.5)


def _scaled(row: Row, noises: tuple[str, ...], metric: str) -> list[float]:
    return [value * scale(metric) for value in row.values(noises, metric).values()]


def _means(by_x: Sequence[Sequence[float]]) -> list[float]:
    return [float(np.mean(values)) if values else math.nan for values in by_x]


def _name_ticks(axes: Any, labels: Sequence[str]) -> None:
    axes.set_xticks(range(len(labels)), labels, rotation=35, ha="right", rotation_mode="anchor")


def _bars(board: Board, panels: Panels) -> Figure:
    (figure, grid), legend = _grid(len(panels)), _Legend()
    for axes, (title, rows) in zip(grid, panels.items(), strict=True):
        for place, (label, row) in enumerate(rows.items()):
            width = 0.8 / len(rows)
            xs = (np.arange(len(CONDITIONS)) - 0.4 + width * (place + 0.5)).tolist()
            values = [_scaled(row, (noise,), board.metric) for noise in CONDITIONS]
            colour = legend.style(label)[0]
            legend.handles[label] = axes.bar(xs, _means(values), width, color=colour)
            _dots(axes, xs, values)
        axes.set(title=title, ylabel=METRIC_TITLES[board.metric])
        _name_ticks(axes, [NOISE_TITLES[noise] for noise in CONDITIONS])
    return legend.draw(figure)


def _by_panel(comparisons: Sequence[Comparison], panels: Panels) -> Gains:
    gains: Gains = defaultdict(dict)
    for title, rows in panels.items():
        for label, row in rows.items():
            if found := [c for c in comparisons if c.row is row]:
                gains[title][label] = [c for c in found if c.baseline_mean > 0]
    return gains


def _gains(panels: Gains) -> Figure:
    columns: list[tuple[str, ...]] = [*((noise,) for noise in NOISE_NAMES), NOISE_NAMES]
    (figure, grid), legend = _grid(len(panels)), _Legend()
    for axes, (title, shown) in zip(grid, panels.items(), strict=True):
        for place, (label, found) in enumerate(shown.items()):
            colour, marker = legend.style(label)
            xs = [columns.index(c.noises) + 0.7 * ((place + 0.5) / len(shown) - 0.5) for c in found]
            gains = [[100 * d / c.baseline_mean for d in c.difference.by_seed] for c in found]
            errors = np.nan_to_num([100 * c.difference.half_width / c.baseline_mean for c in found])
            legend.handles[label] = axes.errorbar(
                xs, _means(gains), errors, fmt=marker, color=colour
            )
            _dots(axes, xs, gains)
        axes.axhline(0, color="grey", linewidth=0.8)
        axes.set(title=title, ylabel="relative gain (%)")
        _name_ticks(axes, [*(NOISE_TITLES[noise] for noise in NOISE_NAMES), "Mean noisy"])
    return legend.draw(figure)


def _curves(panels: Panels) -> Figure:
    # A test-time treatment leaves the training as it was.
    untreated = {
        t: rows for t, rows in panels.items() if not any(r.treatment for r in rows.values())
    }
    panels = untreated or panels
    (figure, grid), legend = _grid(len(panels), height=2.3), _Legend()
    for axes, (title, rows) in zip(grid, panels.items(), strict=True):
        for label, row in rows.items():
            colour, marker = legend.style(label)
            for record in row.records.values():
                losses = np.array([entry.loss for entry in record.history], float)
                style = {"color": colour, "marker": marker * (len(losses) < 12), "markersize": 3}
                line = axes.plot(range(1, len(losses) + 1), losses, linewidth=1, **style)[0]
                legend.handles[label] = line
        axes.set(title=title, xlabel="epoch", ylabel="loss")
        axes.locator_params(axis="x", integer=True, nbins=5, min_n_ticks=1)
    return legend.draw(figure)


def _series(axes: Any, legend: _Legend, label: str, xs: list[Any], by_x: list[list[float]]) -> None:
    colour, marker = legend.style(label)
    legend.handles[label] = axes.plot(xs, _means(by_x), color=colour, marker=marker, markersize=4)[
        0
    ]
    _dots(axes, xs, by_x, colour)


def _fixed_strengths(row: Row, metric: str) -> dict[str, dict[Any, list[float]]]:
    found: dict[str, dict[Any, list[float]]] = defaultdict(lambda: defaultdict(list))
    for _, score in row.other_strengths:
        noise, ranges = score.condition.noise, score.condition.ranges
        if all(low == high for low, high in ranges):
            found[noise][ranges].append(score.metrics[metric] * scale(metric))
    return found


def _strength(board: Board, rows: list[Row], names: Labeller) -> Figure:
    points = [_fixed_strengths(row, board.metric) for row in rows]
    noises = [noise for noise in NOISE_NAMES if any(noise in found for found in points)]
    (figure, grid), legend = _grid(len(noises)), _Legend()
    for axes, noise in zip(grid, noises, strict=True):
        for row, found in zip(rows, points, strict=True):
            ordered = sorted(found[noise].items())
            xs, values = (
                [ranges[0][0] for ranges, _ in ordered],
                [by_seed for _, by_seed in ordered],
            )
            _series(axes, legend, " ".join(names.cells(row)), xs, values)
        axes.set(
            title=NOISE_TITLES[noise], xlabel=NOISES[noise].unit, ylabel=METRIC_TITLES[board.metric]
        )
    return legend.draw(figure)


def _families(rows: list[Row], key: str) -> list[list[Row]]:
    """Rows that differ in `key` alone."""
    found = defaultdict(list)
    for row in (row for row in rows if key in row.settings):
        found[str(row.settings | {key: None})].append(row)
    families = [sorted(rows, key=lambda row: row.settings[key]) for rows in found.values()]
    return [family for family in families if len(family) > 1][:_PANELS]


def _against(board: Board, families: list[list[Row]], key: str, axis: str) -> Figure:
    (figure, grid), legend = _grid(len(families)), _Legend()
    for axes, family in zip(grid, families, strict=True):
        points = [(row.settings[key], row) for row in family]
        if key.startswith("conv.") and (baseline := board.baseline(family[0])):
            points = sorted([*points, (0, baseline)], key=lambda point: point[0])
        for label, noises in {"Clean": ("clean",), "Mean noisy": NOISE_NAMES}.items():
            values = [_scaled(row, noises, board.metric) for _, row in points]
            _series(axes, legend, label, list(range(len(points))), values)
        ticks = [f"{x:g}" if key in row.settings else "Conv" for x, row in points]
        _name_ticks(axes, ticks)
        axes.set(title=model_title(family[0]), xlabel=axis, ylabel=METRIC_TITLES[board.metric])
    return legend.draw(figure)


def _confusion(row: Row) -> np.ndarray | None:
    matrices = [score.details.get("confusion") for score in row.scores["clean"].values()]
    return np.sum(matrices, axis=0) if matrices and None not in matrices else None  # type: ignore[arg-type]


def _confusions(rows: list[Row], names: Labeller) -> Figure:
    figure, grid = _grid(len(rows), 3 + (len(rows) > 6), height=2.9)
    for axes, row in zip(grid, rows, strict=True):
        counts: Any = _confusion(row)
        shares = counts / counts.sum(1, keepdims=True).clip(1)
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none")
        axes.set(
            title=f"{model_title(row)}\n{names.layer(row)[:45]}", xlabel="predicted", ylabel="true"
        )
        classes = [name[:16] for name in row.manifest.classes]
        if len(classes) <= 20:
            _name_ticks(axes, classes)
            axes.set_yticks(range(len(classes)), classes)
        for (y, x), count in np.ndenumerate(counts) if len(classes) <= 5 else ():
            axes.text(
                x,
                y,
                count,
                ha="center",
                va="center",
                color="white" if shares[y, x] > 0.5 else "black",
            )
    return figure


def _is_picture(path: Any) -> bool:
    try:
        with Image.open(path, formats=["PNG"]) as image:
            return min(image.size) >= 7 and max(image.size) <= 512 and image.load() is not None
    except OSError:
        return False


def _samples(path: Any) -> Figure:
    clean = np.asarray(Image.open(path, formats=["PNG"]).convert("RGB"))
    figure, grid = _grid(len(CONDITIONS), len(CONDITIONS), height=1.6)
    for axes, name in zip(grid, CONDITIONS, strict=True):
        image, quality = clean, "\n"
        if name != "clean":
            middles = dict(
                zip(("strength", "shape"), np.mean(NOISES[name].ranges, 1), strict=False)
            )
            image = add_noise(clean[None], name, **middles)[0]
            similarity = structural_similarity(clean, image, channel_axis=-1)
            quality = f"PSNR {peak_signal_noise_ratio(clean, image):.1f} dB\nSSIM {similarity:.2f}"
        axes.imshow(image, interpolation="none")
        axes.set(title=NOISE_TITLES[name], xlabel=quality, xticks=[], yticks=[], frame_on=False)
    return figure
