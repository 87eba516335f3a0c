"""Composes and checks every job of a sweep before any of them starts."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.hydra import Hydra
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob
from hydra.errors import MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from dendritic.cli import options, overrides, settle
from dendritic.cli.overrides import for_hydra, is_hydras, key_of
from dendritic.cli.restoring import settings_of_a_run
from dendritic.cli.session import hydra_session
from dendritic.conf_files import Settings, own_section
from dendritic.config import Config
from dendritic.errors import DendriticError, choices_hint

_DEFAULT_SEEDS = "seed=0,1,2"
_NO_FOLDERS = "A run's folder is named after its settings. Choose where they go with runs_dir"
_NOT_APPLICABLE = {
    "run.dir": ("${runs_dir}/.launcher", _NO_FOLDERS),
    "sweep.dir": ("${runs_dir}/.launcher", _NO_FOLDERS),
    "sweep.subdir": (".", _NO_FOLDERS),
    "job.chdir": (False, "Jobs stay in the working folder, and write under runs_dir"),
    "sweeper.max_batch_size": (None, "Use the launcher's own limit, such as hydra.launcher.n_jobs"),
}


@dataclass
class JobSpec:
    config: Config
    overrides: list[str]  # in Hydra's grammar, without Hydra's own keys
    idle: dict[str, str]
    composed: DictConfig
    label: str = ""


@dataclass
class Request:
    """One command's overrides, and the Hydra that composes them."""

    hydra: Hydra
    arguments: Sequence[str]
    multirun: bool = False
    config_name: str = "config"

    def __post_init__(self) -> None:
        rewritten = for_hydra(self.arguments)
        self.hydra_overrides = [override for override in rewritten if is_hydras(override)]
        self.typed = [override for override in rewritten if not is_hydras(override)]
        self.typed_keys = set(map(key_of, self.typed))
        self.multirun |= "hydra.mode=MULTIRUN" in self.hydra_overrides
        self._composed: dict[tuple[str, ...], DictConfig] = {}
        # Hydra asks these last, where a timm name would hide a user's file of the same name.
        search_path = self.hydra.config_loader.get_search_path()
        paths = [o for o in self.hydra_overrides if key_of(o) == "hydra.searchpath"]
        for path in self._compose(tuple(paths)).hydra.searchpath:
            search_path.prepend("hydra.searchpath", path, SearchPathQuery("dendritic"))

    def compose(self, job_overrides: Sequence[str]) -> DictConfig:
        return self._compose((*self.hydra_overrides, *job_overrides))

    def _compose(self, given: tuple[str, ...]) -> DictConfig:
        if given not in self._composed:
            try:
                composed = self.hydra.compose_config(self.config_name, list(given), RunMode.RUN)
            except MissingConfigException as error:
                group, _, option = str(error.missing_cfg_file).partition("/")
                if group not in options.GROUPS:
                    raise
                raise settle.unknown_option(group, option, list(error.options or ())) from error
            _refuse_what_cannot_apply(composed.hydra)
            self._composed[given] = composed
        return self._composed[given]

    def product(self, sweep: Sequence[str]) -> list[list[str]]:
        """Hydra's own expansion of commas, `choice`, `range` and `glob`. The last of a key wins."""
        last = {key_of(override): override for override in sweep}
        parsed = OverridesParser.create(self.hydra.config_loader).parse_overrides([*last.values()])
        found = BasicSweeper.split_arguments([o for o in parsed if not o.is_delete()], None)[0]
        return [[*job, *(o.input_line for o in parsed if o.is_delete())] for job in found]  # type: ignore[list-item]

    def presets(self) -> Iterator[tuple[list[str], DictConfig]]:
        """For each `experiment`, the override that chooses it and what it composes to."""
        for chosen in self.product([o for o in self.typed if key_of(o) == "experiment"]):
            yield chosen, self.compose(chosen)

    def row_overrides(self, preset: DictConfig) -> list[list[str]]:
        """Those of each row to run. A preset with no rows has one that is empty."""
        rows = list(map(str, preset.rows))
        typed = [override for override in self.typed if key_of(override) == "row"]
        names = rows if preset.row is None else [str(preset.row)]
        if typed:
            parsed = OverridesParser.create().parse_overrides(typed)[-1]
            if isinstance(pattern := parsed.value(), Glob):
                names = pattern.filter(rows) or [typed[-1].partition("=")[2]]
            else:
                given = [job[0].partition("=")[2].strip("'\"") for job in self.product(typed)]
                names = list(map(str, OmegaConf.create(given)))  # which resolves them
        for name in names:
            if name not in rows:
                hint = choices_hint(name, rows) if rows else "Name its preset with experiment="
                raise DendriticError(f"row={name} does not exist. {hint}")
        return [for_hydra([f"row={name}", *_row_words(preset, name)]) for name in names] or [[]]


