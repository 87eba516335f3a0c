"""How every command talks to its user."""

import errno
import logging
import signal
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import wraps

from dendritic.errors import DendriticError

Command = Callable[[Sequence[str]], int]
_SWEEP_LOG = "dendritic.cli.sweep"  # which says how each job ended


def command(main: Command) -> Callable[..., int]:
    """Expected mistakes become one message and exit code 2. An interrupt exits with 130."""

    @wraps(main)
    def run(argv: Sequence[str] | None = None) -> int:
        for stream in (sys.stdout, sys.stderr):
            if hasattr(stream, "reconfigure"):  # a cp1252 console has no α
                stream.reconfigure(errors="replace")
        show_log()
        previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            return main(sys.argv[1:] if argv is None else argv)
        except (DendriticError, OSError) as error:
            print(f"error: {explain(error)}", file=sys.stderr)
            return 2
        except KeyboardInterrupt:
            print("Stopped. Repeat the command to carry on.", file=sys.stderr)
            return 130
        finally:
            signal.signal(signal.SIGTERM, previous)

    return run


def explain(error: BaseException) -> str | None:
    """The message for a failure that is not a bug, otherwise None."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return (
            "the disk is full. Free some space, or move runs_dir or DENDRITIC_CACHE, and repeat "
            "the command: it carries on from the last saved epoch"
        )
    if isinstance(error, DendriticError | OSError):
        return str(error)
    if isinstance(error, MemoryError) or any(
        words in str(error) for words in ("out of memory", "can't allocate memory")
    ):
        return (
            "out of memory. train.checkpointing=true gives the same result in less (timm models). "
            "train.accumulate=2, a lower train.batch_size or data.image_size make a different run. "
            "If it happened in scoring, lower eval.batch_size"
        )
    return None


class _Console(logging.Handler):
    """Writes above the progress bars, and says each `ONCE` message once."""

    def __init__(self, quiet: bool) -> None:
        super().__init__(logging.INFO)
        self._quiet = quiet
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        if self._quiet and record.levelno < logging.WARNING and record.name != _SWEEP_LOG:
            return
        text = self.format(record)
        if getattr(record, "once", False):
            if text in self._said:
                return
            self._said.add(text)
        tqdm.write(text, file=sys.stderr)


def show_log(name: str = "dendritic", quiet: bool = False) -> logging.Logger:
    logger = logging.getLogger(name)
    logger.handlers, logger.propagate = [_Console(quiet)], False
    logger.setLevel(logging.DEBUG)  # a job's log file takes what the console leaves out
    return logger


def show_log_of(targets: Iterable[str]) -> None:
    """What a user's callbacks or sweeper log. Each target is a class's dotted name."""
    for target in targets:
        package = target.rsplit(".", 2)[0]
        show_log(target.rpartition(".")[0] if package.startswith("hydra.") else package)
