import hashlib
import io
import os
import pickle
import shutil
import urllib.error
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from helpers import QUIET, contents, dataset, train, write
from PIL import Image
from pyarrow import parquet

from dendritic.errors import DendriticError


def test_every_layout_gives_the_same_images():
    rng = np.random.default_rng(0)
    for split, name in {"train": "data_batch_1", "test": "test_batch"}.items():
        images, labels = rng.integers(0, 256, (20, 32, 32, 3), np.uint8), np.arange(20) % 10
        planes = images.transpose(0, 3, 1, 2).reshape(20, -1)
        batch = {"data": planes, "labels": labels.tolist()}
        write(f"py/cifar-10-batches-py/{name}", pickle.dumps(batch, protocol=2))
        write(f"bin/{name}.bin", np.column_stack([labels.astype(np.uint8), planes]).tobytes())
        files = [io.BytesIO() for _ in images]
        for image, file in zip(images, files, strict=True):
            Image.fromarray(image).save(file, "PNG")
        columns = {"img": [{"bytes": file.getvalue()} for file in files], "label": labels}
        parquet.write_table(pa.table(columns), write(f"hub/plain_text/{split}-0.parquet", ""))
    archive = shutil.make_archive("download/cifar-10-python", "gztar", "py")
    data = dataset("cifar10", "hub")
    assert data.partial and (data.splits["test"].images == images).all()
    for root in ("py", "py/cifar-10-batches-py", "bin", archive, "download"):
        assert contents(dataset("cifar10", root)) == contents(data)


def test_a_pickled_batch_runs_no_code():
    class Payload:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    for name in ("data_batch_1", "test_batch"):
        write(f"set/{name}", pickle.dumps(Payload()))
    with pytest.raises(DendriticError, match="asks to run"):
        dataset("cifar10", "set")
    assert not Path("ran").exists()


@pytest.mark.parametrize("model", ["vgg16", "yolo11n"])
def test_without_a_network_the_message_names_the_ways_out(model, monkeypatch, capsys):
    def offline(*_):
        raise urllib.error.URLError("no route")

    monkeypatch.setattr("torchvision.datasets.utils.download_url", offline)
    assert train(f"model={model}", *QUIET) == 2
    error = capsys.readouterr().err
    assert "data.root=" in error and "experiment=demo" in error


def test_real_cifar_matches_the_official_checksum_and_holds_out_validation(real_data):
    data = dataset("cifar10", real_data("cifar10"), "data.val_fraction=0.1")
    test = data.splits["test"]
    rows = np.column_stack(
        [test.labels.astype(np.uint8), test.images.transpose(0, 3, 1, 2).reshape(10000, -1)]
    )
    assert hashlib.md5(rows.tobytes()).hexdigest() == "803d5f7f4d78ea53de84dbe85f74fb6d"
    assert not data.partial and len(data.splits["train"]) == 45000
    assert np.bincount(data.splits["val"].labels).tolist() == [500] * 10
