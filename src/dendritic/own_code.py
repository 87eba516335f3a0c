"""A user's own network, layer, suite or study, named as FILE.py:NAME or package.module:NAME."""

import ast
import pkgutil
import sys
from functools import cache
from importlib import import_module
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from modulefinder import ModuleFinder
from pathlib import Path
from typing import Any, TypeVar, cast

from dendritic.errors import DendriticError, choices_hint
from dendritic.files import digest

Sources = dict[str, str]  # each module's text, by its name
Kind = TypeVar("Kind")
_neighbours: set[str] = set()  # modules that were imported from beside a user's file


def is_own(kind: str) -> bool:
    return ":" in kind


def split_target(target: str) -> tuple[Path, str]:
    """The file, and the name in it."""
    place, _, name = target.rpartition(":")
    if _is_module(place):
        try:
            place = getattr(find_spec(place), "origin", None) or place
        except ModuleNotFoundError:
            raise DendriticError(f"{target}: there is no module {place}") from None
    if not name.isidentifier() or not Path(place).is_file():
        raise DendriticError(f"target {target} must be FILE.py:NAME, and the file must exist")
    return Path(place), name


def _is_module(place: str) -> bool:
    return not place.endswith(".py") and all(part.isidentifier() for part in place.split("."))


def sources(target: str) -> Sources:
    """The file's text, and that of the modules beside it that it imports."""
    file = split_target(target)[0]
    finder = ModuleFinder([str(file.parent)])
    try:
        if _is_module(target.rpartition(":")[0]):  # its relative imports need its package
            return {"__main__": file.read_text(encoding="latin-1")}
        finder.run_script(str(file))
    except SyntaxError as error:
        raise DendriticError(f"{error.filename} line {error.lineno}: {error.msg}") from error
    paths = {name: getattr(module, "__file__", None) for name, module in finder.modules.items()}
    # Read as text, so that a Windows checkout of the same file is the same run.
    return {name: Path(path).read_text(encoding="latin-1") for name, path in paths.items() if path}


def identity(target: str) -> dict[str, Any]:
    return {"code": digest(sources(target)), "class": split_target(target)[1]}


def same_program(first: Sources, second: Sources) -> bool:
    """Whether they differ only in comments, docstrings and layout."""
    return first.keys() == second.keys() and all(
        _program(first[name]) == _program(second[name]) for name in first
    )


def _program(text: str) -> str:
    def is_remark(node: object) -> bool:
        return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)

    tree = ast.parse(text.encode("latin-1"))
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [statement for statement in body if not is_remark(statement)]
    return ast.dump(tree)


def load(target: str) -> Any:
    file, name = split_target(target)
    place = target.rpartition(":")[0]
    module = import_module(place) if _is_module(place) else _import_file(file, sources(target))
    if not hasattr(module, name):
        raise DendriticError(f"{file} defines no {name}")
    return getattr(module, name)


def _import_file(file: Path, texts: Sources) -> Any:
    """As for a script, the file's neighbours can be imported, and never another file's instead."""
    module_name = f"_dendritic_user_{digest(texts)}"
    if module_name not in sys.modules:
        for stale in _neighbours & texts.keys():
            sys.modules.pop(stale, None)
        _neighbours.update(texts.keys() - sys.modules.keys())
        sys.path.insert(0, str(file.resolve().parent))
        spec: Any = spec_from_file_location(module_name, file)
        sys.modules[module_name] = module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[module_name])
        except BaseException:
            del sys.modules[module_name]
            raise
        finally:
            sys.path.append(sys.path.pop(0))  # for imports inside its functions
    return sys.modules[module_name]


@cache
def built_in(base: Any, home: str | None = None) -> dict[str, Any]:
    """By module name, the subclass of `base` in each module of a package: by default its own."""
    package = import_module(home or base.__module__.rpartition(".")[0])
    found = {}
    for entry in pkgutil.iter_modules(package.__path__):
        module = import_module(f"{package.__name__}.{entry.name}")
        for value in vars(module).values():
            is_kind = isinstance(value, type) and issubclass(value, base) and value is not base
            if is_kind and value.__module__ == module.__name__ != base.__module__:
                found[entry.name] = value
    return found


def find_kind(base: type[Kind], kind: str, key: str) -> type[Kind]:
    """One of ours by its module's name, or a user's by its target. `key` is for the message."""
    if not is_own(kind):
        if kind not in (kinds := built_in(cast(Any, base))):
            raise DendriticError(f"{key}={kind} does not exist. {choices_hint(kind, kinds)}")
        return kinds[kind]
    found = load(kind)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise DendriticError(f"{key}={kind} must name a subclass of {base.__name__}")
    return found
