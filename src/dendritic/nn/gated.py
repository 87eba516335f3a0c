"""What our convolutions share, and how an existing layer becomes one of them."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize
from torch.overrides import TorchFunctionMode

from dendritic.nn import guards
from dendritic.nn.functional import dendritic_conv2d


class GatedConv2d(nn.Conv2d):
    """An `nn.Conv2d` with the same `state_dict`, and a gate that a few fixed settings describe."""

    gate_settings: ClassVar[tuple[str, ...]]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        guards.keep_gates_in_ultralytics_trainer(gate_copier)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        guards.keep_gates_in_ultralytics_trainer(gate_copier)


class InputGatedConv2d(GatedConv2d):
    """The gate acts on the input, and the convolution after it is a plain one."""

    def gate(self, input: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(self.gate(input))


def install_gates(model: nn.Module, gates: dict[str, tuple[Any, dict[str, Any]]]) -> None:
    """Give each named layer a class and its settings. It stays the same object."""
    for name, (kind, settings) in gates.items():
        layer = model.get_submodule(name)
        if not isinstance(layer, kind):
            layer.__class__ = _gated_class(layer, kind)
        vars(layer).update(settings)
    guards.refuse_merging(model, gates)
    guards.keep_gates_in_ultralytics_trainer(gate_copier)


def gate_copier(model: nn.Module) -> Callable[[nn.Module], None] | None:
    """A function that gives a rebuilt model this one's gates, or None if it has none."""
    # Outermost last, where a layer has two gates.
    found = [
        {name: (kind, {key: getattr(layer, key) for key in kind.gate_settings})}
        for name, layer in model.named_modules()
        for kind in reversed(type(layer).__mro__)
        if issubclass(kind, GatedConv2d) and "gate_settings" in vars(kind)
    ]
    return partial(_install_each, found) if found else None


def _install_each(found: list[dict[str, Any]], model: nn.Module) -> None:
    for gates in found:
        install_gates(model, gates)


def _gated_class(layer: Any, kind: Any) -> Any:
    original: Any = parametrize.type_before_parametrizations(layer)
    base = kind if original is nn.Conv2d else _mixed_class(original, kind)
    if not parametrize.is_parametrized(layer):
        return base
    # Removing a parametrisation restores the first base of the class that torch made for it.
    return type(f"Parametrized{base.__name__}", (base,), dict(vars(type(layer))))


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
    in_front = issubclass(kind, InputGatedConv2d)
    bases = (kind, original) if in_front else (_GatesItsOwnCall, original, kind)

    class Mixed(*bases):  # type: ignore[misc]
        _conv_forward = original._conv_forward

        if in_front:  # the subclass may take more than an input

            def forward(self, input: Tensor, *args: Any, **kwargs: Any) -> Any:
                return original.forward(self, kind.gate(self, input), *args, **kwargs)

        def __reduce_ex__(self, protocol: Any) -> Any:
            return _blank_layer, (original, kind), self.__getstate__()

    Mixed.__name__ = Mixed.__qualname__ = kind.__name__.removesuffix("Conv2d") + original.__name__
    return Mixed


def _blank_layer(original: type, kind: type) -> Any:
    return object.__new__(_mixed_class(original, kind))
