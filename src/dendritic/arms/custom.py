"""`conv=FILE.yaml` with a `target`: a user's class that is built as `nn.Conv2d` is."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

from dendritic import own_code
from dendritic.arms.base import LayerArm
from dendritic.section import UNHASHED, hashed

if TYPE_CHECKING:
    from torch import nn

_ARGUMENTS = ("stride", "padding", "dilation", "groups", "padding_mode")


class Custom(LayerArm):
    target: Annotated[str, UNHASHED]
    args: dict[str, Any] = {}

    @property
    def code(self) -> str:
        return self.target

    def identity(self) -> dict[str, Any]:
        return hashed(self) | own_code.identity(self.target)

    def apply(self, model: nn.Module, layers: list[str]) -> None:
        """Each new layer takes over the old weight and bias where they fit."""
        from torch import nn

        make, replacements = own_code.load(self.target), {}
        for name in layers:
            old = model.get_submodule(name)
            if type(old) is not nn.Conv2d:
                raise ValueError(f"{name} is a {type(old).__name__}; name it in conv.skip")
            options = {key: getattr(old, key) for key in _ARGUMENTS}
            sizes = (old.in_channels, old.out_channels, old.kernel_size)
            new = make(*sizes, **options, bias=old.bias is not None, **self.args)
            for key, parameter in old.named_parameters():
                if getattr(getattr(new, key, None), "shape", None) == parameter.shape:
                    setattr(new, key, parameter)
            replacements[id(old)] = new
        for name, module in list(model.named_modules(remove_duplicate=False)):
            if id(module) in replacements:
                model.set_submodule(name, replacements[id(module)])
