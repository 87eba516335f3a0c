"""Replaying a network's forward and backward pass as CUDA graphs.

On small images a GPU finishes each layer before Python has launched the next.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from dendritic.config import Precision
from dendritic.training.hardware import autocast

log = logging.getLogger(__name__)
# cuDNN's backward pass is not deterministic, and in bfloat16 two runs differ by a percent or so.
_TOLERANCE = 0.05


class Forward(nn.Module):
    """The network under autocast. Capture replaces this `forward`, and not the network's own."""

    def __init__(self, network: Callable[[Tensor], Any], precision: Precision) -> None:
        super().__init__()
        self.network, self.precision = network, precision

    def forward(self, x: Tensor) -> Any:
        with autocast(x.device, self.precision):
            return self.network(x)


class Replay:
    """Batches of the first one's shape are replayed, once that has matched an eager step."""

    def __init__(self, model: nn.Module, precision: Precision) -> None:
        self._model, self._eager = model, Forward(model, precision)
        self._shape: torch.Size | None = None
        self.graphed: Callable[[Tensor], Any] | None = None

    def __call__(self, x: Tensor) -> Any:
        if self._shape is None:
            self._shape = x.shape
            try:
                self.graphed = self._capture(x)
            except Exception as error:  # anything that a network does may be illegal in a capture
                reason = str(error).strip().partition("\n")[0]
                log.warning("Training without a CUDA graph, which is slower: %s", reason)
        return self.graphed(x) if self.graphed and x.shape == self._shape else self._eager(x)

    def _capture(self, x: Tensor) -> Callable[[Tensor], Any]:
        with self._leaving_no_trace(x.device):
            forward = Forward(self._model, self._eager.precision)
            graphed: Any = torch.cuda.make_graphed_callables(
                forward, (x.clone(),), allow_unused_input=True
            )
        other = x.flip(0, 3)  # so that an input frozen into the graph would show
        replayed, eager = self._trial(graphed, other), self._trial(self._eager, other)
        for what, expected in eager.items():
            if not (replayed[what] - expected).norm() <= _TOLERANCE * expected.norm():
                raise ArithmeticError(f"its {what} differ from an eager step's")
        return graphed

    def _trial(self, forward: Callable[[Tensor], Any], x: Tensor) -> dict[str, Tensor]:
        learning = [p for p in self._model.parameters() if p.requires_grad]
        before = _joined(self._model.buffers(), x)
        with self._leaving_no_trace(x.device):
            outputs = tree_leaves(forward(x))
            total: Any = sum(output.float().square().mean() for output in outputs)
            grads = torch.autograd.grad(total, learning, materialize_grads=True)
            return {
                "outputs": _joined(outputs, x),
                "gradients": _joined(grads, x),
                "statistics": _joined(self._model.buffers(), x) - before,
            }

    @contextmanager
    def _leaving_no_trace(self, device: torch.device) -> Iterator[None]:
        """Batch norm's statistics and the random state are put back."""
        saved = [(buffer, buffer.clone()) for buffer in self._model.buffers()]
        try:
            with torch.random.fork_rng([device] if device.type == "cuda" else []):
                yield
        finally:
            for buffer, value in saved:
                buffer.copy_(value)


def _joined(tensors: Any, like: Tensor) -> Tensor:
    return torch.cat([like.new_zeros(1), *(t.detach().float().flatten() for t in tensors)])
