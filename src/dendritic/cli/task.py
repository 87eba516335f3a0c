"""The function that Hydra calls for each job, in this process or in a launcher's."""

import logging
import os
import threading
import time
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from omegaconf import DictConfig

from dendritic.cli.console import explain, show_log
from dendritic.cli.progress import JobProgress
from dendritic.conf_files import Settings
from dendritic.config import Config
from dendritic.errors import DendriticError
from dendritic.job.finding import Job

log = logging.getLogger(__name__)


@dataclass
class Work:
    """One checked job, as plain values that any launcher can carry."""

    settings: Settings
    overrides: list[str]
    progress: JobProgress


@dataclass
class TaskFunction:
    """It runs the settings that were checked, even if a file changes while a job is queued."""

    command: str
    may_train: bool
    ends_with_parent: bool = False
    works: dict[int, Work] = field(default_factory=dict)  # by Hydra's job number
    folder: Path = field(default_factory=Path.cwd)
    parent: int = field(default_factory=os.getpid)

    def __call__(self, composed: DictConfig) -> float | None:
        job: Any = HydraConfig.get().job
        return self.run(self.works[job.get("num", 0)])

    def run(self, work: Work) -> float | None:
        """Returns the validation score, if that split was scored."""
        from dendritic.job.pipeline import execute
        from dendritic.job.provenance import Invocation

        if os.getpid() != self.parent:
            show_log()
            os.chdir(self.folder)  # a reused worker may be elsewhere, and paths can be relative
            if self.ends_with_parent:
                _end_with(self.parent)
        try:
            job = Job.find(Config.model_validate(work.settings), self.may_train)
            with closing(work.progress):
                if not job.is_done():
                    execute(job, Invocation(self.command, work.overrides), work.progress)
        except Exception as error:
            raise as_message(error, work.progress.label) from None
        return validation_score(job)


def validation_score(job: Job) -> float | None:
    """On clean images, or else the mean over the job's noises. Never a test score."""
    if job.scored.name != "val":
        return None
    scores = [score for score in job.scores() if score.condition.is_clean] or job.scores()
    return sum(score.main_metric for score in scores) / len(scores)


def as_message(error: Exception, label: str) -> DendriticError:
    """An error that can cross processes. A bug's traceback is shown where it happened."""
    if isinstance(error, DendriticError):
        return error
    if isinstance(error, HydraException):
        return DendriticError(str(error))
    if explain(error) is None:
        log.error("%s failed", label, exc_info=error)
    return DendriticError(explain(error) or f"{type(error).__name__}: {error}")


@cache
def _end_with(parent: int) -> None:
    """A worker whose sweep was killed would otherwise train on, holding its run and its GPU."""
    import psutil

    def watch() -> None:
        # On POSIX an orphan gets another parent. On Windows its parent's number goes unused.
        while os.getppid() == parent and psutil.pid_exists(parent):
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
