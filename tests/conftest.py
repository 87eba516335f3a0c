import gc
import os
import tarfile

# Test processes run side by side, so each takes one thread.
os.environ["OMP_NUM_THREADS"] = "1"

import pytest
import torch
from helpers import REAL_DATA, write_class_folders
from hypothesis import HealthCheck, settings

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["DENDRITIC_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def small_heap():
    """Every job ends with a full collection, which need not walk what earlier tests imported."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def two_threads():
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(1)


@pytest.fixture(scope="session")
def scans(tmp_path_factory):
    """Class folders of reddish and bluish images. Tests must not change them."""
    return write_class_folders(tmp_path_factory.mktemp("data") / "scans")


@pytest.fixture(scope="session")
def real_data(tmp_path_factory):
    def find(name):
        if not (REAL_DATA / name).exists():
            pytest.skip(f"no real {name} under {REAL_DATA}; set DENDRITIC_TEST_DATA")
        for archive in (REAL_DATA / name).glob("*.tar"):
            folder = tmp_path_factory.mktemp(name)
            with tarfile.open(archive) as tar:
                tar.extractall(folder, filter="data")
            return next(folder.iterdir())
        return REAL_DATA / name

    return find
