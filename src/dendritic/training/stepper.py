"""One optimiser step, undone on the device if anything in it was not finite."""

import math
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from dendritic.config import Precision, TrainConfig
from dendritic.errors import DendriticError, choices_hint
from dendritic.tasks.base import Batch, Task
from dendritic.training.hardware import autocast
from dendritic.training.memory import activation_bytes
from dendritic.training.replay import Replay

# Activations past this share of a GPU's memory turn gradient checkpointing on.
CHECKPOINTING_SHARE = 0.6
# A graph keeps its activations for good, and a step this large does not wait for Python anyway.
GRAPH_SHARE = 0.2


def learning_rate(train: TrainConfig, step: int, steps: int) -> float:
    progress = step / steps
    remaining = {
        "cosine": (1 + math.cos(math.pi * progress)) / 2,
        "linear": 1 - progress,
        "constant": 1.0,
    }[train.schedule]
    warmed = min(1.0, (step + 1) / max(1.0, train.warmup * steps))
    return train.lr * warmed * (train.final_lr + (1 - train.final_lr) * remaining)


def freeze(model: nn.Module, patterns: Sequence[str]) -> list[nn.Module]:
    """Stops the blocks and parameters of these names from learning, and returns the blocks."""
    parts: dict[str, Any] = dict(model.named_modules()) | dict(model.named_parameters())
    frozen = []
    for pattern in patterns:
        if not (found := [parts[name] for name in parts if name and fnmatchcase(name, pattern)]):
            tops = [name for name in parts if name and name.count(".") <= pattern.count(".")]
            raise DendriticError(f"train.freeze has {pattern}. {choices_hint(pattern, tops)}")
        frozen += [part.requires_grad_(False) for part in found]
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise DendriticError(
            "train.freeze leaves nothing to train. To only score, use train.epochs=0"
        )
    return [part for part in frozen if isinstance(part, nn.Module)]


def make_optimizer(model: nn.Module, train: TrainConfig) -> torch.optim.Optimizer:
    """Fused ones can skip a step without the host asking. Biases and norms do not decay."""
    learning = [parameter for parameter in model.parameters() if parameter.requires_grad]
    groups = [
        {"params": [p for p in learning if p.dim() > 1], "weight_decay": train.weight_decay},
        {"params": [p for p in learning if p.dim() <= 1], "weight_decay": 0.0},
    ]
    if train.optimizer == "muon":
        from timm.optim import Muon

        return Muon(groups, train.lr, momentum=train.momentum, nesterov=True)  # type: ignore[arg-type]
    if train.optimizer != "sgd":
        adam = torch.optim.Adam if train.optimizer == "adam" else torch.optim.AdamW
        return adam(groups, train.lr, (train.momentum, 0.999), fused=True)
    optimizer = torch.optim.SGD(groups, train.lr, train.momentum, fused=True)
    for parameter in learning if train.momentum else ():
        # Were the first step skipped, fused SGD would leave these uninitialised.
        optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer


@contextmanager
def _restoring(values: Iterable[Any]) -> Iterator[None]:
    saved = [(t.data, t.data.clone()) for t in values if isinstance(t, Tensor)]
    try:
        yield
    finally:
        for tensor, value in saved:
            tensor.copy_(value)


class _Statistics:
    """Batch norm's statistics, as one vector."""

    def __init__(self, model: nn.Module, device: torch.device) -> None:
        norms = [m for m in model.modules() if isinstance(m, nn.modules.batchnorm._NormBase)]
        self.live = [b for m in norms for b in m.buffers(recurse=False) if b.is_floating_point()]
        self.live = self.live or [torch.zeros(1, device=device)]
        self._staging = self.read()
        self._pieces = list(self._staging.split([len(buffer) for buffer in self.live]))

    def read(self) -> Tensor:
        return torch.cat(self.live)

    def write(self, values: Tensor) -> None:
        self._staging.copy_(values)
        torch._foreach_copy_(self.live, self._pieces)


