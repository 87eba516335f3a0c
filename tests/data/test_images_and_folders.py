import io
import os
import shutil
import sys
import tarfile
import zipfile
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import contents, dataset, snapshot, write, write_class_folders, write_image
from PIL import Image

from dendritic.data import archives, images
from dendritic.data.images import decode
from dendritic.data.prepared import prepare
from dendritic.data.splits import check_trainable
from dendritic.data.treatments import Treatment
from dendritic.errors import DendriticError


def test_every_pixel_format_gives_the_same_picture():
    grey = np.tile(np.arange(0, 256, 8, dtype=np.uint8), (8, 1))
    picture = Image.fromarray(grey)
    Image.fromarray(grey.astype(np.uint16) * 257).save("sixteen.png")
    Image.fromarray(grey.astype(np.uint16) * 257).save("sixteen.tif")
    for name, mode in {"l.png": "L", "rgba.png": "RGBA", "p.png": "P", "cmyk.jpg": "CMYK"}.items():
        picture.convert(mode).save(name, quality=98)
    for path in Path().glob("*.*"):
        assert np.abs(decode(path.read_bytes()).astype(int) - grey[..., None]).max() <= 3, path


def test_a_drawing_on_a_transparent_background_stays_visible():
    Image.fromarray(np.array([[[0, 0, 0, 255], [0, 0, 0, 0]]], np.uint8)).save("ink.png")
    assert decode(Path("ink.png").read_bytes()).tolist() == [[[0, 0, 0], [255, 255, 255]]]


