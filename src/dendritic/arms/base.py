"""An *arm* is what a `conv=` option does to a network, with every fact about that."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import BaseModel

from dendritic import own_code
from dendritic.section import UNHASHED, Section, Text, hashed

if TYPE_CHECKING:
    import torch
    from torch import Tensor, nn

Layers = Literal["all", "spatial", "stem"]
Diagnostics = dict[str, dict[str, float | None]]  # by layer, then by measure


class LayerFacts(BaseModel):
    """What the report knows of an arm. It is saved with the run, so reports import no layer."""

    title: str
    definition: str
    colour: str | None
    is_baseline: bool
    symbols: dict[str, str]
    usual: dict[str, Any]
    diagnostics: str


class Arm(Section):
    """Its fields are its `conv.` keys, and each one enters the run's hash."""

    title: ClassVar[str] = ""
    definition: ClassVar[str] = ""  # one sentence for the report's page
    colour: ClassVar[str | None] = None  # by default, one that follows from the title
    is_baseline: ClassVar[bool] = False
    symbols: ClassVar[dict[str, str]] = {}  # for the settings that every caption gives
    diagnostics: ClassVar[str] = ""  # what `diagnose` measures
    is_linear_in_weights: ClassVar[bool] = False  # so that scoring may fold batch norm into it

    name: Annotated[Text, UNHASHED]
    kind: str

    @property
    def code(self) -> str | None:
        """The target of the user's own code that this arm runs."""
        return self.kind if own_code.is_own(self.kind) else None

    def select(self, model: nn.Module) -> list[str]:
        """The names of the layers to change."""
        return []

    def apply(self, model: nn.Module, layers: list[str]) -> None:
        """Change them in place."""

    def identity(self) -> dict[str, Any]:
        own = {"kind": "own"} | own_code.identity(self.kind) if self.code else {}
        return hashed(self) | own

    def facts(self) -> LayerFacts:
        fields = type(self).model_fields
        usual = {
            key: fields[key].get_default(call_default_factory=True)
            for key in hashed(self)
            if key not in self.symbols and not fields[key].is_required()
        }
        return LayerFacts(
            title=self.title or f"{self.name} (own)",
            definition=self.definition,
            colour=self.colour,
            is_baseline=self.is_baseline,
            symbols=self.symbols,
            usual=usual,
            diagnostics=self.diagnostics,
        )

    @property
    def label(self) -> str:
        settings = (f"{symbol}={getattr(self, key)}" for key, symbol in self.symbols.items())
        return " ".join([self.name, *settings])

    def kernel(self, device: torch.device, dtype: torch.dtype) -> str:
        """Which code computes the layers."""
        return "torch"

    def diagnose(self, model: nn.Module, x: Tensor) -> Diagnostics:
        """Figures about the trained layers on a batch of clean training images."""
        return {}

    def explain_blow_up(self, model: nn.Module, x: Tensor) -> tuple[list[str], list[str]]:
        """Sentences on its part in outputs that are not finite, and settings to try."""
        return [], []


class LayerArm(Arm):
    """An arm that changes the convolutions that `conv.layers` and `conv.skip` choose."""

    layers: Layers = "all"
    skip: list[Text] = []

    def select(self, model: nn.Module) -> list[str]:
        from dendritic.nn.swap import select_convolutions

        return list(select_convolutions(model, self.layers, self.skip))

    def apply(self, model: nn.Module, layers: list[str]) -> None:
        raise ValueError(f"{type(self).__name__} needs a method apply(self, model, layers)")
