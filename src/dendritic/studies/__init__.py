"""One module for each paper."""

from collections.abc import Sequence

from dendritic import own_code
from dendritic.report.study import Claim, Family, Gap, Study

__all__ = ["Claim", "Family", "Gap", "Study", "all_studies"]


def all_studies(own: Sequence[str] = ()) -> list[Study]:
    """Ours, and those that `own` names as FILE.py:NAME."""
    kinds = [*own_code.built_in(Study, __name__).values()]
    kinds += [own_code.find_kind(Study, target, "--study") for target in own]
    return [kind() for kind in kinds]
