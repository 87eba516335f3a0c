"""`dendritic-check`: does everything work on this machine, and how fast?"""

import argparse
import logging
import platform
import time
from collections.abc import Callable, Iterator, Sequence
from importlib.metadata import distributions
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from dendritic import __version__
from dendritic.cli.compose import configure
from dendritic.cli.console import command
from dendritic.errors import DendriticError
from dendritic.files import write_bytes

_TITLE = "# dendritic-check"
# Timings stop starting after this, so that the whole check ends within ten minutes.
_SECONDS_FOR_STARTING = 420
_PACKAGES = ("torch", "torchvision", "triton", "triton-windows", "numba", "timm", "ultralytics")


class Page:
    """Saved after each line, so that a crash leaves what came before it."""

    def __init__(self, path: Path) -> None:
        self._path, self._lines, self.faults = path, [_TITLE], 0

    def add(self, *lines: str) -> None:
        self._lines += lines
        print(*lines, sep="\n", flush=True)
        write_bytes(self._path, "\n".join([*self._lines, ""]).encode())

    def table(self, title: str, *header: str) -> None:
        self.add("", f"## {title}", "", _row(header), _row(["---"] * len(header)))

    def row(self, name: str, measure: Callable[..., Sequence[str]], *arguments: Any) -> None:
        try:
            self.add(_row([name, *measure(*arguments)]))
        except Exception as error:
            self.faults += 1
            self.add(_row([name, f"**FAILED**: {type(error).__name__}: {str(error)[:300]}"]))


class _Warnings(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.texts: dict[str, None] = {}

    def emit(self, record: logging.LogRecord) -> None:
        self.texts[record.getMessage()] = None


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(' '.join(cell.replace('|', '/').split()) for cell in cells)} |"


@command
def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("dendritic-check", description=__doc__)
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda, cuda:N or mps")
    parser.add_argument(
        "-o", "--output", type=Path, default="dendritic-check.md", help="default: %(default)s"
    )
    parser.add_argument("--skip", nargs="+", default=[], choices=["layers", "jobs", "speed"])
    arguments, started = parser.parse_args(argv), time.monotonic()
    output = arguments.output.expanduser()
    if output.exists() and not output.read_bytes().startswith(_TITLE.encode()):
        raise DendriticError(f"{output} is not an earlier check's file. Name another with -o")
    shared = [f"device={arguments.device}", "wandb.mode=disabled"]
    configure(shared)  # a mistyped device is an error before torch loads
    from dendritic.nn.kernels import selfcheck
    from dendritic.training.hardware import claim_device

    logger, warnings, page = logging.getLogger("dendritic"), _Warnings(), Page(output)
    logger.setLevel(logging.WARNING)
    logger.addHandler(warnings)
    with claim_device(arguments.device) as device, TemporaryDirectory() as folder:

        def config(overrides: str, runs: str = "timing") -> Any:
            here = [f"device={device}", f"runs_dir={Path(folder, runs)}"]
            return configure([*overrides.split(), *shared, *here])

        _machine(page, device)
        if "layers" not in arguments.skip:
            _layers(page, device)
        if "jobs" not in arguments.skip:
            _jobs(page, device, config)
        if "speed" not in arguments.skip:
            _speed(page, device, config, started + _SECONDS_FOR_STARTING)

    page.faults += sum("ArithmeticError" in reason for reason in selfcheck.failures.values())
    remarks = [f"The {path} kernel is off: {why}" for path, why in selfcheck.failures.items()]
    for remark in [*remarks, *warnings.texts]:
        page.add("", remark)
    verdict = f"**{page.faults} wrong or failed.**" if page.faults else "Everything was right."
    page.add("", f"{verdict} The check took {time.monotonic() - started:.0f} s.")
    print(f"Wrote {output}")
    return int(page.faults > 0)


def _machine(page: Page, device: Any) -> None:
    from dendritic.training import hardware, nvidia

    installed = {package.name.lower(): package.version for package in distributions()}
    facts = {
        "Device": hardware.name(device),
        "CPU": f"{platform.machine()}, {hardware.describe(device)['cpu']}",
        "NVIDIA card and driver": "; ".join(nvidia.cards()) or "none",
        "System": f"{platform.platform()}, Python {platform.python_version()}",
        "dendritic": __version__,
    }
    page.table("Machine", "What", "Is")
    for name, value in (facts | {n: installed[n] for n in _PACKAGES if n in installed}).items():
        page.add(_row([name, value]))


def _layers(page: Page, device: Any) -> None:
    from dendritic.check import layers

    def measure(precision: str) -> Iterator[str]:
        found, limit = list(layers.errors(device, precision)), layers.LIMITS[precision]
        if wrong := [f"{name} in {path}, {e:.1e}" for name, path, e in found if not e < limit]:
            raise ArithmeticError(f"over {limit:g}: {'; '.join(wrong)}")
        yield from (found[0][1], f"{max(error for _, _, error in found):.1e}", f"{limit:g}")

    page.table("Layers against the equation", "Precision", "Kernel", "Largest error", "Limit")
    for precision in layers.precisions(device):
        page.row(precision, lambda precision: list(measure(precision)), precision)


def _jobs(page: Page, device: Any, config: Callable[..., Any]) -> None:
    from dendritic.check import jobs

    def measure(overrides: str) -> list[str]:
        return [jobs.try_job(lambda runs: config(overrides, runs), device)]

    page.table("Jobs", "Job", "Result")
    for name, overrides in jobs.JOBS.items():
        page.row(name, measure, overrides)


def _speed(page: Page, device: Any, config: Callable[..., Any], deadline: float) -> None:
    import numpy as np

    from dendritic.check import timing

    def measure(overrides: str) -> list[str]:
        if time.monotonic() > deadline:
            return ["not run: out of time"]
        if device.type != "cuda":
            overrides = overrides.replace("image_size=640", "image_size=160")
        conv, ddc = (timing.works(config(f"{overrides} conv={c}"), device) for c in ("conv", "ddc"))
        steps = timing.in_turns([conv.train, ddc.train], device, budget=3)
        scores = timing.in_turns([conv.score, ddc.score], device, budget=1)
        setting = f"{len(conv.x)} × {conv.x.shape[-1]} px, {conv.precision}"
        ratios = [timing.ratio_text(times[:, 1] / times[:, 0]) for times in (steps, scores)]
        return [setting, f"{1e3 * np.median(steps[:, 0]):.1f}", *ratios]

    page.table(
        "DDC's time over Conv's", "Model", "Batch", "Conv's step (ms)", "Training", "Scoring"
    )
    for name, overrides in timing.PAPER.items():
        page.row(name, measure, overrides)
