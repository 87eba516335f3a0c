"""One module for each set of test conditions that `noise=` can name."""

from dendritic.suites.base import GradedSuite, Suite, SuiteFacts

__all__ = ["GradedSuite", "Suite", "SuiteFacts"]
