"""One module for each set of test conditions that `noise=` can name."""

from dendritic.suites.base import Suite, SuiteFacts

__all__ = ["Suite", "SuiteFacts"]
