"""Turn the convolutions of an existing model into dendritic ones."""

from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cache, partial
from typing import Any, Literal, TypeVar

import torch
from torch import nn
from torch.nn.modules.lazy import LazyModuleMixin
from torch.overrides import TorchFunctionMode

from dendritic.nn.conv import DEFAULT_ALPHA, DendriticConv2d, WindowSum, check_gate
from dendritic.nn.functional import dendritic_conv2d
from dendritic.nn.shunting import DEFAULT_BETA, ShuntingConv2d, check_beta

Layers = Literal["all", "spatial", "stem"]
Model = TypeVar("Model", bound=nn.Module)


def convert(
    model: Model,
    alpha: float = DEFAULT_ALPHA,
    layers: Layers = "all",
    *,
    window_sum: WindowSum = "channel",
    skip: Sequence[str] = (),
) -> Model:
    """Make `model`'s 2D convolutions dendritic, in place, and return it.

    Each layer stays the same object, so its parameters, hooks and sharing are kept.

    Args:
        layers: "all", "spatial" (kernels larger than 1×1) or "stem" (the first one).
        skip: Names of layers to leave alone. `*` matches anything.
    """
    check_gate(alpha, window_sum)
    chosen = select_convolutions(model, layers, skip)
    _swap(chosen, DendriticConv2d, alpha=float(alpha), window_sum=window_sum)
    return model


def shunt(
    model: Model, beta: float = DEFAULT_BETA, layers: Layers = "stem", *, skip: Sequence[str] = ()
) -> Model:
    """Like `convert`, for `ShuntingConv2d`. By default only the first convolution changes."""
    check_beta(beta)
    _swap(select_convolutions(model, layers, skip), ShuntingConv2d, beta=float(beta))
    return model


def _swap(chosen: dict[str, nn.Conv2d], kind: Any, **settings: Any) -> None:
    for name, layer in chosen.items():
        _check_convertible(name, layer, kind, settings)
    for layer in chosen.values():
        if type(layer) is nn.Conv2d:
            layer.__class__ = kind
        elif not isinstance(layer, kind):
            layer.__class__ = _mixed_class(type(layer), kind)  # type: ignore[arg-type]
        vars(layer).update(settings)


def select_convolutions(
    model: nn.Module, layers: Layers, skip: Sequence[str] = ()
) -> dict[str, nn.Conv2d]:
    """The convolutions that `layers` names, by their name in the model."""
    if layers not in ("all", "spatial", "stem"):
        raise ValueError(f"layers must be 'all', 'spatial' or 'stem', got {layers!r}")
    patterns = [skip] if isinstance(skip, str) else skip
    # YOLO's DFL holds a frozen convolution that decodes boxes: a gate would move every box.
    decoders = {c for m in model.modules() if type(m).__name__ == "DFL" for c in m.modules()}
    chosen = [
        (name, layer)
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Conv2d)
        and layer not in decoders
        and not any(fnmatchcase(name, pattern) for pattern in patterns)
        and (layers != "spatial" or max(layer.kernel_size) > 1)
    ]
    if not chosen:
        raise ValueError(f"{type(model).__name__} has no convolution to swap (layers={layers!r})")
    return dict(chosen[:1] if layers == "stem" else chosen)


def _check_convertible(name: str, layer: nn.Conv2d, kind: type, settings: Iterable[str]) -> None:
    taken = [key for key in settings if hasattr(layer, key) and not isinstance(layer, kind)]
    if isinstance(layer, LazyModuleMixin):
        problem = "is lazy; run the model once first"
    elif any(isinstance(child, nn.Conv2d) for child in list(layer.modules())[1:]):
        problem = "holds other convolutions, so it is unclear which one to gate"
    elif taken:
        problem = f"has its own `{taken[0]}`"
    else:
        return
    what = f"{name!r} ({type(layer).__name__})"
    raise ValueError(f"{what} {problem}. To leave it as it is, pass skip=[{name!r}]")


class _GateConvolutions(TorchFunctionMode):
    """Sends the `F.conv2d` calls made inside it to the dendritic convolution."""

    def __init__(self, alpha: float, window_sum: str) -> None:
        super().__init__()
        self.alpha, self.window_sum, self.used = alpha, window_sum, False

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is not torch.conv2d:
            return func(*args, **(kwargs or {}))
        self.used = True
        gated: Any = partial(dendritic_conv2d, alpha=self.alpha, window_sum=self.window_sum)
        return gated(*args, **(kwargs or {}))


class _GatesItsOwnCall:
    """Runs a subclass's own `forward`, with only its call to `F.conv2d` gated."""

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        gate = _GateConvolutions(self.alpha, self.window_sum)
        with gate:
            output = super().forward(*args, **kwargs)  # type: ignore[misc]
        if not gate.used:
            raise RuntimeError(
                f"{type(self).__name__} never calls F.conv2d, so it cannot be made dendritic. "
                "Name it in convert(skip=...)"
            )
        return output


@cache
def _mixed_class(original: Any, kind: Any) -> Any:
    """A `kind` of layer that still runs the code of `original`, a `Conv2d` subclass.

    timm's subclasses pad or standardise their weights in `forward`; replacing that method
    would change the model.
    """
    bases = (kind, original) if kind is ShuntingConv2d else (_GatesItsOwnCall, original, kind)

    class Mixed(*bases):  # type: ignore[misc]
        _conv_forward = original._conv_forward

        def __reduce_ex__(self, protocol: Any) -> Any:
            return _blank_layer, (original, kind), self.__getstate__()

    Mixed.__name__ = Mixed.__qualname__ = kind.__name__.removesuffix("Conv2d") + original.__name__
    return Mixed


def _blank_layer(original: type, kind: type) -> Any:
    return object.__new__(_mixed_class(original, kind))
