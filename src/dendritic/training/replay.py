"""Replaying a training step as two CUDA graphs: the network, and all that follows the loss.

On small images a GPU finishes each layer before Python has launched the next. The loss stays
outside, since a detector's has another shape in every step.
"""

import logging
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from dendritic.tasks.base import Batch

if TYPE_CHECKING:
    from dendritic.training.stepper import Stepper

log = logging.getLogger(__name__)
# cuDNN's backward pass is not deterministic, and in bfloat16 two runs differ by a percent or so.
_TOLERANCE = 0.05


def record(*works: Callable[[], None]) -> list[Callable[[], None]]:
    """For each, a function that launches its kernels again on the same memory, in this order."""
    pool, graphs = torch.cuda.graph_pool_handle(), [torch.cuda.CUDAGraph() for _ in works]
    for work, graph in zip(works, graphs, strict=True):
        # Other threads pin the next batches meanwhile, which the default mode forbids.
        with torch.cuda.graph(graph, pool, capture_error_mode="thread_local"):
            work()
    return [graph.replay for graph in graphs]


class Graphs:
    """A step for batches of one shape. Its tensors stay put, and each call fills them in."""

    def __init__(self, stepper: "Stepper", batch: Batch) -> None:
        self._stepper, self._x = stepper, torch.zeros_like(batch["img"])
        self._lr, self._loss = self._x.new_zeros(()), self._x.new_zeros(())
        self._output_grads: list[Tensor] = []
        self._forward, self._rest = record(self._run_forward, self._run_rest)

    def _run_forward(self) -> None:
        self._statistics = self._stepper.statistics.read()
        self._output = self._stepper.forward(self._x)
        self._output_grads = [torch.empty_like(output) for output in _tensors(self._output)]

    def _run_rest(self) -> None:
        stepper = self._stepper
        stepper.optimizer.zero_grad()
        pairs = zip(_tensors(self._output), self._output_grads, strict=True)
        outputs, grads = zip(*(pair for pair in pairs if pair[0].requires_grad), strict=True)
        torch.autograd.backward(outputs, grads)
        self._output = tree_map_only(Tensor, Tensor.detach, self._output)
        self._tally = stepper.conclude(self._loss, len(self._x), self._lr, self._statistics)
        self.gradients = stepper.gradients()

    def __call__(self, batch: Batch, lr: float) -> Tensor:
        self._x.copy_(batch["img"])
        self._lr.fill_(lr)
        self._forward()
        output = tree_map_only(Tensor, lambda t: t.detach().requires_grad_(), self._output)
        loss, objective = self._stepper.loss(output, batch, len(self._x))
        grads = torch.autograd.grad(objective, _tensors(output), materialize_grads=True)
        for place, grad in zip(self._output_grads, grads, strict=True):
            place.copy_(grad)
        self._loss.copy_(loss.detach())
        self._rest()
        return self._tally.clone()


class Replay:
    """Batches of the first one's shape are replayed, once that has matched an eager step."""

    def __init__(self, stepper: "Stepper") -> None:
        self._stepper = stepper
        self._shape: torch.Size | None = None
        self._has_tried = False
        self.graphs: Graphs | None = None

    def __call__(self, batch: Batch, lr: float) -> Tensor:
        # The first step is eager: it compiles kernels and creates the optimiser's state.
        fits = batch["img"].shape == self._shape
        self._shape = self._shape or batch["img"].shape
        if fits and not self._has_tried:
            self._has_tried = True
            try:
                self.graphs = self._proven_graphs(batch, lr)
            except Exception as error:  # anything that a network does may be illegal in a capture
                reason = str(error).strip().partition("\n")[0]
                log.warning("Training without a CUDA graph, which is slower: %s", reason)
        return self.graphs(batch, lr) if self.graphs and fits else self._stepper.eager([batch], lr)

    def _proven_graphs(self, batch: Batch, lr: float) -> Graphs:
        stepper = self._stepper
        with stepper.leaving_no_trace():
            graphs = Graphs(stepper, batch)
        replayed = self._trial(lambda: graphs(batch, lr), lambda: graphs.gradients)
        eager = self._trial(lambda: stepper.eager([batch], lr), stepper.gradients)
        for what, expected in eager.items():
            if not (replayed[what] - expected).norm() <= _TOLERANCE * expected.norm():
                raise ArithmeticError(f"its {what} differ from an eager step's")
        return graphs

    def _trial(
        self, step: Callable[[], Tensor], gradients: Callable[[], list[Tensor]]
    ) -> dict[str, Tensor]:
        model = self._stepper.model
        weights, statistics = _joined(model.parameters()), self._stepper.statistics.read()
        with self._stepper.leaving_no_trace():
            return {
                "losses": step()[:1],
                "gradients": _joined(gradients()).nan_to_num(0, 0, 0),
                "updates": _joined(model.parameters()) - weights,
                "statistics": self._stepper.statistics.read() - statistics,
            }


def _tensors(output: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(output) if isinstance(leaf, Tensor)]


def _joined(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().float().flatten() for tensor in tensors])
