import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import dataset, write, write_class_folders, write_image
from PIL import Image

from dendritic.data.concerns import find_concerns
from dendritic.data.dataset import Split, objects
from dendritic.data.families import is_marked, marks_of
from dendritic.data.splits import hold_out


def photo(seed):
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    return Image.fromarray(coarse).resize((128, 96), Image.Resampling.BICUBIC)


def crossing(data, owner):
    train, test = ({owner[Path(i).name] for i in data.splits[s].ids} for s in ("train", "test"))
    assert test
    return train & test


def concerns(data):
    return {c.text: c.names for c in find_concerns(data, data.splits["test"], held_out=True)}


def test_mirrored_turned_and_recompressed_copies_stay_together_under_any_name():
    owner = {}
    for seed in range(20):
        turned = [photo(seed).transpose(how) for how in (0, 1, 2)]
        for image in (photo(seed), *turned, photo(seed).resize((64, 48))):
            name = f"{len(owner)}.jpg"
            image.save(write(f"set/{seed % 2}/{name}", ""))
            owner[name] = seed
    data = dataset("folder", "set")
    assert not crossing(data, owner) and len(set(data.whole().families)) == 20
    assert crossing(dataset("folder", "set", "data.copies=identical"), owner)


@pytest.mark.parametrize(
    "endings",
    [
        ["_jpg.rf.0a1b", "_jpg.rf.77fe", "_jpg.rf.c3d4"],
        ["", "_aug0", "_aug_1"],
        ["", " - Copy", " - Copy (2)"],
        ["", "_rot90", "_flipped"],
        ["_left", "_right"],
        ["_OD", "_OS"],
    ],
)
def test_images_named_as_copies_or_as_two_eyes_stay_together(endings):
    owner = {f"{n}{ending}.png": n for n in range(20) for ending in endings}
    for seed, (name, number) in enumerate(owner.items()):
        write_image(f"set/{number % 2}/{name}", seed)
    data = dataset("folder", "set")
    assert not crossing(data, owner) and len(set(data.whole().families)) == 20


@pytest.mark.parametrize("columns", ["image,level", "image,level,Patient ID"])
def test_a_patient_stays_on_one_side_though_the_eyes_differ(columns):
    eyes = ("a", "b") if "Patient" in columns else ("left", "right")
    owner = {f"{n}_{eye}.png": n for n in range(20) for eye in eyes}
    rows = [columns]
    for seed, (name, number) in enumerate(owner.items()):
        write_image(f"set/{name}", seed)
        rows.append(",".join(map(str, [name, seed % 3, number][: columns.count(",") + 1])))
    assert not crossing(dataset("csv", write("set/labels.csv", "\n".join(rows))), owner)


def test_a_class_that_looks_or_is_named_alike_is_not_one_family():
    for index in range(40):
        pixels = np.array(photo(index % 2))
        pixels[index, 0] = 0
        Image.fromarray(pixels).save(write(f"set/{index % 2}/x_aug_{index}.png", ""))
    assert all(
        split.class_counts(2).min() >= 4 for split in dataset("folder", "set").splits.values()
    )


def test_what_a_given_split_gets_wrong_is_found():
    write_class_folders("set/train", ("a", "b", "c"), 4)
    write_class_folders("set/test", ("a", "b"), 2, seed=1)
    shutil.copy("set/train/a/000.png", "set/test/a/again.png")
    shutil.copy("set/train/a/001.png", "set/train/b/twin.png")
    photo(0).save("set/train/b/photo.jpg")
    photo(0).transpose(0).save("set/test/b/mirror.jpg")
    assert concerns(dataset("folder", "set")) == {
        "1 image labelled in two ways": ["train/a/001.png = train/b/twin.png"],
        "1 scored image also in training": ["test/a/again.png"],
        "1 scored image with a relative in training": ["test/b/mirror.jpg"],
        "1 class absent from the scored images": ["c"],
    }


@pytest.mark.parametrize("seed", range(3))
def test_a_class_with_two_images_is_on_both_sides(seed):
    write_class_folders("set", ["ok"], 60)
    write_class_folders("set", ["scratch"], 2, seed=1)
    data = dataset("folder", "set", f"data.split_seed={seed}", "data.val_fraction=0.2")
    assert [data.splits[s].class_counts(2)[1] for s in ("train", "val", "test")] == [1, 0, 1]


@pytest.mark.parametrize("seed", range(5))
def test_a_class_with_boxes_in_two_images_is_on_both_sides(seed):
    labels = [[0, 1 + index // 2] if index < 8 else [0] for index in range(50)]
    targets = objects({"labels": np.array(c), "difficult": np.zeros(len(c), bool)} for c in labels)
    split = Split.of_arrays("x", np.arange(50, dtype=np.uint8).reshape(-1, 1, 1, 1), targets)
    held = hold_out(split, 10, seed, "test")
    assert split.subset(held).class_counts(5).all() and split.subset(~held).class_counts(5).all()


@pytest.mark.parametrize(
    "pattern, marks",
    [
        ("{}{}", ["L", "R"]),
        ("{}_{}", ["LE", "RE"]),
        ("{}.{}", ["left", "right"]),
        ("{}_{}", ["LeftEye", "RightEye"]),
        ("{}_{}", ["left_1", "right_2"]),
        ("{1}/{0}", ["left", "right"]),
        ("{}{}", ["", "_flipLR", "_rot_90_2", "_180deg", "_brightness"]),
    ],
)
def test_more_ways_to_name_relatives(pattern, marks):
    for number in range(12):
        for index, mark in enumerate(marks):
            write_image(
                f"set/{number % 2}/{pattern.format(100 + number, mark)}.png", [number, index]
            )
    assert len(set(dataset("folder", "set", "data.classes=[0,1]").whole().families)) == 12


def test_a_training_photo_is_known_again_after_it_was_saved_as_jpeg():
    for seed in range(40):
        photo(seed).save(write(f"first/{seed % 2}/{seed}.png", ""))
        photo(seed + 20).save(write(f"second/{seed % 2}/{seed + 20}.jpg", ""), quality=85)
    second = dataset("folder", "second").whole()
    found = is_marked(second, set(marks_of(dataset("folder", "first").whole())))
    assert sorted(int(Path(name).stem) for name in second.ids[found]) == list(range(20, 40))
