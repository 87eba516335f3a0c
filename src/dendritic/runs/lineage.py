"""The run that a file of weights came from."""

from pathlib import Path

from dendritic.files import file_digest
from dendritic.runs.folder import Run


def parent_run(weights: str | None, runs_dir: str) -> Run | None:
    """The run that holds the file, or one in `runs_dir` that it is a copy from."""
    if not weights or not Path(weights).is_file():
        return None
    holder = Run(Path(weights).resolve().parent)
    if holder.manifest_file.exists() and Path(weights).resolve() in (
        holder.weights,
        holder.checkpoint,
    ):
        return holder
    content = file_digest(Path(weights))
    # One that trained comes before one that only scored the same weights.
    runs = sorted(Run.readable_in(Path(runs_dir)), key=lambda r: not r[1].recipe["train"]["epochs"])
    return next((run for run, m in runs if m.files.get(run.weights.name) == content), None)
