import pytest
import torch

from geoselect import Choice, Gate, InputError


@pytest.mark.parametrize("network", ["linear", "conv"])
def test_a_gate_is_noisy_in_training_only(network):
    torch.manual_seed(0)
    gate, x = Gate(12, 5, 2, network=network), torch.randn(64, 12)
    assert not torch.equal(gate(x).spaces, gate(x).spaces)
    gate.eval()
    choice = gate(x)
    assert torch.equal(choice.spaces, gate(x).spaces)
    assert torch.equal(choice.spaces, choice.logits.topk(2).indices.sort().values)
    torch.testing.assert_close(choice.weights.sum(1), torch.ones(64))


@pytest.mark.parametrize("features", [2, 11, 13])
def test_the_conv_network_is_a_convolution_and_then_a_linear_layer(features):
    network, x = Gate(features, 4, 2, network="conv").clean, torch.randn(6, features)
    convolved = torch.conv1d(x[:, None], network.kernel.weight[None], network.kernel.bias, stride=3)
    torch.testing.assert_close(network(x), network.out(convolved[:, 0]))


def test_the_load_is_the_expected_number_of_inputs_under_fresh_noise():
    torch.manual_seed(0)
    gate, x = Gate(3, 4, 2), 2 * torch.randn(1, 3).expand(40_000, 3)
    choice = gate(x)
    torch.testing.assert_close(choice.load, choice.spaces.flatten().bincount().float(), rtol=0.05, atol=100)


def test_balance_is_variance_over_squared_mean():
    even = Choice.top(torch.eye(4), 1)
    lopsided = Choice(torch.zeros(4, 1, dtype=torch.int64), torch.eye(4), load=torch.tensor([3.0, 1.0, 3.0, 1.0]))
    assert even.balance() == 0
    assert lopsided.balance().item() == pytest.approx(3 + 0.25)


def test_a_gate_in_a_users_own_model_learns_the_planted_routing():
    torch.manual_seed(0)
    gate, x = Gate(2, 4, 2), torch.randn(256, 2)
    wanted = (x[:, 0] > 0).long()
    optimiser = torch.optim.Adam(gate.parameters(), lr=0.1)
    for _ in range(150):
        choice = gate(x)
        optimiser.zero_grad()
        (-(choice.weights * (choice.spaces == wanted[:, None])).sum(1).mean()).backward()
        optimiser.step()
    assert (gate.eval()(x).logits.argmax(1) == wanted).float().mean() > 0.95


def test_k_above_n_is_refused():
    with pytest.raises(InputError, match="from 1 to 3"):
        Gate(4, 3, 4)
