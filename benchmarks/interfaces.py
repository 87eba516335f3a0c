"""Wall time and peak memory of each command, on small and large inputs. Needs Linux."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image
from tabulate import tabulate

from dendritic.runs.folder import Run
from dendritic.runs.identity import run_hash

BIN, EXAMPLES = Path(sys.executable).parent, Path(__file__).resolve().parents[1] / "examples"


def measure(*command: object) -> tuple[float, float]:
    start = time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen([BIN / str(command[0]), *map(str, command[1:])], **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) != (2 if "modle=x" in command else 0):
        sys.exit(f"failed: {command}")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def write_photos(folder: str, count: int) -> None:
    rng = np.random.default_rng(count)
    for index in range(count):
        path = Path(folder, str(index % 2), f"{index}.jpg")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (6, 8, 3), np.uint8)).resize((160, 120)).save(path)


def multiply_runs(source: Path, target: Path, count: int) -> None:
    """Copies under new seeds."""
    originals = Run.all_in(source)
    for index in range(count):
        run = Run(target / f"copy{index}")
        shutil.copytree(originals[index % len(originals)].folder, run.folder)
        recipe = run.manifest().recipe
        recipe["seed"] += 3 * (index // len(originals))
        run.update_manifest(recipe=recipe, hash=run_hash(recipe))


def main() -> None:
    job = [f"model={EXAMPLES / 'small_net.yaml'}", "data=folder", "data.image_size=64"]
    job += ["train.epochs=1", "wandb.mode=off"]
    sweep = ["-m", *job, "data.root=40", "conv=ddc,conv", "train.lr=1e-4,3e-4,1e-3,3e-3,0.01,0.03"]
    for count in (40, 500, 5000):
        write_photos(str(count), count)
    measure("dendritic-train", *sweep)
    multiply_runs(Path("runs"), Path("many"), 500)
    run, own = Run.all_in(Path("runs"))[-1].folder, ["--model", EXAMPLES / "small_net.yaml"]
    layer = "import torch, dendritic; {}(8, 8, 3)(torch.zeros(1, 8, 64, 64))"
    commands = {
        "import dendritic": ["python", "-c", "import dendritic"],
        "first call of nn.Conv2d": ["python", "-c", layer.format("torch.nn.Conv2d")],
        "first call of DendriticConv2d": [
            "python",
            "-c",
            layer.format("dendritic.DendriticConv2d"),
        ],
        "--help": ["dendritic-train", "--help"],
        "a config error": ["dendritic-train", "-m", "modle=x"],
        "36 runs, all done": ["dendritic-train", *sweep],
        "tables, 36 runs": ["dendritic-tables", "runs"],
        "tables, 500 runs": ["dendritic-tables", "many"],
    }
    for count in (500, 5000):
        data = [*job, f"data.root={count}", "runs_dir=sized"]
        commands[f"train and score, {count} images"] = ["dendritic-train", *data]
        commands[f"eval.py, {count} images"] = ["dendritic-eval", *data, "noise.seed=1"]
        commands[f"predict, {count} images"] = [
            "dendritic-predict",
            run,
            count,
            "--overwrite",
            *own,
        ]
    rows = [(name, *measure(*command)) for name, command in commands.items()]
    print(tabulate(rows, ("Command", "Seconds", "Peak MiB"), "pipe", floatfmt=("", ".2f", ".0f")))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["DENDRITIC_CACHE"] = str(Path(scratch, "cache"))
        main()
