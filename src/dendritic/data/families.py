"""Which images must stay on one side of a split: copies of a photo, and a patient's images."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from dendritic.cache import cached_array
from dendritic.config import DataConfig
from dendritic.data.dataset import Split
from dendritic.data.listing import stem

# Roboflow names each copy PHOTO_jpg.rf.HASH.
_EXPORTED = re.compile(r"(_(jpe?g|png|bmp|tiff?|webp))?\.rf\.[0-9a-z]+$")
_EYE = re.compile(
    r"(?:^|[_ .-]|(?<=\d))(left|right|od|os|le|re|l|r)(?:[_ -]?eye)?(?:[_ -]\d$|(?=$|[_ .-]))"
)
ALTERED = re.compile(
    r"(?:^|[_ -]+)(aug(?:mented)?|[hv]?flip(?:ped|lr|ud)?|mirror(?:ed)?|rot(?:ated?)?|\d+deg"
    r"|crop(?:ped)?|copy|bright(?:ness)?|contrast|blur(?:red)?|zoom(?:ed)?|shift(?:ed)?)"
    r"(?:[_ -]?\(?\d*\)?$|[_ -]?\d+[_ -]\d$|\d*(?=[_ -]))"
)
_EYE_FOLDER = re.compile(r"(?:^|/)(left|right|od|os)/")
_ANY_MARK = re.compile("|".join(pattern.pattern for pattern in (_EXPORTED, _EYE, ALTERED)))
# Thumbnails this close, in grey levels and as a share of their contrast, show one photo.
_CLOSE, _CLOSE_SHARE = 2.0, 0.2
_NEIGHBOURS = 4
# With no thumbnail to confirm it, a signature must match far more closely.
_SAME_SIGNATURE, _SAME_SIGNATURE_SHARE = 0.4, 0.02
_SIGNATURE, _SIGNATURE_STEPS = "~", 256
# A guessed family may always be this large. Past that it must be under half of its class.
_SMALL_FAMILY = 8


def find_families(split: Split, classes: list[str], config: DataConfig) -> np.ndarray:
    """The same number for related images, by the rule that `data.copies` names."""
    strata = np.zeros(len(split), int) if split.has_boxes else split.labels
    sure = list(_sharing(split.pixels))
    guessed = []
    if config.group_column:
        sure += _sharing(split.groups)
    if config.copies != "identical" and not split.in_memory:
        guessed += [*_sharing(split.groups), *_named_alike(split, strata, classes)]
    if config.copies == "similar" and not split.in_memory:
        pairs = cached_array("alike", split.images_digest, lambda: _look_alikes(split.thumbnails))
        same_class = pairs[strata[pairs[:, 0]] == strata[pairs[:, 1]]]
        guessed += _sharing(_connected(len(split), same_class.tolist()) + 1)
    sizes = Counter(strata.tolist())
    # Half of a class that looks or is named alike is a style, not a photo and its copies.
    credible = [
        members
        for members in guessed
        if len(members) <= max(_SMALL_FAMILY, sizes[strata[members[0]]] / 2)
    ]
    return _connected(len(split), sure + credible)


def _sharing(keys: Iterable[object]) -> Iterator[list[int]]:
    """The indices under each key that is not empty and occurs more than once."""
    keys = list(keys)
    repeated = {key for key, count in Counter(keys).items() if key and count > 1}
    members = defaultdict(list)
    for index, key in enumerate(keys) if repeated else ():
        if key in repeated:
            members[key].append(index)
    return iter(members.values())


def _named_alike(split: Split, strata: np.ndarray, classes: list[str]) -> Iterator[list[int]]:
    """`7_left` with `7_right` in any class, and `7_flip` with `7` in its own."""
    names = [stem(path).lower() for path in split.ids]
    marked = [index for index, name in enumerate(names) if _ANY_MARK.search(name)]
    class_names = {name.lower() for name in classes}
    folders = [_EYE_FOLDER.search(path.lower()) for path in split.ids]
    yield from _sharing(
        eye and eye[1] not in class_names and name for eye, name in zip(folders, names, strict=True)
    )
    if not marked:
        return

    def unmarked(match: re.Match[str]) -> str:
        return match[0] if match[1] in class_names else ""

    photos, patients = list(names), [""] * len(names)
    for index in marked:
        photos[index] = ALTERED.sub(unmarked, _EXPORTED.sub("", names[index])).strip("_ -")
        patient = _EYE.sub(unmarked, photos[index])
        patients[index] = patient.strip("_ -") if patient != photos[index] else ""
    altered = {photos[index] for index in marked if photos[index] != names[index]} - {""}
    yield from _sharing(patients)
    yield from _sharing(
        photo in altered and (photo, stratum)
        for photo, stratum in zip(photos, strata.tolist(), strict=True)
    )


def _look_alikes(thumbnails: np.ndarray) -> np.ndarray:
    """Pairs of images that differ only by compression, size, a mirror or quarter turns."""
    from scipy.spatial import KDTree

    count, points = len(thumbnails), _signatures(thumbnails)
    reach = _CLOSE * np.sqrt(points.shape[1])
    nearest = KDTree(points).query(points, _NEIGHBOURS + 1, 2, distance_upper_bound=reach)[1]

    pairs = []
    for others in nearest.T:
        own = np.flatnonzero((others < count) & (others != np.arange(count)))
        first, second = (thumbnails[chosen].astype(np.float32) for chosen in (own, others[own]))
        errors = [np.square(first - turned).mean((1, 2)) for turned in _symmetries(second)]
        limits = np.minimum(_CLOSE, _CLOSE_SHARE * first.std((1, 2)))
        pairs.append(np.column_stack([own, others[own]])[np.min(errors, 0) < limits**2])
    return np.concatenate(pairs)


def _signatures(thumbnails: np.ndarray) -> np.ndarray:
    """Averaged over the eight symmetries, every copy lands on one point of ten dimensions."""
    count, side = thumbnails.shape[:2]
    blocks = thumbnails.reshape(count, side // 2, 2, side // 2, 2).mean((2, 4), dtype=np.float32)
    quarter = sum(_symmetries(blocks))[:, : side // 4, : side // 4] / 8  # type: ignore[index]
    return quarter[:, *np.triu_indices(side // 4)]


def marks_of(split: Split) -> list[str]:
    """What a run keeps to know its images again. No picture can be made from them."""
    if split.in_memory:
        return list(split.pixels)
    points = np.rint(_signatures(split.thumbnails) * _SIGNATURE_STEPS).astype(">u2")
    return [*split.pixels, *(_SIGNATURE + point.tobytes().hex() for point in points)]


def is_marked(split: Split, marks: set[str]) -> np.ndarray:
    """For each image, whether it has these pixels, or did before it was saved again or turned."""
    from scipy.spatial import KDTree

    same = np.array([pixels in marks for pixels in split.pixels], bool)
    signed = [bytes.fromhex(mark[1:]) for mark in marks if mark.startswith(_SIGNATURE)]
    if split.in_memory or not signed:
        return same
    known = np.frombuffer(b"".join(signed), ">u2").reshape(len(signed), -1) / _SIGNATURE_STEPS
    gaps = KDTree(known).query(_signatures(split.thumbnails), 1, 0, np.inf, _SAME_SIGNATURE)[0]
    contrast = split.thumbnails.std((1, 2), dtype=np.float32)
    return same | (gaps < _SAME_SIGNATURE_SHARE * contrast)


def _symmetries(images: np.ndarray) -> Iterator[np.ndarray]:
    for turns in range(4):
        turned = np.rot90(images, turns, (1, 2))
        yield from (turned, turned[:, ::-1])


def _connected(count: int, groups: Iterable[list[int]]) -> np.ndarray:
    """The same number for indices that any chain of groups links."""
    parents: dict[int, int] = {}

    def root(index: int) -> int:
        while index in parents:
            parents[index] = parents.get(parents[index], parents[index])
            index = parents[index]
        return index

    for first, *others in groups:
        for other in others:
            if root(other) != root(first):
                parents[root(other)] = root(first)
    numbers = np.arange(count)
    for index in list(parents):
        numbers[index] = root(index)
    return numbers
