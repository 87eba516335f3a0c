"""Turn the convolutions of an existing model into dendritic ones."""

from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import Any, Literal, TypeVar

from torch import nn
from torch.nn.modules.lazy import LazyModuleMixin

from dendritic.nn.conv import DEFAULT_ALPHA, DendriticConv2d, WindowSum, check_gate
from dendritic.nn.denoising import DenoisingConv2d
from dendritic.nn.gated import install_gates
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
        skip: Names of layers, or of blocks of them, to leave alone. `*` matches anything.
    """
    check_gate(alpha, window_sum)
    chosen = select_convolutions(model, layers, skip)
    swap(model, chosen, DendriticConv2d, alpha=float(alpha), window_sum=window_sum)
    return model


def shunt(
    model: Model, beta: float = DEFAULT_BETA, layers: Layers = "stem", *, skip: Sequence[str] = ()
) -> Model:
    """Like `convert`, for `ShuntingConv2d`. By default only the first convolution changes."""
    check_beta(beta)
    swap(model, select_convolutions(model, layers, skip), ShuntingConv2d, beta=float(beta))
    return model


def add_denoising(model: Model) -> Model:
    """Make `model`'s first convolution a `DenoisingConv2d`, in place, and return the model."""
    swap(model, select_convolutions(model, "stem"), DenoisingConv2d)
    return model


def swap(model: nn.Module, chosen: Collection[str], kind: Any, **settings: Any) -> None:
    """Make the named layers a `kind` of gated convolution: all of them, or none and an error."""
    for name in chosen:
        _check_convertible(name, model.get_submodule(name), kind, settings)
    install_gates(model, dict.fromkeys(chosen, (kind, settings)))


def select_convolutions(
    model: nn.Module, layers: Layers, skip: Sequence[str] = ()
) -> dict[str, nn.Conv2d]:
    """The convolutions that `layers` names, by their name in the model."""
    if layers not in ("all", "spatial", "stem"):
        raise ValueError(f"layers must be 'all', 'spatial' or 'stem', got {layers!r}")
    skipped = _skipped(model, [skip] if isinstance(skip, str) else skip)
    # YOLO's DFL holds a frozen convolution that decodes boxes: a gate would move every box.
    skipped |= {c for m in model.modules() if type(m).__name__ == "DFL" for c in m.modules()}
    chosen = [
        (name, layer)
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Conv2d)
        and layer not in skipped
        and (layers != "spatial" or max(layer.kernel_size) > 1)
    ]
    if not chosen:
        raise ValueError(f"{type(model).__name__} has no convolution to swap (layers={layers!r})")
    return dict(chosen[:1] if layers == "stem" else chosen)


def _skipped(model: nn.Module, patterns: Sequence[str]) -> set[nn.Module]:
    modules, skipped = dict(model.named_modules(remove_duplicate=False)), set()
    for pattern in patterns:
        blocks = [modules[name] for name in modules if fnmatchcase(name, pattern)]
        inside = {m for block in blocks for m in block.modules() if isinstance(m, nn.Conv2d)}
        if not inside:
            close = get_close_matches(pattern, modules, n=1)
            hint = f". Did you mean {close[0]!r}?" if close and not blocks else ""
            raise ValueError(f"skip={pattern!r} matches no convolution or block of them{hint}")
        skipped |= inside
    return skipped  # type: ignore[return-value]


def _check_convertible(name: str, layer: nn.Module, kind: type, settings: Iterable[str]) -> None:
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
