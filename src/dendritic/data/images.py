"""Decoding and resizing images."""

import io
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from PIL import Image, ImageOps
from tqdm import tqdm

MAX_PIXELS = 150_000_000
SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif"}
SUFFIXES |= {".ppm", ".pgm"}
# Pictures that cannot be read. They are listed, so that they are reported and not passed over.
OTHER_SUFFIXES = {".heic", ".heif", ".avif", ".jp2", ".dcm", ".dng", ".cr2", ".nef", ".exr"}
# Pillow hands some other formats to outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM")
# The most that a 12-bit value can become, when 16 bits are scaled to 8.
TWELVE_BIT_PEAK = 16
Item = TypeVar("Item")
Result = TypeVar("Result")


def decode(content: bytes) -> np.ndarray:
    """Upright 8-bit RGB. Transparent parts are shown on white."""
    try:
        stored = Image.open(io.BytesIO(content), formats=_FORMATS)
    except Image.UnidentifiedImageError:
        raise ValueError("is not an image in a format that can be read") from None
    if stored.width * stored.height > MAX_PIXELS:
        raise ValueError(f"has more than {MAX_PIXELS:,} pixels")
    # Pillow narrows 16-bit colour as it loads, so only the raw mode tells.
    is_wide = stored.mode.startswith("I") or any(";16" in str(tile.args) for tile in stored.tile)
    image = ImageOps.exif_transpose(stored)
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image)
        if image.mode == "F" or values.min() < 0 or values.max() > 65535:
            raise ValueError("has values with no fixed range; save it with 8 or 16 bits")
        image = Image.fromarray(((values.astype(np.uint32) + 128) // 257).astype(np.uint8))
    if image.has_transparency_data:
        image = _on_white(image.convert("RGBA"))
    pixels = np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    # A hot pixel or a burnt-in label may be white among 12-bit values.
    if is_wide and 0 < pixels.max(where=pixels < 255, initial=0) <= TWELVE_BIT_PEAK:
        raise ValueError(
            "has 16 bits but would load nearly black. Scale 12-bit values to the full range first"
        )
    return pixels


def _on_white(image: Image.Image) -> Image.Image:
    shown = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    if np.asarray(shown).min() > 250 and np.ptp(np.asarray(image.getchannel("A"))):
        raise ValueError(
            "would be blank: it is drawn in white, and transparency is shown as white too. "
            "Save it on a dark background"
        )
    return shown


def resize(image: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Bilinear, with antialiasing."""
    if image.shape[:2] == tuple(shape):
        return image
    size = (int(shape[1]), int(shape[0]))
    return np.asarray(Image.fromarray(image).resize(size, Image.Resampling.BILINEAR))


def in_threads(
    work: Callable[[Item], Result], items: Sequence[Item], what: str, threads: int | None = None
) -> Iterator[Result]:
    """Results in order, with only a few held at a time."""
    from joblib import cpu_count

    threads = threads or min(cpu_count(), 16)
    bar = tqdm(desc=what, total=len(items), delay=2, leave=False, disable=None)
    with ThreadPoolExecutor(threads) as pool, bar:
        for start in range(0, len(items), 4 * threads):
            for result in pool.map(work, items[start : start + 4 * threads]):
                bar.update()
                yield result
