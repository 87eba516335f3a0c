import hashlib
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import QUIET, SMALL_NET, config, runs, score, small, train, write
from reading import report, table
from torchvision.datasets import utils

from dendritic import load_run
from dendritic.suites import cifar10_c

COUNT = 20
LABELS = np.arange(COUNT) % 10
JOB = [f"model={SMALL_NET}", "data.root=cifar", "train.epochs=3", "train.lr=0.05", *QUIET]
ONE = ["noise=cifar10_c", "noise.names=fog", "noise.severity=2"]


def pictures(labels, seed):
    """Each class has its own brightness, so a small network's answers vary."""
    grain = np.random.default_rng(seed).integers(0, 30, (len(labels), 32, 32, 3))
    return (grain + 25 * labels[:, None, None, None]).astype(np.uint8)


@pytest.fixture
def files():
    for seed, name in enumerate(("data_batch_1", "test_batch")):
        planes = pictures(LABELS, seed).transpose(0, 3, 1, 2).reshape(COUNT, -1)
        write(f"cifar/{name}.bin", np.column_stack([LABELS.astype(np.uint8), planes]).tobytes())
    folder = write("copy/CIFAR-10-C/readme.txt", "").parent
    np.save(folder / "labels.npy", np.tile(LABELS, 5).astype(np.uint8))
    for seed, name in enumerate(cifar10_c.Cifar10C.titles):
        looks_like = np.random.default_rng(seed).integers(0, 10, 5 * COUNT)
        np.save(folder / f"{name}.npy", pictures(looks_like, seed))
    return folder


def test_the_table_is_a_plain_loop_over_the_files(files):
    assert train(*JOB, "noise=cifar10_c", f"noise.root={files}") == 0
    (run,) = runs()
    model = load_run(run.folder, model=SMALL_NET)
    expected = {}
    for name in cifar10_c.Cifar10C.titles:
        x = torch.tensor(np.load(files / f"{name}.npy")) / 255
        answers = model(x.permute(0, 3, 1, 2)).argmax(1).numpy().reshape(5, COUNT)
        expected[name] = (answers == LABELS).mean(1)
    found = {(s.condition.noise, s.condition.ranges): s.main_metric for s in run.scores()}
    assert len(found) == 1 + 15 * 5 and len(set(found.values())) > 3
    for (name, ranges), accuracy in found.items():
        assert name == "clean" or accuracy == expected[name][int(ranges[0][0]) - 1]

    (row,) = table("scores cifar10 test under CIFAR-10-C").values()
    cells = {title: float(row[title].split()[0]) for title in ("Mean noisy", "Fog")}
    held_back = ("speckle_noise", "gaussian_blur", "spatter", "saturate")
    fifteen = np.mean([value for name, value in expected.items() if name not in held_back])
    assert cells["Mean noisy"] == pytest.approx(100 * fifteen, abs=0.006)
    assert cells["Fog"] == pytest.approx(100 * expected["fog"].mean(), abs=0.006)


def test_every_copy_is_one_condition_until_a_file_changes(files, monkeypatch):
    archive = Path(shutil.make_archive("held/CIFAR-10-C", "tar", "copy"))
    monkeypatch.setattr(utils, "_get_redirect_url", lambda url, max_hops: url)
    monkeypatch.setattr(utils, "_urlretrieve", lambda url, path: shutil.copy(archive, path))
    assert train(*JOB, *ONE) != 0  # its MD5 is not the published one
    monkeypatch.setattr(cifar10_c, "MD5", hashlib.md5(archive.read_bytes()).hexdigest())
    assert train(*JOB, *ONE) == 0
    for root in (archive, "held", files, "copy"):
        assert score(*JOB, *ONE, f"noise.root={root}") == 0
    assert len(runs()[0].scores()) == 2
    np.save(files / "fog.npy", np.load(files / "fog.npy")[::-1])
    assert score(*JOB, *ONE, f"noise.root={files}") == 0
    assert len(runs()[0].scores()) == 3


def test_a_subset_of_the_test_set_finds_its_own_rows(files):
    from dendritic.job.finding import Job

    job = Job.find(config(*JOB, *ONE, f"noise.root={files}", "data.limit=10"))
    split, stored = job.scored.split, np.load(files / "fog.npy")
    treatment = job.conditions[1].treatment(job.config.noise)
    for index, image in enumerate(split.images):
        (row,) = np.flatnonzero((pictures(LABELS, 1) == image).all((1, 2, 3)))
        assert (treatment(image, index, split.ids[index]) == stored[COUNT + row]).all()


@pytest.mark.parametrize(
    ("spoil", "more", "message"),
    [
        (lambda f: (f / "fog.npy").unlink(), [], "has no fog.npy"),
        (lambda f: write(f / "fog.npy", (f / "fog.npy").read_bytes()[:999]), [], "cut short"),
        (lambda f: np.save(f / "fog.npy", np.load(f / "fog.npy") / 255), [], "needs uint8"),
        (lambda f: np.save(f / "labels.npy", np.repeat(LABELS, 5)), [], "does not match"),
        (lambda f: None, ["eval.split=train"], "official test split"),
        (lambda f: None, ["noise.seed=1"], "would have no effect"),
    ],
)
def test_files_that_do_not_fit_stop_the_job_before_it_trains(files, spoil, more, message, capsys):
    spoil(files)
    assert train(*JOB, *ONE, f"noise.root={files}", *more) != 0
    assert message in capsys.readouterr().err and not list(Path("runs").glob("*/manifest.json"))


@pytest.mark.parametrize(
    ("name", "severity", "spread"),
    [
        ("gaussian_noise", 1, 0.04),
        ("gaussian_noise", 5, 0.10),
        ("shot_noise", 3, (0.4 / 100) ** 0.5),
        ("speckle_noise", 4, 0.4 * 0.16),
        ("impulse_noise", 5, (0.07 * (0.4**2 + 0.6**2) / 2) ** 0.5),
    ],
)
def test_regenerated_noise_has_the_published_strength(name, severity, spread):
    suite, grey = config("noise=cifar10_c_noises").noise, np.full((200, 200, 3), 102, np.uint8)
    noisy = suite.corrupt(grey, name, ((severity, severity),), np.random.default_rng(0)) / 255
    assert np.sqrt(np.mean((noisy - 0.4) ** 2)) == pytest.approx(spread, rel=0.03)
    assert abs(np.corrcoef(noisy[..., 0].ravel(), noisy[..., 1].ravel())[0, 1]) < 0.03


def test_regenerated_noise_is_labelled_so_on_any_data(scans):
    assert train(*small(scans, "noise=cifar10_c_noises")) == 0
    assert "regenerated" in report().sweep_tables[0].title and len(runs()[0].scores()) == 21
