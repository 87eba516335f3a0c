import copy
import pickle

import numpy as np
import onnxruntime
import pytest
import torch
from scipy.ndimage import uniform_filter
from timm.layers import Conv2dSame, StdConv2d
from torch import nn

from dendritic import DendriticConv2d, ShuntingConv2d, convert, shunt
from dendritic.nn.shunting import shunted


def by_scipy(x, beta):
    x = x.double().numpy()
    mean = uniform_filter(x, (1, 1, 3, 3), mode="nearest")
    variance = x.var((1, 2, 3), keepdims=True)
    return torch.from_numpy(mean + (x - mean) / (1 + beta * (x - mean) ** 2 / variance)).float()


@pytest.mark.parametrize("shape", [(2, 3, 9, 7), (1, 4, 1, 1), (3, 1, 2, 5)])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_matches_the_equation(shape, layout):
    options = {"kernel_size": 3, "stride": 2, "padding": 1}
    layer, plain = (
        ShuntingConv2d(shape[1], 5, beta=2.5, **options),
        nn.Conv2d(shape[1], 5, **options),
    )
    plain.load_state_dict(layer.state_dict())
    x = (3 + torch.randn(shape)).contiguous(memory_format=layout)
    torch.testing.assert_close(layer(x), plain(by_scipy(x, 2.5)))
    torch.testing.assert_close(layer(x[0]), layer(x)[0])
    assert layer(x).is_contiguous() == plain(x).is_contiguous()


def test_a_lone_bright_pixel_is_pulled_to_its_neighbours():
    x = torch.zeros(1, 1, 3, 3)
    x[..., 1, 1] = 9  # m = 1, d = 8, σ² = 8
    assert shunted(x, 1.0)[0, 0, 1, 1].item() == pytest.approx(1 + 8 / 9)
    torch.testing.assert_close(shunted(x, 0.0), x)


def test_gradients_are_right_and_finite_on_a_blank_image():
    x = torch.randn(2, 2, 4, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: shunted(x, 4.0), x)
    assert torch.autograd.gradgradcheck(lambda x: shunted(x, 4.0), x)
    blank = torch.zeros(1, 3, 8, 8, requires_grad=True)
    assert torch.autograd.grad(shunted(blank, 4.0).sum(), blank)[0].isfinite().all()


@pytest.mark.parametrize("scale", [1.0, 1e3, 1e9])
def test_a_deep_stack_grows_no_faster_than_its_input(scale):
    torch.manual_seed(0)
    blocks = [nn.Conv2d(4, 4, 3, padding=1, bias=False) for _ in range(200)]
    for block in blocks:
        nn.init.dirac_(block.weight)
    x, stack = torch.rand(2, 4, 8, 8) + 1, nn.Sequential(*blocks)
    assert not convert(copy.deepcopy(stack), alpha=1e-3)(scale * x).isfinite().all()
    y = shunt(stack, layers="all")(scale * x) / scale
    assert x.min() <= y.min() and y.max() <= x.max()


def test_half_precision_does_not_overflow():
    x = torch.randn(2, 3, 64, 64) * 5000
    np.testing.assert_allclose(shunted(x.half(), 4.0).float(), by_scipy(x, 4.0), atol=20)


def test_shunt_changes_the_first_layer_unless_told_otherwise():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 3))
    assert [type(layer) for layer in shunt(model)] == [ShuntingConv2d, nn.Conv2d]
    assert [layer.beta for layer in shunt(model, 2, "all")] == [2.0, 2.0]
    with pytest.raises(ValueError, match="at least 0"):
        shunt(model, beta=-1)


@pytest.mark.parametrize("kind", [nn.Conv2d, Conv2dSame, StdConv2d, DendriticConv2d])
def test_a_layer_keeps_its_own_code_behind_the_gate(kind):
    original, x = kind(3, 4, 3, stride=2), torch.randn(2, 3, 8, 8)
    layer = shunt(copy.deepcopy(original))
    torch.testing.assert_close(layer(x), original(by_scipy(x, 4.0)))
    assert torch.equal(pickle.loads(pickle.dumps(layer))(x), layer(x))
    torch.testing.assert_close(torch.compile(layer, fullgraph=True, backend="eager")(x), layer(x))


def test_both_gates_give_the_same_layer_in_either_order():
    layer, x = nn.Conv2d(3, 4, 3), torch.randn(2, 3, 8, 8)
    first, second = shunt(convert(copy.deepcopy(layer), 0.2)), convert(shunt(layer), 0.2)
    torch.testing.assert_close(first(x), second(x))


def test_exports_to_onnx_with_any_batch_size():
    layer, x = ShuntingConv2d(3, 4, 3).eval(), torch.randn(5, 3, 8, 8)
    batch = ({0: torch.export.Dim.DYNAMIC},)
    torch.onnx.export(layer, (x[:2],), "layer.onnx", input_names=["x"], dynamic_shapes=batch)
    (output,) = onnxruntime.InferenceSession("layer.onnx").run(None, {"x": x.numpy()})
    torch.testing.assert_close(torch.from_numpy(output), layer(x))
