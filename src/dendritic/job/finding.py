"""From a config to its data, its run folder, and what is left to do there."""

from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from dendritic.config import Config, Precision
from dendritic.data.collect import with_classes
from dendritic.data.dataset import Dataset, Split
from dendritic.data.splits import check_trainable
from dendritic.data.summary import describe
from dendritic.errors import DendriticError, Diverged, Outdated, counted
from dendritic.job import start
from dendritic.job.leaks import ScoredImages, choose_images
from dendritic.models import lent
from dendritic.models.origin import Origin, origin_of, weights_file
from dendritic.runs import revisions
from dendritic.runs.conditions import Condition, detection_cap, make_conditions, most_boxes
from dendritic.runs.folder import Damaged, Run
from dendritic.runs.format import DataSummary, Recipe, Score
from dendritic.runs.identity import folder_name, known_code, make_recipe, run_hash


@dataclass
class Job:
    config: Config
    run: Run
    recipe: Recipe
    dataset: Dataset
    origin: Origin
    inherited: set[str]  # the marks of what the initial weights were trained on
    watched: Split | None  # the validation images that are scored as it trains
    scored: ScoredImages
    conditions: list[Condition]
    may_train: bool

    @classmethod
    def find(cls, config: Config, may_train: bool = True) -> "Job":
        """Reads and checks the data, but writes nothing to the run."""
        origin = Origin() if config.run else origin_of(config.model, config.runs_dir)
        dataset = start.read_data(config, origin)
        if config.run:
            run = Run(Path(config.run))
            recipe, dataset = run.manifest().recipe, with_classes(dataset, run.manifest().classes)
            is_its_data = start.training_content(dataset) == recipe["data"]["content"]
            trains_here = is_its_data and "train" in dataset.splits
            has_inherited = recipe["model"]["initial_weights"]
            seen = run.trained_on() if not is_its_data or has_inherited else set()
        else:
            if config.train.epochs:
                check_trainable(dataset)
                dataset = start.for_fine_tuning(dataset, origin)
            else:
                dataset = start.for_scoring(dataset, origin, config)
            trains_here = "train" in dataset.splits
            run, recipe = _run_for(config, dataset, origin)
            seen = origin.parent.trained_on() if origin.parent else set()
        if not may_train and run.status not in ("trained", "diverged"):
            raise DendriticError(
                f"there is no trained run at {run.folder}. Train it with the same overrides, "
                "or name a trained one with run=FOLDER"
            )
        watched = None
        if may_train and config.train.epochs and _is_watched(config, dataset):
            watched = choose_images(dataset, "val", seen, trains_here).split
        unwanted, earlier = seen, run if config.run else origin.parent
        may_repeat = seen and trains_here and not config.train.epochs
        if may_repeat and earlier and _has_scored(earlier, dataset, config.eval.split):
            unwanted = set()
        scored = choose_images(dataset, config.eval.split, unwanted, trains_here)
        if config.task == "detection" and config.eval.max_detections is None:
            config = with_eval(config, max_detections=detection_cap(most_boxes(dataset.whole())))
        if config.noise.is_stored:
            labels = [] if scored.split.has_boxes else scored.split.labels.tolist()
            config.noise.check(list(scored.split.ids), [dataset.classes[n] for n in labels])
        content = scored.split.digest(dataset.classes)
        conditions = make_conditions(config, scored.name, content, dataset.classes)
        return cls(
            config, run, recipe, dataset, origin, seen, watched, scored, conditions, may_train
        )

    @property
    def data_summary(self) -> DataSummary:
        data, sizes = self.config.data, {name: len(s) for name, s in self.dataset.splits.items()}
        return DataSummary(
            name=data.name, format=data.format, images=sizes, partial=self.dataset.partial
        )

    def what_was_read(self) -> str:
        lines = [describe(self.dataset, self.scored.concerns)]
        if self.scored.name != "test":
            which = "all the splits" if self.scored.name == "all" else self.scored.name
            lines.append(f"  Scoring {counted(len(self.scored.split), 'image')}, from {which}.")
        if (
            self.config.model.weights
            and not self.inherited
            and self.config.model.target != lent.TARGET
        ):
            lines.append("  The weights are from no known run, so they may have seen these images.")
        if self.scored.left_out:
            count = counted(self.scored.left_out, "image")
            lines.append(f"  Leaving out {count} that the weights were trained on.")
        return "\n".join(lines)

    def idle_keys(self) -> dict[str, str]:
        """The keys that this data gives nothing to do."""
        data, drawn = self.config.data, self.dataset.drawn
        advice = "the data brings its own {} split. data.split=random makes new splits"
        idle = {}
        if "test" not in drawn:
            idle["data.test_fraction"] = advice.format("test")
        if data.val_fraction and "val" not in drawn:
            idle["data.val_fraction"] = advice.format("validation")
        if not drawn and not data.limit:
            idle["data.split_seed"] = advice.format("test")
        return idle

    def losses(self) -> list[str]:
        """What a finished run's folder lacks, and only training again would bring back."""
        if self.is_scores_only:
            return ["no weights"]
        return (
            []
            if self.run.history_file.exists()
            else ["no history.json (delete the folder to retrain)"]
        )

    def scores(self) -> list[Score]:
        return [score for score in map(self.run.score, self.conditions) if score is not None]

    def unscored(self) -> list[Condition]:
        """With those whose files are damaged, or that an earlier release computed otherwise."""
        if self.run.status != "trained":
            return self.conditions
        return [c for c in self.conditions if not self._stands(self.run.score(c))]

    def _stands(self, score: Score | None) -> bool:
        run = self.run
        if score is None or revisions.outdated_score(run.manifest(), score, self.config.noise):
            return False
        needs_probabilities = self.config.eval.probabilities and self.config.task != "detection"
        if needs_probabilities and not score.details.get("has_probabilities"):
            return False
        files = (run.is_intact(run.folder / name, score.files) for name in score.files)
        return self.is_scores_only or all(files)

    @property
    def is_scores_only(self) -> bool:
        """A folder that was copied without its large files."""
        return not any(p.exists() for p in (self.run.weights, self.run.seen, self.run.predictions))

    @property
    def lacks_a_training_file(self) -> bool:
        """One that can be written again without training."""
        files = (self.run.folder / name for name in self.run.manifest().files)
        mendable = [path for path in files if path != self.run.weights]
        return (
            self.may_train
            and not self.is_scores_only
            and not all(map(self.run.is_intact, mendable))
        )

    def is_done(self) -> bool:
        """Raises where repeating the job cannot help."""
        if self.run.status == "new":
            return False
        manifest, folder = self.run.manifest(), self.run.folder
        if manifest.status == "diverged":
            raise Diverged(str(manifest.error))
        if self.may_train and (change := revisions.outdated_training(manifest)):
            raise Outdated(
                f"an earlier release trained {folder}, and there {change}. Add --redo to train "
                "it again"
            )
        if manifest.status != "trained":
            return False
        self.run.history()  # fails if it is damaged
        done = not self.unscored() and not self.lacks_a_training_file
        if not (done and self.is_scores_only) and not self.run.is_intact(self.run.weights):
            raise Damaged(
                f"{self.run.weights} is missing or damaged. Put a copy back, or delete {folder} "
                "to train it again"
            )
        return done


