"""What can be wrong with an NVIDIA machine, found before any training starts."""

import logging
import os
import shutil
import subprocess
from functools import cache
from importlib.util import find_spec
from typing import Any

import torch

from dendritic.errors import DendriticError
from dendritic.nn.kernels import selfcheck

log = logging.getLogger(__name__)
_INSTALL = "Install a build of torch for this card and driver, as pytorch.org/get-started describes"


@cache
def cards() -> list[str]:
    """Each card's name and driver, as the driver itself lists them."""
    if (tool := shutil.which("nvidia-smi")) is None:
        return []
    query = [tool, "--query-gpu=name,driver_version", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True)
    return [] if answer.returncode else answer.stdout.strip().splitlines()


def unused_card() -> str | None:
    """Why torch does not see a card that this machine has."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if torch.cuda.is_available() or is_hidden or not cards():
        return None
    name, _, driver = cards()[0].rpartition(", ")
    cause = f"torch {torch.__version__} is built for the CPU alone"
    if torch.version.cuda:
        cause = f"torch is built for CUDA {torch.version.cuda}, which driver {driver} cannot run"
    return f"This machine has an {name}, but {cause}. {_INSTALL}"


@cache
def prepare(device: torch.device) -> None:
    try:
        torch.ones(1, device=device).add(1).item()
    except RuntimeError as error:
        if "no kernel image" not in str(error):
            raise
        name = torch.cuda.get_device_name(device)
        raise DendriticError(f"this torch has no code for the {name}. {_INSTALL}") from error
    if find_spec("triton") and (error_ := _triton_fault()):
        selfcheck.failures["triton"] = error_
        # torch sends some of its own operators to Triton, with no fallback.
        if native := getattr(torch.backends, "python_native", None):
            native.triton.disable()
        log.warning(
            "Triton cannot start (%s), so everything runs in plain torch and DDC is slower. On "
            "Linux it needs gcc and Python's headers (python3-dev).",
            error_,
        )


def _triton_fault() -> str | None:
    try:
        import triton

        driver: Any = triton.runtime.driver
        driver.active.get_current_target()  # which builds its C shim
    except Exception as error:  # a missing compiler, header or library each raise their own kind
        return f"{type(error).__name__}: {str(error).strip().splitlines()[0][:120]}"
    return None
