"""A Hydra instance for one command. The caller's own, if it has one, is put back afterwards."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hydra import version
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.core.utils import JobRuntime
from hydra.errors import HydraException
from omegaconf.errors import OmegaConfBaseException

from dendritic.cli.options import OpenOptions, with_paths
from dendritic.conf_files import CONF
from dendritic.errors import DendriticError


@contextmanager
def hydra_session(config_dir: str | None = None) -> Iterator[Hydra]:
    search_path = create_config_search_path(str(CONF))
    if config_dir is not None:
        folder = Path(config_dir).expanduser().absolute()
        if not folder.is_dir():
            raise DendriticError(f"--config-dir {config_dir} is not a folder")
        search_path.prepend("command-line", f"file://{folder}", SearchPathQuery(provider="schema"))
    Plugins.instance().register(OpenOptions)
    search_path.prepend("dendritic", f"{OpenOptions.scheme()}://", SearchPathQuery("schema"))

    shared, runtime, base = GlobalHydra.instance(), JobRuntime(), version.VersionBase.instance()
    callers = shared.hydra, runtime.conf.copy(), base.version_base
    shared.clear()
    version.setbase("1.3")
    try:
        yield Hydra.create_main_hydra2("dendritic", search_path)
    except (HydraException, OmegaConfBaseException) as error:
        raise DendriticError(_message(error)) from error
    finally:
        GlobalHydra.instance().hydra, runtime.conf, base.version_base = callers


def _message(error: BaseException) -> str:
    text = with_paths(str(error).split("\n\n")[0])
    return f"{text}: {_message(error.__cause__)}" if error.__cause__ else text