def _has_scored(run: Run, dataset: Dataset, split: str) -> bool:
    """Its weights then meet the same images again, with the same leaks marked."""
    content = dataset.splits[split].digest(dataset.classes) if split in dataset.splits else None
    return any((s.condition.split, s.condition.content) == (split, content) for s in run.scores())


def _is_watched(config: Config, dataset: Dataset) -> bool:
    if config.train.keep == "best" or config.eval.every:
        return True
    return config.eval.every is None and "val" in dataset.splits


def with_eval(config: Config, **changes: object) -> Config:
    return config.model_copy(update={"eval": config.eval.model_copy(update=changes)})


def _run_for(config: Config, dataset: Dataset, origin: Origin) -> tuple[Run, Recipe]:
    parent, content = Path(config.runs_dir), start.training_content(dataset)
    base = make_recipe(config, "fp32", content, origin.digest)
    # With another number of classes, the head's shape already says that it is new.
    if len(origin.classes or ()) == len(dataset.classes) and config.train.epochs:
        is_ours_to_load = weights_file(config.model) is not None
        if is_ours_to_load and start.has_other_classes(dataset, origin):
            base["model"]["fresh_head"] = True
    if config.train.keep == "best" and config.train.epochs and "val" in dataset.splits:
        base["data"]["validation"] = dataset.splits["val"].digest(dataset.classes)
    for group, target in config.own_code.items():
        base[group]["code"] = known_code(group, target, (run for run, _ in Run.readable_in(parent)))

    # `auto` may have meant another precision on the machine that began the run.
    wanted = config.train.precision if config.train.epochs else "fp32"
    precisions = get_args(Precision) if wanted == "auto" else (wanted,)
    recipes = {p: base | {"train": base["train"] | {"precision": p}} for p in precisions}
    found = {p: run for p in precisions if (run := Run.with_hash(parent, run_hash(recipes[p])))}
    begun_so = [p for p, run in found.items() if _was_asked_for(run, wanted)]
    if len(precisions) == 1 or len(found) == len(begun_so) == 1:
        precision = (begun_so or precisions)[0]
    else:
        from dendritic.training.hardware import resolve_precision

        here = resolve_precision(config)
        precision = here if here in found or not begun_so else begun_so[0]
    recipe = recipes[precision]
    return found.get(precision) or _new_run(parent / folder_name(config, recipe)), recipe


def _was_asked_for(run: Run, precision: str) -> bool:
    return run.manifest().config.get("train", {}).get("precision") == precision


def _new_run(folder: Path) -> Run:
    run = Run(folder)
    if run.status != "new":
        raise DendriticError(f"{folder} holds another run than its name says. Rename it")
    return run
