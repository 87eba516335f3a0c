"""A `conv=` option with a setting of its own: `conv=examples/clipped.yaml conv.limit=1,2`."""

from dendritic.arms import LayerArm


class Clipped(LayerArm):
    title = "Clipped"
    definition = "Each input is cut to between −c and c."
    symbols = {"limit": "c"}

    limit: float = 2.0

    def apply(self, model, layers):
        for name in layers:
            model.get_submodule(name).register_forward_pre_hook(self.clip)

    def clip(self, layer, inputs):
        return inputs[0].clamp(-self.limit, self.limit)
