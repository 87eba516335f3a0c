# mypy: disable-error-code="no-untyped-def"
"""Runs a plan's work on torch's threads."""

import os
import threading
from typing import NamedTuple

import numba
import numpy as np
import torch
from numba.np.unsafe.ndarray import to_fixed_tuple

from dendritic.nn.kernels.cpu import dense, depthwise, simd
from dendritic.nn.kernels.cpu.compiled import compiled
from dendritic.nn.kernels.cpu.plan import Layout, Plan

_LAYOUT_FIELDS = len(Layout._fields)
# numba's portable thread pool aborts the process when two threads enter it.
_pool = threading.Lock()
# An OpenMP pool does not survive a fork, so a child holds the lock for good and runs serially.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _pool.acquire(blocking=False))


class Addresses(NamedTuple):
    """Of channels-last tensors. 0 marks one that is absent or not wanted."""

    x: int
    weight: int
    bias: int
    y: int  # the output, or its gradient
    grad_x: int
    grad_weight: int


class _CallerState(threading.local):
    threads = 0
    # Kept between calls: touching fresh pages would cost more than a small layer does.
    scratch = np.empty(0, np.uint8)
    scratch_address = 0


_caller = _CallerState()


@compiled()
def _work(kind, numbers, addresses, scratch, alpha, backward, thread, threads):
    s, t = Layout(*to_fixed_tuple(numbers, _LAYOUT_FIELDS)), Addresses(*addresses)
    scratch += thread * s.scratch
    items = s.parts * s.groups * s.blocks
    for item in range(items * thread // threads, items * (thread + 1) // threads):
        part, rest = divmod(item, s.groups * s.blocks)
        group, block = divmod(rest, s.blocks)
        if s.depthwise:
            depthwise.run(kind, s, t, scratch, alpha, block, part, backward)
        elif backward:
            dense.backward(kind, s, t, scratch, alpha, group, block, part)
        else:
            dense.forward(kind, s, t, scratch, alpha, group, block, part)


@compiled(parallel=True)
def _work_together(kind, numbers, addresses, scratch, alpha, backward, threads):
    for thread in numba.prange(threads):
        _work(kind, numbers, addresses, scratch, alpha, backward, np.int64(thread), threads)


def thread_count() -> int:
    return min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]


def launch(
    plan: Plan, dtype: torch.dtype, addresses: Addresses, alpha: float, backward: bool
) -> None:
    threads = plan.layout.threads
    if len(_caller.scratch) < threads * plan.layout.scratch + 64:
        _caller.scratch = np.zeros(threads * plan.layout.scratch + 64, np.uint8)
        _caller.scratch_address = -(-_caller.scratch.ctypes.data // 64) * 64
    kind = simd.F32 if dtype == torch.float32 else simd.BF16
    arguments = (kind, plan.numbers, (*addresses,), _caller.scratch_address, float(alpha), backward)
    on_threads(threads, _work, _work_together, arguments)


def on_threads(threads: int, alone, together, arguments: tuple) -> None:
    """`together(*arguments, threads)` in numba's pool, or else `alone(*arguments, 0, 1)`."""
    if threads == 1 or not _pool.acquire(blocking=False):
        alone(*arguments, 0, 1)
        return
    try:
        if _caller.threads != thread_count():
            # Starting numba's pool resets the OpenMP thread count that torch shares.
            _caller.threads, torch_threads = thread_count(), torch.get_num_threads()
            numba.set_num_threads(_caller.threads)
            torch.set_num_threads(torch_threads)
        together(*arguments, threads)
    finally:
        _pool.release()
