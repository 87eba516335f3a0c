"""`conv=ddc`: the DDC paper's convolution."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from dendritic.arms.base import Diagnostics, LayerArm

if TYPE_CHECKING:
    import torch
    from torch import Tensor, nn


class Ddc(LayerArm):
    title = "DDC"
    definition = (
        "The dendritic convolution, which scales each window by 1 + α·(the window's sum). "
        "α is a fixed number, and 0 gives Conv."
    )
    colour = "#E69F00"
    symbols = {"alpha": "α"}
    diagnostics = "The gate minus 1"
    is_linear_in_weights = True

    alpha: float = -0.001
    window_sum: Literal["channel", "all"] = "channel"

    def apply(self, model: nn.Module, layers: list[str]) -> None:
        from dendritic.nn import DendriticConv2d
        from dendritic.nn.swap import swap

        swap(model, layers, DendriticConv2d, alpha=self.alpha, window_sum=self.window_sum)

    def kernel(self, device: torch.device, dtype: torch.dtype) -> str:
        from dendritic.nn.kernels import kernel_path

        return kernel_path(device, dtype, self.window_sum)

    def diagnose(self, model: nn.Module, x: Tensor) -> Diagnostics:
        def rounded(value: float) -> float | None:
            return float(f"{value:.3g}") if value < float("inf") else None

        sizes = _gate_sizes(model, x).items()
        return {name: {"rms": rounded(rms), "max": rounded(most)} for name, (rms, most) in sizes}

    def explain_blow_up(self, model: nn.Module, x: Tensor) -> tuple[list[str], list[str]]:
        runaway = [name for name, (_, most) in _gate_sizes(model, x).items() if most > 1]
        facts = [f"The first gate to move by more than 1 is in {name}." for name in runaway[:1]]
        advice = [f"conv.alpha={self.alpha / 10:g}"]
        if self.alpha > 0:
            advice.append("a negative conv.alpha")
        return facts, [*advice, "conv.layers=stem"]


def _gate_sizes(model: nn.Module, x: Tensor) -> dict[str, tuple[float, float]]:
    """For each dendritic layer, the root mean square and the largest size of (gate − 1)."""
    from dendritic.nn import DendriticConv2d
    from dendritic.nn.probing import gate_offsets, watch

    found = {}

    def record(name: str, layer: nn.Module, inputs: tuple[Tensor, ...], output: Any) -> None:
        if isinstance(layer, DendriticConv2d):
            offsets = gate_offsets(layer, inputs[0])
            found[name] = offsets.square().mean().sqrt().item(), offsets.abs().max().item()

    watch(model, x, record)
    return found
