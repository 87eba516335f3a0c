"""Released formats, brought up to date as they are read. The files stay as they are."""

from typing import Any

import numpy as np

from dendritic import own_code
from dendritic.arms import Arm
from dendritic.suites.paper import PAPER_NOISES

Json = dict[str, Any]
_PUBLIC_IN_1 = ("cifar10", "voc2007", "digits", "digit_scenes")


def manifest_from_1(old: Json) -> Json:
    config = old["config"]
    # Version 1 kept every layer's keys in each run's config.
    kind = own_code.built_in(Arm)[old["recipe"]["conv"]["kind"]]
    conv = {key: value for key, value in config["conv"].items() if key in kind.model_fields}
    is_public = old["data"]["format"] in _PUBLIC_IN_1
    data = config["data"] | {"copies": "identical", "share_sample": is_public}
    stretch: Json = {
        "command": None,
        "started": None,
        "first_epoch": 1,
        "commits": {},
        "revision": 1,
    }
    return old | {
        "format_version": 2,
        "names": {group: config[group]["name"] for group in ("model", "conv", "data")},
        "config": config
        | {"conv": conv, "data": data, "noise": config["noise"] | {"kind": "paper"}},
        "layer": kind.model_construct(**conv).facts(),
        "stretches": [stretch | {key: old[key] for key in ("overrides", "versions", "hardware")}],
        "shares_sample": is_public,
    }


def score_from_1(old: Json) -> Json:
    noise, ranges = old["condition"]["noise"], old["condition"]["ranges"]
    suite = PAPER_NOISES.facts().model_copy(update={"revision": 1})
    metrics, details = dict(old["metrics"]), dict(old["details"])
    # Images whose output was not finite are not in the matrix.
    if details.get("confusion") and not old["nonfinite"]:
        matrix = np.array(details["confusion"])
        hits, actual = matrix.diagonal(), matrix.sum(1)
        details |= {"hits": hits.tolist(), "actual": actual.tolist()}
        metrics["balanced_accuracy"] = float((hits[actual > 0] / actual[actual > 0]).mean())
    return old | {
        "metrics": metrics,
        "details": details,
        "format_version": 2,
        "revision": 1,
        "suite": None if noise == "clean" else suite,
        "standard_strength": tuple(map(tuple, ranges)) == PAPER_NOISES.standard_ranges(noise),
        "main": "map50" if "map50" in old["metrics"] else "accuracy",
    }


# By the version that each step reads.
MANIFEST_STEPS = {1: manifest_from_1}
SCORE_STEPS = {1: score_from_1}
