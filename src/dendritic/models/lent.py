"""A caller's own module, lent to the jobs that score it. They only ever get copies."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from typing import Any

from dendritic.errors import DendriticError

TARGET = f"{__name__}:borrow"
_lent: ContextVar[Any] = ContextVar("lent", default=None)


@contextmanager
def lending(model: Any) -> Iterator[None]:
    token = _lent.set(model)
    try:
        yield
    finally:
        _lent.reset(token)


def borrow(num_classes: int, structure: str) -> Any:
    """It is built already. `structure` only tells its runs from another network's."""
    if _lent.get() is None:
        raise DendriticError("this run scored a module in Python. Call evaluate with it again")
    return deepcopy(_lent.get()).float()
