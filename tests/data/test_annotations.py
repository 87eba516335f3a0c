import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import REAL_DATA, contents, dataset, snapshot, write, write_image

from dendritic.data.dataset import Split
from dendritic.data.splits import hold_out
from dendritic.errors import DendriticError


def box(x1=3, y1=4, x2=20, y2=15):
    return f"<bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox>"


def thing(name="car", inside=None):
    return f"<object><name>{name}</name>{inside or box()}</object>"


def voc(*annotations, suffix=".jpg"):
    for index, body in enumerate((*annotations, thing(), thing())):
        write_image(f"voc/JPEGImages/{index}{suffix}", index, (100, 60))
        xml = f"<annotation>{body}</annotation>" if isinstance(body, str) else body
        write(f"voc/Annotations/{index}.xml", xml)
    return "voc"


def first_target(data):
    everything = Split.joined(list(data.splits.values()))
    target = everything.labels[np.argsort(everything.ids)[0]]
    return {
        key: value.round(2).tolist() if key == "boxes" else value.tolist()
        for key, value in target.items()
    }


PART = f"<part><name>head</name>{box(5, 5, 8, 8)}</part>"


@pytest.mark.parametrize(
    "annotation",
    [
        thing(inside=box(y1=4.5)),
        thing(inside=box(y1="4,5")),
        f"\ufeff<annotation><folder>été 車</folder>{thing(inside=box(y1=4.5))}</annotation>".encode(),
        f"<annotation>{thing(inside=box(y1=4.5))}</annotation>".encode("utf-16"),
        "<filename>1.jpg</filename><size><width>0</width><height>0</height></size>"
        + thing(inside=box(y1=4.5)),
        "<size><width>60</width><height>100</height></size>" + thing(" Car ", box(y1=4.5)),
        thing(inside=PART + box(y1=4.5) + PART + "<difficult>0</difficult>"),
    ],
)
def test_voc_as_people_write_it(annotation):
    data = dataset("voc", voc(annotation, suffix=".JPG"))
    target = first_target(data)
    assert data.classes == ["car"]
    assert target == {"boxes": [[2, 3.5, 20, 15]], "labels": [0], "difficult": [False]}


def test_bad_boxes_are_dropped_or_clipped_and_reported():
    boxes = thing(inside=box(9, 9, 9, 20)) + thing(
        inside=box(90, 1, 130, 20) + "<difficult>1</difficult>"
    )
    data = dataset("voc", voc(boxes, "", suffix=".png"))
    assert first_target(data) == {"boxes": [[89, 0, 100, 20]], "labels": [0], "difficult": [True]}
    assert [note.split(": 1 ")[0] for note in data.notes] == ["Annotations/0.xml"] * 2
    assert sum(map(len, data.splits.values())) == 4


def test_every_bad_annotation_is_named_at_once():
    entity = b'<!DOCTYPE a [<!ENTITY x SYSTEM "secret.txt">]><annotation>&x;</annotation>'
    root = voc(
        thing("unicorn"),
        b"<annotation>",
        entity,
        "<a>" * 99 + "</a>" * 99,
        thing(inside=box("nan")),
    )
    write("voc/Annotations/orphan.xml", "<annotation/>")
    with pytest.raises(DendriticError) as error:
        dataset("voc2007", root)
    for message in (
        "0.xml: class 'unicorn'",
        "1.xml",
        "2.xml: defines",
        "3.xml: is nested",
        "4.xml",
        "orphan",
    ):
        assert message in str(error.value)


def test_the_papers_split_sizes():
    split = Split.of_arrays(
        "x",
        np.arange(9963 * 2, dtype="<u2").view(np.uint8).reshape(-1, 1, 4, 1),
        np.zeros(9963, int),
    )
    test = hold_out(split, 0.2 * 9963, 0, "test")
    val = hold_out(split.subset(~test), 0.2 * 9963, 0, "val")
    assert ((~val).sum(), val.sum(), test.sum()) == (5977, 1993, 1993)


