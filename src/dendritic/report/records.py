"""Run folders, read for the report."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any

from dendritic.errors import DendriticError, choices_hint
from dendritic.runs.folder import Run
from dendritic.runs.format import Epoch, Manifest, Recipe, Score
from dendritic.runs.identity import run_hash
from dendritic.section import flatten


@dataclass
class Record:
    run: Run
    manifest: Manifest
    history: list[Epoch]
    scores: list[Score]

    @property
    def seed(self) -> int:
        return self.manifest.recipe["seed"]

    @cached_property
    def skipped_share(self) -> float:
        """Of the training steps, those that were not finite."""
        images = self.manifest.data.images.get("train", 0)
        steps = len(self.history) * images / self.manifest.recipe["train"].get("batch_size", 1)
        return sum(entry.skipped_steps for entry in self.history) / max(1, steps)

    @property
    def is_trained_here(self) -> bool:
        return bool(self.manifest.recipe["train"]["epochs"])

    @cached_property
    def recipe(self) -> Recipe:
        """For a run that only scores another's weights, the training behind them."""
        own, parent = self.manifest.recipe, self.manifest.parent
        if parent is None:
            return own
        if self.manifest.as_its_parent:
            if own["conv"] == parent["conv"]:
                return parent
            if parent["conv"]["kind"] == "conv":  # which is then its baseline
                return parent | {"conv": own["conv"] | {"after_training": True}}
        training = run_hash(parent | {"seed": None})  # so that its seeds share a row
        return own | {"model": own["model"] | {"initial_weights": training}}

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The recipe under its config keys, without the seed."""
        return settings_of(self.recipe)

    @cached_property
    def arm(self) -> str:
        """Equal for runs that differ only in their seed."""
        return run_hash(self.settings)


def settings_of(recipe: Recipe) -> dict[str, Any]:
    return flatten({key: value for key, value in recipe.items() if key != "seed"})


def _scores_replaced_weights(record: Record, records: dict[str, Record]) -> bool:
    """Its parent was trained again, so the two would be compared as if they shared weights."""
    manifest = record.manifest
    parent = records.get(run_hash(manifest.parent or {})) if manifest.as_its_parent else None
    held = parent.manifest.files.get(parent.run.weights.name) if parent else None
    return held not in (None, manifest.recipe["model"]["initial_weights"])


def read_records(folder: Path) -> tuple[list[Record], list[str]]:
    """The readable runs, and what is wrong with each of the others."""
    records: dict[str, Record] = {}
    problems = []
    for run in Run.all_in(folder):
        try:
            record = Record(run, run.manifest(), [], run.scores())
            if run_hash(record.manifest.recipe) != record.manifest.hash:
                raise DendriticError(f"{run.folder} is damaged (its recipe and hash differ)")
        except DendriticError as error:
            problems.append(str(error))
            continue
        try:
            record.history = run.history()
        except DendriticError as error:  # its scores still stand
            problems.append(str(error))
        # A copy of a run is not another seed.
        first = records.setdefault(record.manifest.hash, record)
        if first is not record:
            first, record = sorted((first, record), key=lambda r: -len(r.scores))
            records[first.manifest.hash] = first
            problems.append(f"{record.run.folder} is the same run as {first.run.folder.name}")
    for stale in [own for own in records.values() if _scores_replaced_weights(own, records)]:
        problems.append(f"{stale.run.folder} scored a run that has since been trained again")
        del records[stale.manifest.hash]
    problems += [
        f"{path.parent} is damaged (it has no manifest.json)"
        for path in sorted(folder.glob("*/history.json"))
        if not path.with_name("manifest.json").exists()
    ]
    if not records:
        nested = sorted({str(path.parents[1]) for path in folder.glob("*/*/manifest.json")})
        hint = f"There are runs in {' and '.join(nested)}" if nested else "Train some first"
        raise DendriticError("\n".join([f"no runs directly under {folder}. {hint}", *problems]))
    return list(records.values()), problems


def typed(value: Any) -> str:
    """As on the command line."""
    if isinstance(value, list):
        return f"[{','.join(map(typed, value))}]"
    if isinstance(value, bool) or value is None:
        return "null" if value is None else str(value).lower()
    return str(value)


def filtered(records: list[Record], filters: Sequence[str]) -> list[Record]:
    """Each filter is KEY=VALUE,VALUE. A run that has no such key, as Conv has no α, is kept."""
    for text in filters:
        key, _, wanted = text.partition("=")
        facts = [_facts(record) for record in records]
        if not wanted or not any(key in own for own in facts):
            known = dict.fromkeys(name for own in facts for name in own)
            raise DendriticError(
                f"{text} is not KEY=VALUE for a run's key. {choices_hint(key, known)}"
            )
        patterns = [wanted] if wanted.startswith("[") else wanted.split(",")
        matching = [key in own and any(_matches(own[key], p) for p in patterns) for own in facts]
        if not any(matching):
            values = sorted({typed(own[key]) for own in facts if key in own})
            raise DendriticError(f"no run has {text}. Its values: {', '.join(values)}")
        records = [
            r for r, own, ok in zip(records, facts, matching, strict=True) if ok or key not in own
        ]
    return records


def _facts(record: Record) -> dict[str, Any]:
    named = {"run": record.run.folder.name, "seed": record.seed}
    return record.manifest.names | named | record.settings


def _matches(value: Any, pattern: str) -> bool:
    try:
        return float(pattern) == value or pattern == value
    except ValueError:
        return typed(value) == pattern or fnmatchcase(typed(value), pattern)