def expand(request: Request) -> list[JobSpec]:
    """Every job, after the preset's own sweep and the default seeds are added."""
    typed = [o for o in request.typed if key_of(o) not in ("experiment", "row")]
    if not request.multirun and "run" not in request.typed_keys:
        for override in request.typed:
            if key_of(override) != "row" and len(request.product([override])) > 1:
                key = key_of(override)
                raise DendriticError(f"{key} has several values. Add -m to run a job for each")

    jobs = []
    for chosen, preset in request.presets():
        params = for_hydra(f"{k}={v}" for k, v in (preset.hydra.sweeper.params or {}).items())
        sweeps = request.multirun or params or preset.rows or preset.hydra.mode == RunMode.MULTIRUN
        has_seed = "run" in request.typed_keys or preset.seed != 0
        seeds = [_DEFAULT_SEEDS] if sweeps and not has_seed else []
        for row in request.row_overrides(preset):
            jobs += request.product([*seeds, *chosen, *params, *row, *typed])
    if not jobs:
        raise DendriticError("the sweep has no job: a range() or glob() in it is empty")
    # The seed changes slowest, so a sweep cut short still has whole comparisons.
    order = list(dict.fromkeys(_value(job, "seed") for job in jobs))
    jobs.sort(key=lambda job: order.index(_value(job, "seed")))

    specs = [job_spec(request, job) for job in jobs]
    refuse_idle_keys(request.typed_keys, [spec.idle for spec in specs])
    _refuse_unknown_keys(specs)
    _refuse_idle_keys_in_files(request.typed_keys, specs)
    specs = _with_untouched_weights_once(specs)
    _label(specs)
    return specs


def _with_untouched_weights_once(specs: list[JobSpec]) -> list[JobSpec]:
    """Weights that are not trained are the same under every seed."""
    kept: dict[object, JobSpec] = {}
    for number, spec in enumerate(specs):
        kept.setdefault(number if spec.config.train.epochs else spec.config.model_dump_json(), spec)
    return list(kept.values())


def configure(arguments: Sequence[str]) -> Config:
    """The first job that these overrides make."""
    with hydra_session() as hydra:
        return expand(Request(hydra, arguments))[0].config


def job_spec(request: Request, job: list[str]) -> JobSpec:
    seed = _value(job, "seed")
    # Composing takes a tenth of a second, so seeds share one composition.
    shares = seed is not None and seed.isdecimal()
    composed = request.compose([o for o in job if key_of(o) != "seed"] if shares else job)
    if shares:
        composed.seed = int(str(seed))
    return spec_of(composed, composed.hydra, job)


def spec_of(composed: DictConfig, hydra: Any, job: list[str]) -> JobSpec:
    nodes = {str(key): composed[key] for key in composed if key not in ("hydra", "rows", "row")}
    values: Settings = {
        key: OmegaConf.to_container(node, resolve=True) if OmegaConf.is_config(node) else node
        for key, node in nodes.items()
    }
    _as_own_files(values, hydra.runtime, set(map(key_of, job)))
    if "experiment" in values:
        raise DendriticError("a preset in a config folder must begin with `# @package _global_`")
    for group in ("model", "conv"):
        is_named = isinstance(values.get(group), dict) and values[group].get("name")
        if is_named and _value(job, f"{group}.name") is None:
            values[group]["name"] = options.true_name(group, values[group])
    if values.get("run"):
        values = settings_of_a_run(values, set(map(key_of, job)))
    config, idle = settle.settle(values, set(map(key_of, job)))
    return JobSpec(config, job, idle, composed)


