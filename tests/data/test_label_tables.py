import shutil
from pathlib import Path

import pytest
from helpers import contents, dataset, write, write_class_folders, write_image

from dendritic.errors import DendriticError

IDS = ["007", "7", "a b", "é", "x.1", "y"]
ROWS = [(name, "cat" if index % 2 else "dog") for index, name in enumerate(IDS)]


def lines(pattern, rows=ROWS):
    return "".join(pattern.format(*row) for row in rows)


@pytest.fixture
def table():
    for index, name in enumerate(IDS):
        write_image(f"set/images/{name}.png", index)
    return write("set/labels.csv", "id,label\n" + lines("{},{}\n"))


def test_ids_stay_text(table):
    data = dataset("csv", "set")
    found = {
        i: data.classes[c]
        for s in data.splits.values()
        for i, c in zip(s.ids, s.labels, strict=True)
    }
    assert found == {f"images/{name}.png": label for name, label in ROWS}


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffID;Label\r\n" + lines("{};{}\r\n\r\n") + ";\r\n",
        "File Name\tCLASS\n" + lines("{}.png\t{}\n"),
        "Labels, March\n\nlabel, notes, image\n" + lines('{1}, "a, b", images\\{0}.PNG\n'),
        "sep=;\nid;label;\n" + lines(" {} ; {} ;\n", ROWS[::-1] + ROWS[:1]),
        ("id\tlabel\r\n" + lines("{}\t{}\r\n")).encode("utf-16"),
        "path,label\n" + lines("C:\\sets\\pets\\images\\{}.png,{}\n"),
        "filename, cat, dog\n" + "".join(f"{i}, {c == 'cat':d}, {c == 'dog':d}\n" for i, c in ROWS),
        "id,label\r" + lines("{},{}\r", ROWS[:4]) + "x.1,DOG.\ry,Ｃat",
    ],
)
def test_files_as_people_save_them(table, text):
    clean = contents(dataset("csv", table))
    assert contents(dataset("csv", write(table, text))) == clean


@pytest.mark.parametrize(
    ("text", "messages"),
    [
        (
            "id,label\n07,cat\ny,\n7,cat\n7,dog\n",
            ["line 2: no image", "line 3: has no label", "line 5"],
        ),
        ("id,label\n7,NA\ny,#N/A\n007,nan\n", [f"line {n}: has no label" for n in (2, 3, 4)]),
        ("id,label\n7,1\ny,None\n", ["line 3: has no label"]),
        ("id,label\n7,rust|scab\n", ["line 2: has several labels"]),
        ("id,label\n7,rust\ny,scab\n007,rust scab\n", ["line 4: has several labels"]),
        ("id,a,b\n7,1,1\ny,0,0\n", ["line 2: has several labels (a, b)", "line 3: has no label"]),
        ("id,label,f1,f2\n7,a,train,test\ny,b,test,train\n", ["data.split_column"]),
        (
            "id,label,part\n7,a,train\ny,b,held_test_2\n",
            ["'held_test_2' is not train, val or test"],
        ),
        ("id,kind\n7,cat\n", ["data.label_column"]),
        ("7,cat\ny,dog\n", ["no header"]),
        ("id,label\né,chien\n".encode("cp1252"), ["save it as UTF-8"]),
        ("id,label\n7,cat,dog\n", ["line 2: has too many cells"]),
        ("id,label,split\n7,cat,extra\n", ["'extra' is not train, val or test"]),
    ],
)
def test_what_is_ambiguous_is_refused_by_line(table, text, messages):
    with pytest.raises(DendriticError) as error:
        dataset("csv", write(table, text))
    assert all(message in str(error.value) for message in messages)


def test_a_sample_submission_is_refused(table):
    table.unlink()
    write("set/train.csv", "id,label\n" + lines("{},{}\n", zip(IDS[:4], "0101", strict=True)))
    write("set/test.csv", "id,label\n" + lines("{},0\n", ROWS[4:]))
    with pytest.raises(DendriticError, match="sample submission"):
        dataset("csv", "set")


