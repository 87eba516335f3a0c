"""A progress bar with the time left for the run and for the sweep."""

import logging
import time
from typing import Any

from tqdm import tqdm

from dendritic.runs.format import Epoch

log = logging.getLogger(__name__)


class JobProgress:
    """`earlier` holds how long this sweep's finished jobs took, in seconds."""

    def __init__(self, label: str, jobs_left: int = 0, earlier: list[float] | None = None) -> None:
        self.label, self._jobs_left, self._earlier = label, jobs_left, earlier or []
        self._stage, self._started, self._first, self._time_left = "", 0.0, 0, ""
        self._bar: Any = None

    def advance(self, stage: str, done: int, total: int) -> None:
        if stage != self._stage:
            self.close()
            self._stage, self._started, self._first = stage, time.perf_counter(), done
            layout = "{desc} {percentage:3.0f}% |{bar}| {elapsed}{postfix}"
            self._bar = tqdm(
                desc=f"{self.label}: {stage}",
                total=total,
                bar_format=layout,
                leave=False,
                disable=None,
            )
        elif stage == "training":
            pace = (time.perf_counter() - self._started) / (done - self._first)
            run = pace * (total - done)
            typical = sum(self._earlier) / len(self._earlier) if self._earlier else pace * total
            self._time_left = f"run {tqdm.format_interval(run)} left"
            if self._jobs_left:
                self._time_left += (
                    f", sweep ~{tqdm.format_interval(run + self._jobs_left * typical)}"
                )
            self._bar.set_postfix_str(self._time_left, refresh=False)
        self._bar.update(done - self._bar.n)

    def epoch_done(self, entry: Epoch, epochs: int) -> None:
        loss = "not finite" if entry.loss is None else f"{entry.loss:.4f}"
        words = [f"{self.label}: epoch {entry.epoch}/{epochs}", f"loss {loss}"]
        watched = {"validation score": entry.validation, "validation loss": entry.validation_loss}
        words += [f"{name} {value:.4f}" for name, value in watched.items() if value is not None]
        # A terminal's bar says enough of an epoch with no validation.
        is_shown = self._bar.disable or entry.validation is not None
        line = ", ".join(filter(None, [*words, self._time_left]))
        log.log(logging.INFO if is_shown else logging.DEBUG, line)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