def test_all_bad_images_are_named_together_and_the_folder_is_untouched(monkeypatch):
    root = write_class_folders("set", count=4)
    whole = write_image(root / "red" / "cut.jpg", size=(64, 64)).read_bytes()
    write(root / "red" / "cut.jpg", whole[: len(whole) // 2])
    write(root / "blue" / "empty.png", b"")
    write(root / "blue" / "phone.heic", b"x")
    write_image(root / "blue" / "huge.png", size=(100, 100))
    write_image(root / "loose.png")
    monkeypatch.setattr(images, "MAX_PIXELS", 5000)
    before = snapshot(root)
    with pytest.raises(DendriticError, match="5 problems") as error:
        dataset("folder", root)
    for name in ("red/cut.jpg", "blue/empty.png", "phone.heic", "huge.png", "not inside a class"):
        assert name in str(error.value)
    assert snapshot(root) == before


def test_clutter_awkward_paths_and_read_only_folders_change_nothing(scans):
    root = Path(shutil.copytree(scans, "mes données [2024], v2 (copy) ${x}"))
    for junk in (".ipynb_checkpoints/a.png", "red/.ipynb_checkpoints/b.png", "__MACOSX/red/c.png"):
        write_image(root / junk)
    for junk in (".DS_Store", "red/._a.png", "blue/Thumbs.db", "README.txt"):
        write(root / junk, b"junk")
    (root / "red" / "loop").symlink_to(root.resolve())
    root.chmod(0o555)
    assert contents(dataset("folder", root)) == contents(dataset("folder", scans))


def test_given_splits_are_kept_and_classes_sort_naturally():
    for seed, split in enumerate(("Train", "valid", "test")):
        write_class_folders(f"set/{split}", ("10", "2"), 3 + seed, seed)
    data = dataset("folder", "set")
    assert data.classes == ["2", "10"]
    assert {name: len(s) for name, s in data.splits.items()} == {"train": 6, "val": 8, "test": 10}
    assert dataset("folder", "set", "data.classes=[10,2]").classes == ["10", "2"]
    shutil.rmtree("set/test")
    assert len(dataset("folder", "set").splits["test"]) == 8


def test_a_made_split_is_stratified_seeded_and_keeps_copies_together(scans):
    root = Path(shutil.copytree(scans, "set"))
    for original in sorted(root.glob("*/*.png"))[::2]:
        Image.open(original).save(original.with_suffix(".bmp"))
    tests = []
    for seed in (0, 1, 0):
        splits = dataset("folder", root, f"data.split_seed={seed}", "data.val_fraction=0.2").splits
        stems = {name: {Path(i).stem for i in split.ids} for name, split in splits.items()}
        assert sum(map(len, stems.values())) == len(set.union(*stems.values())) == 40
        assert np.bincount(splits["test"].labels) == pytest.approx([6, 6], abs=1)
        tests.append(stems["test"])
    assert tests[0] == tests[2] != tests[1]


def test_an_image_edited_without_changing_size_or_date_is_noticed():
    root = write_class_folders("set", count=3)
    path = write_image(root / "red" / "a.bmp", seed=1)
    before, stat = contents(dataset("folder", root)), path.stat()
    os.utime(write_image(path, seed=2), ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert contents(dataset("folder", root)) != before


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_reads_as_its_folder(scans, kind):
    archive = shutil.make_archive("scans", kind, scans.parent, scans.name)
    assert contents(dataset("folder", archive)) == contents(dataset("folder", scans))


def test_archives_cannot_escape_or_explode(tmp_path):
    with tarfile.open("escape.tar", "w") as tar:
        tar.addfile(tarfile.TarInfo("../../escaped"), io.BytesIO())
    with pytest.raises(DendriticError, match="cannot be unpacked"):
        archives.unpack([Path("escape.tar")])
    with zipfile.ZipFile("bomb.zip", "w", zipfile.ZIP_DEFLATED) as zipped:
        zipped.writestr("zeros", bytes(80 << 20))
    with pytest.raises(DendriticError, match="unpacks to more than"):
        archives.unpack([Path("bomb.zip")])
    assert not list(Path(os.environ["DENDRITIC_CACHE"]).parent.rglob("escaped"))


def test_noise_comes_before_the_resize_and_streaming_gives_the_cached_pixels(scans, monkeypatch):
    split, noise = dataset("folder", scans).splits["test"], Treatment("gaussian", ((0.1, 0.1),))
    shapes, everything = np.full_like(split.sizes, 10), np.arange(len(split))
    cached = prepare(split, shapes, [noise])[0].stack(everything)
    assert (cached[3] == images.resize(noise(split.image(3), 3), (10, 10))).all()
    with monkeypatch.context() as patch:
        patch.setattr("dendritic.data.dataset.decode", None)  # a second job decodes nothing
        assert (prepare(split, shapes, [noise])[0].stack(everything) == cached).all()
    monkeypatch.setenv("DENDRITIC_CACHE_GB", "0")
    streamed = prepare(split, shapes, [noise])[0]
    assert streamed.file is None and (streamed.stack(everything) == cached).all()


def test_split_folders_never_become_classes():
    for seed, name in enumerate(("training_set", "seg-test")):
        write_class_folders(f"nested/{name}", count=2, seed=seed)
    assert dataset("folder", "nested").classes == ["blue", "red"]
    assert dataset("folder", write_class_folders("toys", ("car", "train"), 3)).classes[1] == "train"
    with pytest.raises(DendriticError, match="not inside SPLIT/CLASS"):
        dataset("folder", write_class_folders("flat", ("train", "test"), 3))


def test_an_archive_for_each_split_keeps_its_files_apart():
    for seed, name in enumerate(("train", "test")):
        shutil.make_archive(
            f"zips/{name}", "zip", write_class_folders(f"set/{name}", count=2, seed=seed)
        )
    assert contents(dataset("folder", "zips")) == contents(dataset("folder", "set"))
    for old, new in {"train": "a", "test": "b"}.items():
        Path(f"zips/{old}.zip").rename(f"zips/{new}.zip")
    with pytest.raises(DendriticError, match="both hold"):
        dataset("folder", "zips")


def test_twelve_bit_scans_are_not_trained_on_as_black():
    for index in range(8):
        Image.fromarray(np.full((8, 8), 4095 - index, np.uint16)).save(
            write(f"set/{index % 2}/{index}.png", "")
        )
    with pytest.raises(DendriticError, match="12-bit"):
        dataset("folder", "set")


def test_twelve_bit_files_beside_eight_bit_ones_are_named():
    write_class_folders("set", ["well"], 3)
    Image.fromarray(np.full((8, 8), 3680, np.uint16)).save(write("set/ill/grey.tif", ""))
    cv2.imwrite("set/ill/colour.png", np.full((8, 8, 3), 3680, np.uint16))
    cv2.imwrite("set/ill/bright.png", np.full((8, 8, 3), 36800, np.uint16))
    with pytest.raises(DendriticError, match=r"(?s)2 problems.*colour\.png.*12-bit.*grey\.tif"):
        dataset("folder", "set")


def test_white_on_a_clear_background_is_explained():
    stroke = np.zeros((8, 8, 4), np.uint8)
    stroke[3] = 255
    Image.fromarray(stroke).save(write("set/bar/0.png", ""))
    with pytest.raises(DendriticError, match=r"bar/0\.png: would be blank.*transparency"):
        dataset("folder", "set")


@pytest.mark.parametrize(
    "layout", ["{name}/{split}", "seg_{split}/seg_{split}/{name}", "v2/data/{split}/{name}/jpg"]
)
def test_splits_are_found_at_any_depth(layout):
    for seed, (split, name, index) in enumerate(product(("train", "test"), "ab", range(3))):
        write_image(f"set/{layout.format(split=split, name=name)}/{index}.png", seed)
    data = dataset("folder", "set")
    assert data.classes == ["a", "b"]
    assert all(split in image for split in data.splits for image in data.splits[split].ids)


def test_two_levels_that_could_both_be_classes_are_refused_until_the_user_says():
    for seed, name in enumerate(("original", "augmented")):
        write_class_folders(f"set/{name}", ("mild", "severe"), 3, seed)
    with pytest.raises(DendriticError, match=r"augmented, original each hold .* mild, severe"):
        dataset("folder", "set")
    assert dataset("folder", "set", "data.classes=[original,augmented]").classes[0] == "original"


def test_a_limit_hides_no_check():
    write_class_folders("set/train", ("a", "b"), 3)
    write_class_folders("set/test", ("a", "c"), 3, seed=1)
    with pytest.raises(DendriticError, match="no training image: c"):
        check_trainable(dataset("folder", "set", "data.limit=2"))


@pytest.mark.parametrize(
    ("offset", "value", "message"), [(8, 1, "password"), (10, 9, "compression"), (None, 0, "")]
)
def test_a_zip_that_cannot_be_opened_is_named(offset, value, message):
    with zipfile.ZipFile("set.zip", "w", zipfile.ZIP_DEFLATED) as zipped:
        zipped.writestr("a.png", str(list(range(999))))
    content = bytearray(Path("set.zip").read_bytes())
    if offset is None:
        content[36:60] = b"\xff" * 24
    else:
        content[content.index(b"PK\x01\x02") + offset] = value
    with pytest.raises(DendriticError, match=rf"set\.zip cannot be unpacked: .*{message}"):
        dataset("folder", write("set.zip", bytes(content)))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_folder_named_in_latin_1_is_named():
    write_class_folders("set", ["tea", os.fsdecode("café".encode("latin-1"))], 2)
    with pytest.raises(DendriticError, match=r"caf\\xe9: this name is not UTF-8"):
        dataset("folder", "set")


@pytest.mark.parametrize(
    "folders, message",
    [
        ("cat cat/test dog dog/test", "not inside SPLIT"),
        ("cat dog holdout/cat holdout/dog", "not inside SPLIT"),
        ("original/cat original/dog augmented/cat_aug augmented/dog_aug", "each hold folders"),
        ("train/a train/b test/a test/b test_predictions/a", "could each be the test split"),
    ],
)
def test_folders_that_would_be_misread(folders, message):
    for number, folder in enumerate(folders.split()):
        write_image(f"set/{folder}/{number}.png", number)
    with pytest.raises(DendriticError, match=message):
        dataset("folder", "set")


def test_classes_with_a_splits_word_in_their_names():
    names = ["blood test", "train station"]
    assert dataset("folder", write_class_folders("set", names, 4)).classes == names
