import numpy as np
import pytest
from helpers import dataset
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as reference

from dendritic.metrics import classification_scores, mean_average_precision


@settings(max_examples=25)
@given(st.integers(2, 5), st.integers(0, 1000))
def test_classification_agrees_with_scikit_learn(classes, seed):
    rng = np.random.default_rng(seed)
    labels = np.concatenate([np.arange(classes), rng.integers(0, classes, 30)])
    logits = rng.normal(size=(len(labels), classes)) + np.eye(classes)[labels]
    ours, predicted = classification_scores(logits, labels), logits.argmax(1)
    average = "binary" if classes == 2 else "macro"
    expected = reference.precision_recall_fscore_support(
        labels, predicted, average=average, zero_division=0
    )
    assert [ours[key] for key in ("precision", "recall", "f1")] == pytest.approx(expected[:3])
    assert ours["accuracy"] == reference.accuracy_score(labels, predicted)
    assert ours["confusion"] == reference.confusion_matrix(labels, predicted).tolist()
    p = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    area = reference.roc_auc_score(labels, p[:, 1] if classes == 2 else p, multi_class="ovr")
    assert ours["auroc"] == pytest.approx(area)


def test_ties_are_counted_and_non_finite_outputs_are_wrong():
    logits = np.array([[np.nan, 0], [0, np.inf], [0, 0], [0, 1]])
    scores = classification_scores(logits, np.array([0, 1, 0, 1]))
    assert [scores[key] for key in ("accuracy", "recall", "ties", "nonfinite")] == [0.5, 0.5, 1, 2]


A, B, C = [0, 0, 10, 10], [20, 20, 30, 30], [50, 50, 60, 60]


def one_image(found, truth, **extra):
    scores = np.linspace(0.9, 0.1, len(found))
    prediction = {"boxes": found, "labels": [0] * len(found), "scores": scores}
    return mean_average_precision(
        [prediction], [{"boxes": truth, "labels": [0] * len(truth), **extra}]
    )


@pytest.mark.parametrize(
    ("found", "truth", "difficult", "expected"),
    [
        ([A, C, B], [A, B], None, (1 + 2 / 3) / 2),
        ([C, A, B], [A, B], None, 2 / 3),  # the later, better precision covers the earlier
        ([A, A, B], [A, B], None, (1 + 2 / 3) / 2),  # a second match is a false alarm
        ([A], [A, B], None, 0.5),
        ([], [A], None, 0.0),
        ([B, A], [A, B], [False, True], 1.0),
        ([B, B, C, A], [A, B], [False, True], 0.5),
        ([A, A], [A, [0, 0, 10, 12]], None, 0.5),  # VOC never falls back on the second-best box
    ],
)
def test_worked_average_precision(found, truth, difficult, expected):
    assert one_image(found, truth, difficult=difficult)["map50"] == pytest.approx(expected)


def test_thresholds_are_inclusive_and_averaged():
    result = one_image([[0, 0, 10, 7]], [A])  # IoU 0.7 passes 0.50 to 0.70
    assert (result["map50"], result["map50_95"]) == (1.0, 0.5)
    assert "VOC" in result["rule"] and len(result["iou_thresholds"]) == 10


def test_bad_input_is_refused():
    with pytest.raises(ValueError, match="finite"):
        one_image([[0, 0, np.nan, 1]], [A])
    with pytest.raises(ValueError, match="undefined"):
        one_image([A], [])
    with pytest.raises(ValueError, match="1 predictions for 0"):
        mean_average_precision([{}], [])


def agrees_with_an_independent_evaluator(targets, classes):
    from mean_average_precision import MetricBuilder

    rng, predictions = np.random.default_rng(0), []
    theirs = MetricBuilder.build_evaluation_metric("map_2d", num_classes=classes)
    inclusive = np.array([0, 0, 1, 1])  # it adds 1 to widths and heights
    # It shuffles the difficult flags within an image's class, so those are made to agree.
    targets = [
        t | {"difficult": np.isin(t["labels"], t["labels"][:1][t["difficult"][:1]])}
        for t in targets
    ]
    for target in targets:
        boxes, labels = np.tile(target["boxes"], (3, 1)).astype(float), np.tile(target["labels"], 3)
        boxes += rng.normal(0, 0.08, boxes.shape) * np.tile(boxes[:, 2:] - boxes[:, :2], 2)
        labels = np.where(
            rng.random(len(labels)) < 0.2, rng.integers(0, classes, len(labels)), labels
        )
        scores = rng.random(len(labels))
        predictions.append({"boxes": boxes, "labels": labels, "scores": scores})
        truth = [
            target["boxes"] - inclusive,
            target["labels"],
            target["difficult"],
            0 * target["labels"],
        ]
        theirs.add(np.column_stack([boxes - inclusive, labels, scores]), np.column_stack(truth))
    ours, expected = mean_average_precision(predictions, targets), theirs.value([0.5, 0.75])
    labels, hard = (np.concatenate([t[key] for t in targets]) for key in ("labels", "difficult"))
    for label, value in ours["ap50"].items():
        # It keeps difficult boxes in recall's denominator, which the VOC rule does not.
        easy_share = 1 - hard[labels == label].mean()
        assert value * easy_share == pytest.approx(expected[0.5][label]["ap"], abs=1e-5)
    assert hard.any() and 0.2 < ours["map50"] < 0.95


def test_agrees_with_an_independent_evaluator_on_random_boxes():
    rng = np.random.default_rng(1)
    targets = [
        {
            "boxes": np.hstack(
                [corner := rng.uniform(0, 60, (5, 2)), corner + rng.uniform(20, 40, (5, 2))]
            ),
            "labels": rng.integers(0, 3, 5),
            "difficult": rng.random(5) < 0.2,
        }
        for _ in range(20)
    ]
    agrees_with_an_independent_evaluator(targets, 3)


def test_agrees_with_an_independent_evaluator_on_real_voc_boxes(real_data):
    targets = list(dataset("voc2007", real_data("voc2007")).splits["test"].labels)
    agrees_with_an_independent_evaluator(targets, 20)


def test_a_metric_with_no_cases_is_undefined():
    scores = classification_scores(np.eye(2)[[0, 0]], np.array([0, 0]))
    assert [scores[key] for key in ("precision", "recall", "f1", "auroc")] == [None] * 4
    labels, predicted = np.array([0, 0, 1, 1]), np.array([0, 2, 1, 1])
    expected = reference.recall_score(labels, predicted, average="macro", zero_division=np.nan)
    assert classification_scores(np.eye(3)[predicted], labels)["recall"] == expected == 0.75
