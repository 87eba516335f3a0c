import pytest
import torch

from dendritic import DendriticHead


@pytest.mark.parametrize(("classes", "branches"), [(2, 6), (5, 1)])
def test_matches_a_loop_by_loop_transcription(classes, branches):
    torch.manual_seed(0)
    head, x = DendriticHead(7, classes, branches), 2 * torch.randn(4, 7)
    w, p, k = head.synapse_weight.tolist(), head.synapse_threshold.tolist(), 0.5
    expected = torch.zeros(4, classes)
    for n, features in enumerate(x.tolist()):
        for c in range(classes):
            membrane = 0.0
            for j in range(branches):
                membrane += sum(
                    max(0, k * (w[c][j][i] * features[i] - p[c][j][i])) for i in range(7)
                )
            gain, threshold = head.soma_gain[c].item(), head.soma_threshold[c].item()
            expected[n, c] = max(0, gain * (membrane - threshold))
    assert expected.any()
    torch.testing.assert_close(head(x), expected)


def test_published_initial_values_and_everything_learns():
    torch.manual_seed(0)
    head = DendriticHead(128, 200)
    head(torch.randn(8, 128)).sum().backward()
    assert head.synapse_gain.item() == 0.5
    for name, parameter in head.named_parameters():
        assert parameter.grad.any()
        if name != "synapse_gain":
            assert 0 <= parameter.min() < 0.05 and 0.95 < parameter.max() < 1
            assert parameter.mean().item() == pytest.approx(0.5, abs=0.06)


def test_wrong_sizes_are_refused():
    with pytest.raises(ValueError, match="at least 1"):
        DendriticHead(8, 2, branches=0)
    with pytest.raises(ValueError, match="expected 8 features"):
        DendriticHead(8, 2)(torch.zeros(3, 1))