def _as_own_files(values: Settings, runtime: Any, given: Collection[str]) -> None:
    """An option from `--config-dir` or `hydra.searchpath` is read as FILE.yaml is."""
    folders = [Path(s.path) for s in runtime.config_sources if s.schema == "file"]
    for group in ("model", "conv", "noise"):
        choice = runtime.choices.get(group)
        if choice is None or choice in options.shipped(group) or choice.startswith(options.FILE):
            continue
        for file in (folder / group / f"{choice}.yaml" for folder in folders):
            if file.is_file():
                own = {k: v for k, v in values[group].items() if v is not None}
                changes = own_section(group, own, file).items()
                values[group] |= {k: v for k, v in changes if f"{group}.{k}" not in given}
                break


def _value(job: Sequence[str], key: str) -> str | None:
    return next((o.partition("=")[2] for o in job if key_of(o) == key), None)


def refuse_idle_keys(typed: Collection[str], idle: Sequence[dict[str, str]]) -> None:
    """A key must matter to at least one job, so an α sweep can still have one baseline."""
    for key in sorted(typed):
        reasons = [
            next((job[k] for k in job if f"{key}.".startswith(f"{k}.")), None) for job in idle
        ]
        if all(reasons):
            if key not in settle.all_keys() and not any(
                key.startswith(f"{k}.") for k in settle.all_keys()
            ):
                raise settle.unknown_key(key)
            raise DendriticError(f"{key} would have no effect: {reasons[0]}")


def _refuse_idle_keys_in_files(typed: Collection[str], specs: list[JobSpec]) -> None:
    """Unless the command picks a part of a preset, whose other keys may then well be idle."""
    if "run" in typed or (
        "experiment" in typed and {*options.GROUPS, "row"} & {*typed} != {"experiment"}
    ):
        return
    swept = {key_of(override) for spec in specs for override in spec.overrides} - {"seed", "row"}
    of_layers = {key for spec in specs for key in spec.idle if key.startswith("conv.")}
    refuse_idle_keys(swept | of_layers, [spec.idle for spec in specs])


def _refuse_unknown_keys(specs: list[JobSpec]) -> None:
    """A file's key may be idle too, but it must be some layer's or suite's."""
    known = set(settle.all_keys())
    for spec in specs:
        for group in ("conv", "noise"):
            known |= {f"{group}.{key}" for key in type(getattr(spec.config, group)).model_fields}
    given = {key for spec in specs for key in spec.idle}
    given |= {f"conv.{key}" for spec in specs for key in spec.config.data.conv_defaults}
    if unknown := sorted(given - known):
        raise settle.unknown_key(unknown[0])


def _refuse_what_cannot_apply(hydra: DictConfig) -> None:
    raw: Any = OmegaConf.to_container(hydra, resolve=False)
    for key, (usual, advice) in _NOT_APPLICABLE.items():
        section, name = key.split(".")
        if raw[section].get(name, usual) != usual:
            raise DendriticError(f"hydra.{key} cannot be changed. {advice}")


def _label(specs: list[JobSpec]) -> None:
    given = [{key_of(o): overrides.readable(o) for o in spec.overrides} for spec in specs]
    varying = {key for job in given for key in job if job[key] != given[0].get(key)}
    for spec, job in zip(specs, given, strict=True):
        config, row = spec.config, _value(spec.overrides, "row")
        first = row or (Path(config.run).name if config.run else config.model.name)
        # What a row sets is said by its name.
        own = set(map(key_of, _row_words(spec.composed, row)))
        named = {"row" if row else "model", "conv", "seed", "run", *own}
        words = [first, config.conv.name, f"seed={config.seed}"]
        spec.label = " ".join([*words, *(job[key] for key in job if key in varying - named)])


def _row_words(composed: DictConfig, row: str | None) -> Sequence[str]:
    rows: Any = OmegaConf.to_container(composed.rows)
    return options.words_of({str(name): words for name, words in rows.items()}.get(str(row)))
