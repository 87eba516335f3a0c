"""Exports that were made on another machine, moved, or unpacked inside one another."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import contents, dataset, sizes, write, write_boxes, write_image

from dendritic.errors import DendriticError

NAMES = "names: [nut, bolt]\n"


def export(root, **counts):
    for split, count in counts.items():
        write_boxes(f"{root}/{split}/images", f"{root}/{split}/labels", count)


@pytest.mark.parametrize("prefix", ["..", "{above}", "/content/p", "C:\\sets\\P-1", "P-1"])
def test_what_is_beside_the_yaml_wins(prefix):
    export("set", train=6, valid=2, test=3)
    export("set/newer", train=20, valid=8)
    prefix = prefix.format(above=Path("set").absolute())
    places = "".join(f"{s[:5]}: {prefix}/{s}/images\n" for s in ("train", "valid"))
    places += f"test: {prefix}/test/images\n" if prefix[0] != "/" else ""
    data = dataset("yolo", write("set/newer/data.yaml", places + NAMES))
    assert sizes(data) == {"train": 20, "test": 8}


def test_a_yaml_kept_apart_from_its_data_reads_the_path_as_written():
    export("set", train=6, val=2)
    write_image("configs/runs/train/plot.png")
    for text in ("path: ../set\ntrain: train/images\n", "train: ../set/train/images\n"):
        assert sum(sizes(dataset("yolo", write("configs/a.yaml", text + NAMES))).values()) == 6


def test_an_absent_test_split_is_noted_and_an_absent_val_is_refused():
    export("set", train=12, valid=4)
    spec = "train: train/images\nval: val/images\ntest: test/images\n" + NAMES
    data = dataset("yolo", write("set/data.yaml", spec))
    assert sizes(data) == {"train": 12, "test": 4} and "test/images does not exist" in data.notes[0]
    shutil.rmtree("set/valid")
    with pytest.raises(DendriticError, match="val/images does not exist"):
        dataset("yolo", "set")


def test_two_folders_that_fit_equally_are_refused():
    export("set/a", train=4), export("set/b", train=4)
    with pytest.raises(DendriticError, match="could be a/train/images or b/train/images"):
        dataset("yolo", write("set/data.yaml", "train: /gone/train/images\n" + NAMES))


@pytest.mark.parametrize(
    "line", ["data/images/train/f{}.png", "./IMAGES/Train/F{}.PNG", r"D:\x\train\f{}.png", "f{}"]
)
def test_a_list_is_found_by_the_endings_of_its_paths(line):
    write_boxes("set/images/train", "set/labels/train", 8)
    clean = contents(dataset("yolo", write("set/data.yaml", "train: images/train\n" + NAMES)))
    write("set/train.txt", "\n".join(map(line.format, range(8))))
    assert contents(dataset("yolo", write("set/data.yaml", "train: train.txt\n" + NAMES))) == clean


def test_labels_in_another_letter_case_are_found_and_in_another_folder_are_refused():
    export("set", train=12, val=4)
    write_boxes("set/test/Images", "set/test/Labels", 10)
    Path("set/test/Labels/f0.txt").rename("set/test/Labels/F0.TXT")
    write("set/data.yaml", "train: train/images\nval: val/images\ntest: test/images\n" + NAMES)
    data = dataset("yolo", "set")
    assert len(data.splits["test"].instances[1]) == 10 and not data.notes
    Path("set/test/Labels").rename("set/test/boxes")
    with pytest.raises(DendriticError, match="labels of test are in test/boxes"):
        dataset("yolo", "set")


@pytest.mark.parametrize("file", ["classes.txt", "obj.names", "labels/classes.txt"])
def test_a_names_file_serves_without_a_yaml(file):
    write_boxes("set/images", "set/labels", 16)
    write(f"set/{file}", "nut\r\nbolt\r\n\r\n")
    data = dataset("yolo", "set")
    assert data.classes == ["nut", "bolt"] and len(data.whole().instances[1]) == 16


def test_darknets_lists_give_the_splits():
    write_boxes("set/obj", "set/obj", 10)
    write("set/obj.names", "nut\nbolt")
    for name, numbers in {"train": range(7), "valid": range(7, 10)}.items():
        write(f"set/{name}.txt", "".join(f"data/obj/f{n}.png\n" for n in numbers))
    assert sizes(dataset("yolo", "set/obj.names")) == {"train": 7, "test": 3}


@pytest.mark.parametrize("extra", [" 0.91", " 0.91 1", " 0.91 1.0", " 0.91 17"])
def test_saved_predictions_are_not_read_as_polygons(extra):
    write_boxes("set/images", "set/labels", 4, extra)
    with pytest.raises(DendriticError, match=r"labels/f3\.txt line 1: .*Saved predictions"):
        dataset("yolo", write("set/data.yaml", "train: images\n" + NAMES))


def test_a_table_from_another_machine_never_borrows_another_folders_image():
    for seed, name in enumerate(("cats/1", "cats/2", "dogs/1", "dogs/2", "dogs/3")):
        write_image(f"set/{name}.png", seed)
    rows = [f"C:\\old\\{kind}s\\{n}.png,{kind}" for kind in ("cat", "dog") for n in (1, 2)]
    data = dataset("csv", write("set/labels.csv", "\n".join(["path,label", *rows])))
    assert sorted(data.whole().ids) == ["cats/1.png", "cats/2.png", "dogs/1.png", "dogs/2.png"]
    with pytest.raises(DendriticError, match=r"line 6: no image is called 'cats/3\.png'"):
        dataset("csv", write("set/labels.csv", "\n".join(["path,label", *rows, "cats/3.png,cat"])))


def coco(folder, count, **changes):
    for index in range(count):
        write_image(f"{folder}/{index}.png", [count, index], (40, 20))
    images = [
        {"id": i, "file_name": f"/x/{i}.png", "width": 40, "height": 20} for i in range(count)
    ]
    boxes = [
        {"id": i, "image_id": i // 2, "category_id": 7 - 4 * (i % 2), "bbox": [1, 2, 10, 5]}
        | {"iscrowd": int(i == 1)}
        for i in range(2 * count)
    ]
    kinds = {7: "bolt", 3: "nut", 0: "parts"}
    categories = [{"id": i, "name": name, "supercategory": "parts"} for i, name in kinds.items()]
    return json.dumps({"images": images, "annotations": boxes, "categories": categories} | changes)


@pytest.mark.parametrize(
    "layout", ["{0}/_annotations.coco.json", "annotations/instances_{0}2017.json"]
)
def test_coco_json(layout):
    for split, count in {"train": 5, "val": 3}.items():
        write(f"set/{layout.format(split)}", coco(f"set/{split}", count))
    data = dataset("coco", "set")
    assert data.classes == ["nut", "bolt"] and sizes(data) == {"train": 5, "test": 3}
    target = {key: value.tolist() for key, value in data.splits["test"].labels[0].items()}
    assert target == {"boxes": [[1, 2, 11, 7]] * 2, "labels": [1, 0], "difficult": [False, True]}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"images": [{"id": 0, "file_name": "0.png", "width": 80, "height": 40}]}, "as 80×40"),
        ({"images": [{"id": 0, "file_name": "9.png"}]}, "nothing is called '9.png'"),
        ({"annotations": [{"image_id": 0, "category_id": 5}]}, "no category has the id 5"),
        ({"annotations": [{"image_id": 0, "category_id": 3, "bbox": [1]}]}, "bbox is not"),
        ({"categories": [{"id": 3}]}, "lacks 'name'"),
    ],
)
def test_faulty_coco_json_is_refused(changes, message):
    with pytest.raises(DendriticError, match=message):
        dataset("coco", write("set/labels.json", coco("set", 1, **changes)))
