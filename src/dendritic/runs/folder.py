"""The files of one run."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import TypeAdapter, ValidationError

from dendritic.cache import has_digest, stamp
from dendritic.errors import DendriticError
from dendritic.files import digest, file_digest, write_bytes, write_json
from dendritic.own_code import Sources
from dendritic.runs import migrations
from dendritic.runs.conditions import Condition
from dendritic.runs.format import FORMAT_VERSION, Epoch, Manifest, Score

_MANIFEST, _HISTORY, _SCORE = TypeAdapter(Manifest), TypeAdapter(list[Epoch]), TypeAdapter(Score)


class Damaged(DendriticError):
    pass


class Run:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest_file, self.history_file = folder / "manifest.json", folder / "history.json"
        self.weights = folder / "weights.pt"
        self.checkpoint = folder / "checkpoint.pt"
        self.sample = folder / "sample.png"
        self.seen = folder / "trained_on.txt"
        self.log = folder / "job.log"
        self.predictions = folder / "predictions"
        self.scores_folder = folder / "scores"

    @classmethod
    def all_in(cls, parent: Path) -> list["Run"]:
        return [cls(path.parent) for path in sorted(parent.glob("*/manifest.json"))]

    @classmethod
    def readable_in(cls, parent: Path) -> Iterator[tuple["Run", Manifest]]:
        for run in cls.all_in(parent):
            try:
                yield run, run.manifest()
            except DendriticError:
                continue

    @classmethod
    def with_hash(cls, parent: Path, wanted: str) -> "Run | None":
        """Known by its manifest, whatever its folder is called."""
        named = [cls(path) for path in sorted(parent.glob(f"*-{wanted}")) if path.is_dir()]
        for run in named:
            if run.status != "new" and run.manifest().hash == wanted:
                return run
        renamed = (run for run, manifest in cls.readable_in(parent) if manifest.hash == wanted)
        return next(renamed, None)

    @property
    def status(self) -> str:
        return self.manifest().status if self.manifest_file.exists() else "new"

    def manifest(self) -> Manifest:
        if not self.manifest_file.is_file():
            raise DendriticError(f"{self.folder} is not a run folder: it has no manifest.json")
        return _read_manifest(self.manifest_file, stamp(self.manifest_file))

    def history(self) -> list[Epoch]:
        advice = "Delete it, and the run only loses its training curve"
        return _read(self.history_file, _HISTORY, {}, advice) if self.history_file.exists() else []

    def scores(self) -> list[Score]:
        return [_read_score(path) for path in sorted(self.scores_folder.glob("[!.]*.json"))]

    def score(self, condition: Condition) -> Score | None:
        """None if it is absent or damaged, so that it is made again."""
        try:
            return _read_score(self._score_path(condition))
        except Damaged:
            return None

    def trained_on(self) -> set[str]:
        """The marks of every image that these weights have seen."""
        if not self.is_intact(self.seen):
            raise Damaged(
                f"{self.seen} is missing or damaged, so the run's training images cannot be left "
                "out. Repeat the command that trained it, which writes the file again"
            )
        return set(self.seen.read_text(encoding="ascii").split())

    def saved_code(self, group: str) -> Sources | None:
        """The text of the user's own files, as training saw them. It is never run."""
        files = self.folder.glob(f"code/{group}/*.py.txt")
        texts = {f.name.removesuffix(".py.txt"): f.read_text(encoding="latin-1") for f in files}
        return texts if digest(texts) == self.manifest().recipe[group].get("code") else None

    def is_intact(self, path: Path, digests: dict[str, str] | None = None) -> bool:
        """Whether a file is as it was written. Version 1 kept no hashes."""
        known = self.manifest().files if digests is None else digests
        expected = known.get(path.relative_to(self.folder).as_posix())
        return has_digest(path, expected) if expected else path.is_file()

    def digests(self, *paths: Path) -> dict[str, str]:
        return {path.relative_to(self.folder).as_posix(): file_digest(path) for path in paths}

    def write_manifest(self, manifest: Manifest) -> None:
        write_bytes(self.manifest_file, manifest.model_dump_json(indent=1).encode())

    def update_manifest(self, **changes: Any) -> None:
        self.write_manifest(self.manifest().model_copy(update=changes))

    def write_history(self, history: list[Epoch]) -> None:
        write_bytes(self.history_file, _HISTORY.dump_json(history))

    def write_score(self, score: Score) -> None:
        write_json(self._score_path(score.condition), score.model_dump())

    def write_code(self, group: str, texts: Sources) -> None:
        for module, text in texts.items():
            write_bytes(self.folder / "code" / group / f"{module}.py.txt", text.encode("latin-1"))

    @contextmanager
    def lock(self, wait: bool) -> Iterator[None]:
        """Raises `filelock.Timeout` if another process has the run and `wait` is false."""
        self.folder.mkdir(parents=True, exist_ok=True)
        # A singleton, so that a sweep can take the lock and its job take it again.
        with FileLock(self.folder.absolute() / ".lock", is_singleton=True).acquire(blocking=wait):
            for abandoned in self.folder.rglob(".*.tmp"):
                abandoned.unlink()
            yield

    def set_aside(self) -> Path:
        """Moves the folder to where no sweep or report looks."""
        place = self.folder.parent / ".replaced" / f"{self.folder.name}-{time.time_ns()}"
        place.parent.mkdir(exist_ok=True)
        with self.lock(wait=False):
            place.mkdir()
            for path in self.folder.iterdir():
                if path.name != ".lock":
                    path.rename(place / path.name)
        return place

    def _score_path(self, condition: Condition) -> Path:
        return self.scores_folder / f"{condition.key}.json"


@lru_cache(maxsize=4096)
def _read_manifest(path: Path, version: str) -> Manifest:
    advice = "Delete it, and repeat the command to train the run again"
    return _read(path, _MANIFEST, migrations.MANIFEST_STEPS, advice)


def _read_score(path: Path) -> Score:
    return _read(path, _SCORE, migrations.SCORE_STEPS, "Repeat the command that scored it")


def _read(path: Path, schema: Any, steps: dict[int, Callable[..., Any]], advice: str) -> Any:
    try:
        value = json.loads(path.read_bytes())
        version = value.get("format_version", 1) if steps else FORMAT_VERSION
        if version > FORMAT_VERSION:
            raise DendriticError(f"{path} was written by a newer dendritic. Upgrade to read it")
        for step in range(version, FORMAT_VERSION):
            value = steps[step](value)
        return schema.validate_python(value)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError, OSError) as error:
        reason = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
        raise Damaged(f"{path} is damaged ({reason}). {advice}") from error
