import copy
import pickle

import pytest
import timm
import torch
from oracles import unfold_ddc
from timm.layers import Conv2dSame, StdConv2d
from torch import nn

from dendritic import DendriticConv2d, convert


def swapped(model):
    return [name for name, m in model.named_modules() if isinstance(m, DendriticConv2d)]


def stack():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 1), nn.Sequential(nn.Conv2d(4, 4, 3)))


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({}, ["0", "1", "2.0"]),
        ({"layers": "spatial"}, ["0", "2.0"]),
        ({"layers": "stem"}, ["0"]),
        ({"skip": ["2.*"]}, ["0", "1"]),
    ],
)
def test_chooses_layers(options, names):
    model = stack()
    assert convert(model, **options) is model
    assert swapped(model) == names


def test_keeps_parameters_sharing_hooks_and_the_random_state():
    layer = nn.Conv2d(3, 3, 3).requires_grad_(False)
    calls, weight, state = [], layer.weight, torch.get_rng_state()
    layer.register_forward_hook(lambda *_: calls.append(1))
    model = convert(nn.Sequential(layer, layer), alpha=0.5)
    assert torch.equal(state, torch.get_rng_state())
    assert model[0] is model[1] and model[0].weight is weight and not weight.requires_grad
    x = torch.randn(1, 3, 6, 6)
    torch.testing.assert_close(model(x), unfold_ddc(layer, unfold_ddc(layer, x)).float())
    assert len(calls) == 2


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (nn.Linear(2, 2), {}, "no convolution"),
        (nn.Conv2d(2, 2, 1), {"layers": "spatial"}, "no convolution"),
        (stack(), {"layers": "first"}, "'all', 'spatial' or 'stem'"),
        (stack(), {"alpha": float("nan")}, "finite"),
        (nn.Sequential(nn.Conv2d(2, 2, 1), nn.LazyConv2d(2, 1)), {}, "lazy"),
    ],
)
def test_refusals_change_nothing(model, options, message):
    with pytest.raises(ValueError, match=message):
        convert(model, **options)
    assert not swapped(model)


@pytest.mark.parametrize("kind", [Conv2dSame, StdConv2d])
def test_a_subclass_keeps_its_own_padding_and_weights(kind):
    original, x = kind(3, 4, 3, stride=2), torch.randn(2, 3, 8, 8)
    layer = convert(copy.deepcopy(original), alpha=0)
    torch.testing.assert_close(layer(x), original(x))
    convert(layer, alpha=0.3)
    assert not torch.allclose(layer(x), original(x), atol=0.01)
    assert torch.equal(pickle.loads(pickle.dumps(layer))(x), layer(x))
    compiled = torch.compile(layer, fullgraph=True, backend="eager")
    assert torch.equal(compiled(x), layer(x))


def test_a_subclass_is_gated_by_the_equation():
    layer, x = convert(Conv2dSame(3, 4, 3, stride=2), alpha=0.3), torch.randn(2, 3, 8, 8)
    expected = unfold_ddc(layer, nn.functional.pad(x, (0, 1, 0, 1)))
    torch.testing.assert_close(layer(x), expected.float())


def test_a_parametrised_weight_is_gated():
    layer = convert(nn.utils.parametrizations.weight_norm(nn.Conv2d(3, 4, 3)), alpha=0.3)
    x = torch.randn(2, 3, 8, 8)
    torch.testing.assert_close(layer(x), unfold_ddc(layer, x).float())


def test_a_subclass_that_cannot_be_gated_says_so():
    class Identity(nn.Conv2d):
        def forward(self, x):
            return x

    with pytest.raises(RuntimeError, match=r"never calls F\.conv2d"):
        convert(Identity(1, 1, 1))(torch.zeros(1, 1, 1, 1))


def test_a_whole_tensorflow_style_model_is_unchanged_at_alpha_zero():
    model, x = timm.create_model("tf_efficientnet_b0").train(), torch.randn(4, 3, 48, 48)
    expected = model(x)
    assert len(swapped(convert(model, alpha=0))) == 81
    torch.testing.assert_close(model(x), expected, atol=1e-3, rtol=1e-3)