def test_real_voc_as_archive_or_folder(real_data):
    root = real_data("voc2007")
    before, data = snapshot(root), dataset("voc2007", root)
    assert data.partial and {n: len(s) for n, s in data.splits.items()} == {
        "train": 240,
        "val": 80,
        "test": 80,
    }
    assert contents(dataset("voc2007", REAL_DATA / "voc2007", "seed=5")) == contents(data)
    official = dataset("voc2007", root, "data.split=official", "data.val_fraction=0").splits
    hard = np.concatenate([target["difficult"] for target in official["train"].labels])
    assert (len(official["train"]), len(hard), hard.sum()) == (200, 659, 131)
    assert snapshot(root) == before


def yolo(
    first,
    layout="images/{split}",
    spec="names: [no, '007']\ntrain: images/train\nval: images/val\n",
):
    for index, (split, text) in enumerate(
        [("train", first), ("train", "0 .5 .5 .2 .2"), ("val", "1 .5 .5 1 1")]
    ):
        folder = layout.format(split=split)
        write_image(
            f"yolo/{folder}/{'a' if split == 'train' else 'b'}{index}.jpg", index, (100, 60)
        )
        write(
            f"yolo/{folder.replace('images', 'labels')}/{'a' if split == 'train' else 'b'}{index}.txt",
            text,
        )
    return write("yolo/data.yaml", spec)


@pytest.mark.parametrize(
    "text",
    [
        "1 0.5 0.25 0.2 0.5\n",
        "\ufeff\r\n1,0.5,0.25,0.2,0.5\r\n\r\n",
        "1, 0.5, 0.25, 0.2, 0.5",
        "1.0\t0,5\t0,25\t0,2\t0,5",
        "1 0.4 0 0.6 0.1 0.5 0.5",
    ],
)
def test_yolo_labels_as_people_write_them(text):
    data = dataset("yolo", yolo(text))
    assert data.classes == ["no", "007"]
    assert first_target(data) == {"boxes": [[40, 0, 60, 30]], "labels": [1], "difficult": [False]}
    assert (len(data.splits["train"]), len(data.splits["test"])) == (2, 1)


@pytest.mark.parametrize(
    "line",
    [
        "0 1.2 .5 .1 .1",
        "2 .5 .5 .1 .1",
        "0 .5 .5 .1",
        "0 .5 .5 .1 .1 .9",
        "a b c d e",
        "0 nan .5 .1 .1",
    ],
)
def test_a_bad_yolo_line_is_refused_by_file_and_line(line):
    with pytest.raises(DendriticError, match=r"labels/train/a0\.txt line 2"):
        dataset("yolo", yolo(f"0 .5 .5 .1 .1\n{line}"))


def test_an_edited_label_is_used_by_the_next_run():
    assert first_target(dataset("yolo", yolo("0 .5 .5 .2 .2")))["labels"] == [0]
    write("yolo/labels/train/a0.txt", "1 .5 .5 .2 .2")
    assert first_target(dataset("yolo", "yolo"))["labels"] == [1]


def test_an_exported_yolo_set_loads_and_its_script_never_runs():
    clean = contents(dataset("yolo", yolo("")))
    shutil.rmtree("yolo")
    spec = "path: /gone\ntrain: ../train/images\nval: ../val/images\ntest:\nnames: {0: 'no', 1: '007'}\n"
    exported = yolo("", "{split}/images", spec + "download: open('ran', 'w')\n")
    assert contents(dataset("yolo", exported)) == clean and not Path("ran").exists()


def test_pose_labels_and_a_set_that_validates_on_its_training_images():
    spec = "names: [a, b]\nkpt_shape: [1, 2]\ntrain: images/train\nval: images/train\n"
    data = dataset("yolo", yolo("1 0.5 0.25 0.2 0.5 0.9 0.9", spec=spec))
    assert first_target(data)["boxes"] == [[40, 0, 60, 30]]
    assert not set(data.splits["train"].ids) & set(data.splits["test"].ids)


def test_split_image_folders_with_one_folder_of_annotations():
    voc(thing())
    for index, split in enumerate(("train", "train", "val")):
        Path(f"voc/JPEGImages/{index}.jpg").replace(write(f"voc/images/{split}/{index}.jpg", ""))
    assert dataset("voc", "voc").splits["test"].labels[0]["labels"].tolist() == [0]