def test_a_patients_eyes_stay_on_one_side():
    rows = [
        (f"{patient}_{eye}", (patient + eye) % 5, patient)
        for patient in range(20)
        for eye in (0, 1)
    ]
    for index, (name, *_) in enumerate(rows):
        write_image(f"eyes/{name}.png", index)
    write("eyes/grades.csv", "image,level,Patient\n" + lines("{},{}.0,{}\n", rows))
    data = dataset("retinopathy", "eyes", "data.group_column=patient")
    train, test = ({name.split("_")[0] for name in data.splits[s].ids} for s in ("train", "test"))
    assert not train & test and len(test) == 6
    assert data.classes == ["normal", "diseased"]
    assert sum((split.labels == 0).sum() for split in data.splits.values()) == 8


def test_retinopathy_folders_and_a_missing_set():
    write_class_folders("eyes", ("Mild", "No_DR", "Severe"), 10)
    assert dataset("retinopathy", "eyes").splits["test"].labels.sum() == 6
    shutil.rmtree("eyes")
    with pytest.raises(DendriticError, match=r"kaggle\.com.*data\.root="):
        dataset("retinopathy", "eyes")


def test_real_photographs_load_as_they_are(real_data):
    root = real_data("retinopathy")
    data = dataset("retinopathy", root)
    train, test = data.splits["train"], data.splits["test"]
    assert (len(train), len(test), test.labels.sum()) == (1409, 604, 306)
    assert not set(train.pixels) & set(test.pixels)
    assert contents(dataset("retinopathy", Path(root, "labels.csv"))) == contents(data)


def test_a_given_split_that_shares_a_patient_is_refused(table):
    write(table, "id,label,split,patient\n7,cat,train,p\ny,dog,train,q\n007,cat,test,P\n")
    with pytest.raises(DendriticError, match="in both the given train and test"):
        dataset("csv", table, "data.group_column=patient")


@pytest.mark.parametrize(
    ("column", "values"), [("subset", ("Train", "test")), ("is_valid", ("False", "True"))]
)
def test_a_split_column_is_known_by_its_values(table, column, values):
    rows = [(*row, values[index > 3]) for index, row in enumerate(ROWS)]
    data = dataset("csv", write(table, f"id,label,{column}\n" + lines("{},{},{}\n", rows)))
    assert data.splits["test"].ids.tolist() == ["images/x.1.png", "images/y.png"]


def test_declared_classes_may_look_like_missing_or_joined_labels(table):
    write(table, "id,label\n" + lines("{},{}\n", zip(IDS, ["NA", "a|b"] * 3, strict=True)))
    assert dataset("csv", table, "data.classes=[NA,a|b]").classes == ["NA", "a|b"]


def test_a_spreadsheet_is_told_to_save_as_csv(table):
    table.rename("set/labels.xlsx")
    for root in ("set", "set/labels.xlsx"):
        with pytest.raises(DendriticError, match=r"labels\.xlsx: .* Save it as CSV"):
            dataset("csv", root)


@pytest.mark.parametrize(
    "column, trained, tested",
    [
        ("part", "train_set", "test_set"),
        ("part", "trainval", "test"),
        ("part", "train", "dev"),
        ("isTest", 0, 1),
        ("is_test", "no", "yes"),
    ],
)
def test_more_ways_to_write_a_split(table, column, trained, tested):
    rows = [(*row, trained if index < 4 else tested) for index, row in enumerate(ROWS)]
    write(table, f"id,label,{column}\n" + lines("{},{},{}\n", rows))
    assert list(dataset("csv", "set").splits["test"].ids) == ["images/x.1.png", "images/y.png"]


def test_a_split_in_the_paths():
    rows = [(f"{'train' if n < 4 else 'test'}/{n}.png", n % 2) for n in range(8)]
    for number, (path, _) in enumerate(rows):
        write_image(f"set/{path}", number)
    write("set/labels.csv", "path,label\n" + lines("{},{}\n", rows))
    assert list(dataset("csv", "set").splits["test"].ids) == [path for path, _ in rows[4:]]


@pytest.mark.parametrize("label", ["#NV", "\\N", "n.a.", "cat and dog", "cat:dog", '"cat, fox"'])
def test_more_labels_that_are_missing_or_joined(table, label):
    write(table, "id,label\n" + lines("{},{}\n", ROWS[:5]) + f"y,{label}\n")
    with pytest.raises(DendriticError, match="line 7"):
        dataset("csv", "set")
