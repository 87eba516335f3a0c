"""A Triton driver for a card that is not there: it binds and compiles, and runs nothing."""

from types import SimpleNamespace
from typing import Any

import triton
from triton.backends.compiler import GPUTarget

from dendritic.nn import kernels
from dendritic.nn.kernels import selfcheck
from dendritic.nn.kernels.cuda import gates, products

PROGRAMS = [*vars(products).values(), *vars(gates).values()]


class AbsentGpu:
    """Each card is a device of its own, so that Triton keeps their kernels apart."""

    def __init__(self, card: int = 86) -> None:
        self.card = card
        self.utils = SimpleNamespace(
            get_device_properties=lambda device: {"max_shared_mem": 99 * 1024},
            load_binary=lambda *_: (object(), 0, 0, 0, 1024),
            unload_module=lambda module: None,
        )
        triton.runtime.driver.set_active(self)
        kernels.kernel_path = lambda *_: "triton"
        selfcheck._check_triton = lambda *_: None  # a check needs results

    def get_current_device(self) -> int:
        return self.card

    def get_current_stream(self, device: int) -> int:
        return 0

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("cuda", self.card, 32)

    def launcher_cls(self, source: Any, metadata: Any) -> Any:
        return lambda *arguments: None

    def take_kernels(self) -> list[Any]:
        """Those compiled since the last call."""
        found = []
        for program in (each for each in PROGRAMS if isinstance(each, triton.JITFunction)):
            found += program.device_caches[self.card][0].values()
            program.device_caches.clear()
        kernels._route.cache_clear()
        return found
