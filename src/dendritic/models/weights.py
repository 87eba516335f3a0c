"""Reading and writing tensors. Nothing read here can run code."""

import io
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch import nn

from dendritic.errors import DendriticError
from dendritic.files import write_bytes


def save_tensors(path: Path, value: Any) -> None:
    # Through memory, because torch turns a full disk into an error that does not name the cause.
    buffer = io.BytesIO()
    torch.save(value, buffer)
    write_bytes(path, buffer.getbuffer())


def check_crc(path: Path) -> None:
    """torch saves a zip file with a CRC for each tensor, and never checks them as it loads."""
    if not zipfile.is_zipfile(path):
        return
    try:
        with zipfile.ZipFile(path) as archive:
            has_crcs = any(member.CRC for member in archive.infolist())
            faulty = has_crcs and archive.testzip()
    except (zipfile.BadZipFile, EOFError, OSError, RuntimeError, ValueError):
        faulty = "its index"
    if faulty:
        raise DendriticError(f"{path} is damaged: {faulty} fails its CRC")


def load_tensors(path: Path) -> Any:
    if not path.is_file():
        raise DendriticError(f"{path} is missing")
    check_crc(path)
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged file fails in the zip reader or anywhere in unpickling
        raise DendriticError(
            f"{path} is damaged, or holds more than tensors and was not loaded "
            f"({type(error).__name__})"
        ) from error


def save_weights(model: nn.Module, path: Path) -> None:
    save_tensors(path, {key: value.cpu().contiguous() for key, value in model.state_dict().items()})


def load_weights(model: nn.Module, path: Path) -> None:
    """All of them or an error."""
    try:
        model.load_state_dict(load_tensors(path))
    except (RuntimeError, TypeError) as error:
        raise DendriticError(f"{path} does not fit the model: {str(error)[:400]}") from error
