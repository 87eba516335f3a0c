"""The files that a job leaves in its run folder beside the weights and the scores."""

import io
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from PIL import Image

from dendritic import own_code
from dendritic.data.families import marks_of
from dendritic.data.summary import class_counts
from dendritic.files import write_bytes, write_json
from dendritic.job.finding import Job
from dendritic.runs.folder import Run

_SAMPLE_SIDE = 512


@contextmanager
def job_log(run: Run) -> Iterator[None]:
    """Adds all that the job says to its log file."""
    logger, handler = logging.getLogger("dendritic"), logging.FileHandler(run.log, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    logger.addHandler(handler)
    try:
        yield
    except BaseException as error:
        logger.debug("Stopped: %s: %s", type(error).__name__, error)
        raise
    finally:
        logger.removeHandler(handler)
        handler.close()


def clear_results(run: Run) -> None:
    """Scores that outlived their manifest belong to weights that are about to be replaced."""
    for folder in (run.scores_folder, run.predictions):
        shutil.rmtree(folder, ignore_errors=True)


def save_own_code(job: Job) -> None:
    for group, target in job.config.own_code.items():
        job.run.write_code(group, own_code.sources(target))


def save_training_files(job: Job) -> dict[str, str]:
    """Returns their hashes."""
    run, train = job.run, job.dataset.splits.get("train", job.scored.split)
    marks = marks_of(train) if job.config.train.epochs else []
    write_bytes(run.seen, "\n".join([*marks, *sorted(job.inherited)]).encode())
    if not run.manifest().shares_sample:
        return run.digests(run.seen)
    image, encoded = Image.fromarray(train.image(0)), io.BytesIO()
    image.thumbnail((_SAMPLE_SIDE, _SAMPLE_SIDE))
    image.save(encoded, "PNG")
    write_bytes(run.sample, encoded.getbuffer())
    return run.digests(run.seen, run.sample)


def save_findings(job: Job) -> None:
    """All that was read and found, for each set of images that the run is scored on."""
    dataset, condition = job.dataset, job.conditions[0]
    findings = {
        "folder": dataset.folder,
        "origins": dataset.origins,
        "classes": dataset.classes,
        "counts": class_counts(dataset),
        "notes": dataset.notes,
        "concerns": [concern.model_dump() for concern in job.scored.concerns],
    }
    name = f"{condition.split}-{condition.content[:10]}.json"
    write_json(job.run.folder / "findings" / name, findings)