class Stepper:
    def __init__(self, model: nn.Module, task: Task, precision: Precision) -> None:
        self.model, self.task, self.precision = model, task, precision
        self.train = task.config.train
        self._frozen = freeze(model, self.train.freeze)
        self.best: dict[str, Tensor] = {}  # the weights of the best validation epoch
        self.optimizer: Any = make_optimizer(model, self.train)
        self.scaler = torch.amp.GradScaler(task.device.type, enabled=precision == "fp16")
        self._parameters = list(model.parameters())
        self.statistics = _Statistics(model, task.device)
        self._recomputes = self._wants_checkpointing() and self._start_checkpointing()
        # Weakly, or a sweep's next job would start with this one still on the GPU.
        itself: Any = weakref.proxy(self)
        self.replay = Replay(itself) if self._wants_a_graph() else None
        self._network: Callable[[Tensor], Any] = model
        if self.train.compile:
            torch.compiler.reset()  # or a sweep's later jobs meet the limit on recompilations
            self._network = torch.compile(model)

    def begin_epoch(self) -> None:
        self.model.train()
        for block in self._frozen:  # or batch norm's statistics would go on moving
            block.eval()

    @cached_property
    def _share_of_the_gpu(self) -> float:
        """What one pass's activations will take of its memory."""
        config, device = self.task.config, self.task.device
        needed = activation_bytes(self.model, config, device, self.precision)
        return needed / torch.cuda.get_device_properties(device).total_memory

    def _wants_checkpointing(self) -> bool:
        if self.train.checkpointing != "auto":
            return self.train.checkpointing
        is_possible = self.task.device.type == "cuda" and self.task.config.model.source == "timm"
        return is_possible and self._share_of_the_gpu > CHECKPOINTING_SHARE

    def _wants_a_graph(self) -> bool:
        # A graph has one set of gradients, so a second pass would overwrite the first one's.
        is_plain = self.train.accumulate == 1 and not (self._recomputes or self.train.compile)
        is_fused = self.optimizer.defaults.get("fused", False)
        is_possible = self.task.device.type == "cuda" and is_plain and is_fused
        if self.train.cuda_graph == "auto":
            # A user's own code may make choices in Python, which a graph would freeze.
            is_safe = is_possible and not self.task.config.own_code
            return is_safe and self._share_of_the_gpu < GRAPH_SHARE
        if self.train.cuda_graph and not is_possible:
            raise DendriticError(
                "train.cuda_graph needs an NVIDIA GPU, and no accumulate, checkpointing, compile "
                "or Muon"
            )
        return self.train.cuda_graph

    def _start_checkpointing(self) -> bool:
        try:
            getattr(self.model, "backbone", self.model).set_grad_checkpointing()  # type: ignore[operator]
        except (AssertionError, AttributeError) as error:  # how timm says that a model lacks it
            if self.train.checkpointing == "auto":
                return False
            raise DendriticError("this model has no checkpointing. Use train.accumulate") from error
        return True

    def __call__(self, passes: Sequence[Batch], lr: float) -> Tensor:
        """The loss summed over the images and their count, or zeros if the step was skipped.

        A third number is 1 if the step is a sign of divergence. Nothing here waits for the device.
        """
        return self.replay(passes[0], lr) if self.replay else self.eager(passes, lr)

    def eager(self, passes: Sequence[Batch], lr: float) -> Tensor:
        images, before = sum(len(batch["img"]) for batch in passes), self.statistics.read()
        total = before.new_zeros(())
        self.optimizer.zero_grad()
        for batch in passes:
            loss, objective = self.loss(self.forward(batch["img"]), batch, images)
            # A recomputation would move batch norm's statistics again.
            with _restoring(self.model.buffers() if self._recomputes else []):
                objective.backward()
            total += loss.detach()
        return self.conclude(total, images, lr, before)

    def forward(self, x: Tensor) -> Any:
        with autocast(x.device, self.precision):
            return self._network(x)

    def loss(self, output: Any, batch: Batch, images: int) -> tuple[Tensor, Any]:
        """Summed over the batch, and as it is differentiated in a step of `images`."""
        loss = self.task.loss(output, batch, self.model)
        return loss, self.scaler.scale(loss / images if self.task.averages_loss else loss)

    def gradients(self) -> list[Tensor]:
        return [p.grad for p in self._parameters if p.grad is not None]

    def conclude(self, loss: Tensor, images: int, lr: float | Tensor, before: Tensor) -> Tensor:
        """Applies the gradients, or else puts batch norm's statistics back to `before`."""
        self.scaler.unscale_(self.optimizer)
        norm, after = nn.utils.get_total_norm(self.gradients()), self.statistics.read()
        forward_ok = loss.isfinite() & after.isfinite().all()
        ok = forward_ok & norm.isfinite()
        self._update(lr, ok, norm)
        self.scaler.update()
        self.statistics.write(torch.where(ok, after, before))
        # In float16, gradients overflow whenever the loss scale probes its limit.
        healthy = forward_ok if self.precision == "fp16" else ok
        return torch.stack([torch.where(ok, loss, 0), ok * float(images), (~healthy).float()])

    def _update(self, lr: float | Tensor, ok: Tensor, norm: Tensor) -> None:
        for group in self.optimizer.param_groups:
            group.update(lr=lr, capturable=isinstance(lr, Tensor))
        clip = self.train.clip
        if self.task.device.type != "mps" and self.optimizer.defaults.get("fused"):
            self.optimizer.found_inf = (~ok).float()
            self.optimizer.grad_scale = (norm / clip).clamp(min=1) if clip else None
            self.optimizer.step()
        elif ok:  # not every torch release honours those two attributes on MPS
            if clip:
                nn.utils.clip_grads_with_norm_(self._parameters, clip, norm)
            self.optimizer.step()

    @contextmanager
    def leaving_no_trace(self) -> Iterator[None]:
        """All that a step changes is put back, in place."""
        device, moments = self.task.device, tree_leaves(list(self.optimizer.state.values()))
        scale = [getattr(self.scaler, name, None) for name in ("_scale", "_growth_tracker")]
        with (
            _restoring([*self._parameters, *self.model.buffers(), *moments, *scale]),
            torch.random.fork_rng([device] if device.type == "cuda" else []),
        ):
            yield

    def state_dict(self) -> dict[str, Any]:
        parts = {
            name: getattr(self, name).state_dict() for name in ("model", "optimizer", "scaler")
        }
        return parts | {"best": self.best}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.best = state.get("best", {})
        for name in ("model", "optimizer", "scaler"):
            getattr(self, name).load_state_dict(state[name])
