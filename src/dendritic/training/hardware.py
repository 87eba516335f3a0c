"""The device and the precision that a job runs in."""

import ctypes
import gc
import logging
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import count
from typing import Any

import torch
from filelock import FileLock, Timeout

from dendritic.cache import cache_dir
from dendritic.config import Config, Precision
from dendritic.errors import ONCE, DendriticError, counted
from dendritic.training import nvidia

log = logging.getLogger(__name__)
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_GLIBC = ctypes.CDLL("libc.so.6") if platform.libc_ver()[0] == "glibc" else None


def resolve_device(name: str) -> torch.device:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    unused = nvidia.unused_card() if name.startswith(("auto", "cuda")) else None
    if name == "auto":
        if unused:
            log.warning("%s. Until then the CPU is used.", unused, extra=ONCE)
        return torch.device(next((kind for kind in present if present[kind]), "cpu"))
    device = torch.device(name)
    if not present.get(device.type, True) or (device.index or -1) >= torch.cuda.device_count():
        raise DendriticError(unused or f"device={name} is not on this machine. Try device=auto")
    return device


def resolve_precision(config: Config) -> Precision:
    """bfloat16 where a GPU has it. float16 is never chosen: DDC's squared terms can overflow it."""
    if config.train.precision != "auto":
        return config.train.precision
    # Not an error without a GPU: a cluster's login node asks on behalf of its compute nodes.
    on_cuda = config.device.startswith(("auto", "cuda")) and torch.cuda.is_available()
    modern = on_cuda and torch.cuda.get_device_capability() >= (8, 0)
    return "bf16" if modern else "fp32"


def autocast(device: torch.device, precision: Precision) -> AbstractContextManager[Any]:
    # Each weight is cast once in a pass anyway, and a CUDA graph cannot hold a cached cast.
    return torch.autocast(device.type, DTYPES[precision], precision != "fp32", cache_enabled=False)


def keep_freed_memory() -> None:
    """glibc returns large tensors to the system, and faulting them back in slows a CPU step."""
    if _GLIBC is not None:
        trim_threshold, mmap_max = -1, -4
        _GLIBC.mallopt(trim_threshold, 2**31 - 1)
        _GLIBC.mallopt(mmap_max, 0)


@contextmanager
def claim_device(name: str) -> Iterator[torch.device]:
    """Of several GPUs, the one with the fewest of this user's jobs. Frees memory on the way out."""
    device, lock, searched = resolve_device(name), None, torch.backends.cudnn.benchmark
    if device.type == "cuda":
        if device.index is None:
            cards = range(torch.cuda.device_count())
            index, lock = first_free([str(torch.cuda.get_device_properties(i).uuid) for i in cards])
            device = torch.device("cuda", index)
        torch.cuda.set_device(device)
        nvidia.prepare(device)
        torch.backends.cudnn.benchmark = True  # training has one shape, so the search soon pays
    elif device.type == "cpu":
        keep_freed_memory()
    try:
        yield device
    finally:
        torch.backends.cudnn.benchmark = searched
        gc.collect()
        torch.cuda.empty_cache()
        if _GLIBC is not None:
            _GLIBC.malloc_trim(0)
        if lock is not None:
            lock.release()


def first_free(cards: list[str]) -> tuple[int, Any]:
    """Every card gets a first job before any gets a second. The lock marks the place as taken."""
    for place in count():
        lock = FileLock(cache_dir("devices") / f"{cards[place % len(cards)]}-{place // len(cards)}")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            continue
        break
    return place % len(cards), lock


def describe(device: torch.device) -> dict[str, Any]:
    model = torch.cuda.get_device_name(device) if device.type == "cuda" else platform.machine()
    return {
        "device": device.type,
        "name": model,
        "cpu": torch.backends.cpu.get_cpu_capability(),
        "threads": torch.get_num_threads(),
        "system": platform.system(),
    }


def name(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    return f"cpu ({counted(torch.get_num_threads(), 'thread')})" if device.type == "cpu" else "mps"
