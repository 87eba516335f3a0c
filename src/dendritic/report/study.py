"""A *study* is a paper: its tables, its protocol, its figures and the comparisons it declares."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, NamedTuple

from dendritic.report.boards import Board, Row
from dendritic.report.cells import Table


class Family(NamedTuple):
    """Comparisons that share one chance of a false verdict, whether or not all were run."""

    name: str
    size: int


class Claim(NamedTuple):
    row: Row
    baseline: Row
    family: Family | None = None
    published: str = ""  # what the paper says of it, as a sentence


class Gap(NamedTuple):
    """Missing cells, as the settings that would fill them."""

    what: str
    board: Board
    like: Row  # whose settings to start from
    seeds: Sequence[int]
    groups: dict[str, str] = {}  # noqa: RUF012  # options that replace its `model` or `conv`
    changes: dict[str, Any] = {}  # noqa: RUF012


class Study:
    """Every method is optional."""

    definitions: ClassVar[dict[str, str]] = {}  # for the page, if one of its tables is there

    def model_title(self, settings: dict[str, Any]) -> str | None:
        """The paper's name for this network, given a row's settings."""
        return None

    def notes(self, board: Board, rows: Sequence[Row]) -> Iterable[str]:
        """Sentences for the caption of any table with these rows."""
        return ()

    def claims(self, board: Board) -> Iterable[Claim]:
        return ()

    def tables(self, boards: Sequence[Board], studies: Sequence["Study"]) -> Iterable[Table]:
        """`studies` is for `captions.caption`."""
        return ()

    def gaps(self, boards: Sequence[Board]) -> Iterable[Gap]:
        """The rows of its tables that nobody has run."""
        return ()
