import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import contents, dataset, write_class_folders, write_image, zero_part

from dendritic.data.prepared import prepare
from dendritic.data.treatments import Treatment
from dendritic.errors import DendriticError

NOISE = Treatment("gaussian", ((0.1, 0.1),))


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DENDRITIC_CACHE", str(tmp_path / "cache"))


def pixels(root):
    data = dataset("folder", root)
    split = data.splits["test"]
    images = prepare(split, np.full_like(split.sizes, 10), [NOISE])[0]
    return contents(data), images.stack(np.arange(len(split))).tobytes()


@pytest.mark.parametrize("damage", [zero_part, lambda path: os.truncate(path, 9), Path.unlink])
def test_every_damaged_cache_file_is_made_again(scans, damage):
    archive = shutil.make_archive("scans", "zip", scans)
    expected = pixels(archive)
    for pattern in ("*.rgb", "checked/*", "alike/*", "*.seal", "100.png"):
        (file,) = Path("cache").rglob(pattern)
        sound = file.read_bytes()
        damage(file)
        assert pixels(archive) == expected
        assert pattern not in ("*.rgb", "100.png") or file.read_bytes() == sound


def test_an_image_edited_after_the_check_is_named_and_never_cached():
    root = write_class_folders("set", count=5)
    split = dataset("folder", root).splits["test"]
    edited, original = Path(split.images[1]), Path(split.images[1]).read_bytes()
    write_image(edited, seed=99)
    with pytest.raises(DendriticError, match=f"{edited.name} changed"):
        prepare(split, np.full_like(split.sizes, 10), [NOISE])
    edited.write_bytes(original)
    assert not list(Path("cache").rglob("*.rgb"))
