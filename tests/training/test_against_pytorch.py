"""Gradients and loss curves against PyTorch's, for models that it exports."""

import warnings

import numpy as np
import pytest
from safetensors.numpy import load_file

from support.oracle import assert_matches, mismatch
from support.training import MOMENTUM, gradients_in, train

pytestmark = pytest.mark.models

SETTINGS = {"loss": {"type": "cross_entropy", "output": "logits"}}


@pytest.fixture
def torch():
    import torch

    torch.manual_seed(0)
    return torch


def cnn(torch):
    nn = torch.nn

    class Residual(nn.Sequential):
        def forward(self, x):
            return x + super().forward(x)

    def layer(*sizes, **options):
        return [nn.Conv2d(*sizes, bias=False, **options), nn.BatchNorm2d(sizes[1]), nn.ReLU()]

    network = nn.Sequential(
        *layer(3, 16, 3, padding=1),
        nn.MaxPool2d(3, 2, 1),
        Residual(*layer(16, 16, 3, padding=1, groups=16), nn.Conv2d(16, 16, 1)),
        *layer(16, 24, 3, stride=2, padding=1),
        nn.AvgPool2d(2),
        nn.Flatten(),
        nn.Linear(96, 5),
    )
    return network, torch.randn(6, 3, 16, 16), torch.arange(6) % 5


def transformer(torch):
    nn = torch.nn

    class Decoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.tokens, self.positions = nn.Embedding(50, 32), nn.Parameter(torch.randn(9, 32))
            options = {"dropout": 0, "batch_first": True}
            self.first = nn.TransformerEncoderLayer(32, 4, 64, activation="gelu", norm_first=True, **options)
            self.second = nn.TransformerEncoderLayer(32, 2, 48, **options)

        def forward(self, ids):
            mask = torch.full((9, 9), -torch.inf).triu(1)
            x = self.second(self.first(self.tokens(ids) + self.positions, mask), mask)
            return x @ self.tokens.weight.T / 4

    ids = torch.randint(50, (3, 10))
    return Decoder(), ids[:, :-1].contiguous(), ids[:, 1:].contiguous()


def export(torch, preheat, network, x, dynamo=False):
    path = preheat.folder / "model.onnx"
    options = {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}
    with warnings.catch_warnings(action="ignore"):
        names = {"input_names": ["x"], "output_names": ["logits"], "opset_version": 18, "dynamo": dynamo}
        torch.onnx.export(network, (x,), path, **names, **({"optimize": False} if dynamo else options))
    return path


def loss_of(torch, network, x, labels):
    return torch.nn.functional.cross_entropy(network(x).flatten(0, -2), labels.flatten())


@pytest.mark.parametrize(("make", "dynamo"), [(cnn, False), (transformer, False), (transformer, True)])
def test_gradients(torch, preheat, target, make, dynamo):
    network, x, labels = make(torch)
    path = export(torch, preheat, network, x, dynamo)
    outputs, state = train(preheat, path, SETTINGS, {"x": x.numpy(), "labels": labels.numpy()}, "--target", target)
    loss = loss_of(torch, network, x, labels)
    loss.backward()
    expected = {name: weight.grad.numpy() for name, weight in network.named_parameters()}
    assert_matches(gradients_in(state) | {"loss": outputs["loss"]}, expected | {"loss": loss.detach().numpy()})
    means = {name: mean.numpy() for name, mean in network.named_buffers() if name.endswith("running_mean")}
    assert_matches({name: state[name] for name in means}, means)


@pytest.mark.parametrize("make", [cnn, transformer])
def test_fifty_adamw_steps_follow_the_loss_curve(torch, preheat, monkeypatch, make):
    import preheat as package

    network, x, labels = make(torch)
    monkeypatch.setenv("PREHEAT_CACHE", str(preheat.store))
    settings = {"trainable": ["*"], "optimizer": {"type": "adamw", "weight_decay": 0.1}, "clip_norm": 1}
    package.build(
        network, x, train=settings | {"loss": {"type": "cross_entropy", "output": "output"}}, target="cpu", tag="step"
    )
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.1)
    actual, expected = [], []
    model = package.load("step")
    inputs = {model.inputs[0].name: x.numpy(), "labels": labels.numpy()}
    with model.context() as context:
        for step in range(50):
            rate = optimizer.param_groups[0]["lr"] = 3e-3 * min((step + 1) / 5, (50 - step) / 45)
            actual.append(context(**inputs, learning_rate=rate)["loss"].item())
            optimizer.zero_grad()
            loss = loss_of(torch, network, x, labels)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
            optimizer.step()
            expected.append(loss.item())
    assert expected[-1] < expected[0] / 3
    assert mismatch(np.array(actual), np.array(expected), 1e-4) is None
    np.testing.assert_allclose(actual, expected, rtol=2e-3)


def step_of_module(preheat, monkeypatch, network, x, **settings):
    """Returns the gradients of the sum that the module gives."""
    import preheat as package

    monkeypatch.setenv("PREHEAT_CACHE", str(preheat.store))
    settings = {"loss": "output", "trainable": ["*"], "optimizer": MOMENTUM} | settings
    package.build(network, x, train=settings, target="cpu", tag="step")
    with package.load("step").context() as context:
        context(x=x.numpy(), learning_rate=0.1)
        context.save_state(preheat.folder / "state.safetensors")
    return gradients_in(load_file(preheat.folder / "state.safetensors"))


def test_a_module_trains_what_pytorch_would(torch, preheat, monkeypatch):
    class Gated(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.fixed, self.both = torch.nn.Linear(4, 4).requires_grad_(False), torch.nn.Linear(4, 6)
            self.register_buffer("scale", torch.randn(4))
            self.register_buffer("unused", torch.randn(4))

        def forward(self, x):
            value, gate = self.both(self.fixed(x * self.scale)).split(3, -1)
            return (value * gate.sigmoid() * torch.tensor([1.0, 2.0, 3.0])).sum()

    network, x = Gated(), torch.randn(5, 4)
    network(x).backward()
    expected = {name: weight.grad.numpy() for name, weight in network.both.named_parameters("both")}
    with warnings.catch_warnings(record=True) as caught:
        gradients = step_of_module(preheat, monkeypatch, network, x)
    assert not [one for one in caught if "stops a gradient" in str(one.message)]
    assert gradients.keys() == expected.keys()
    assert_matches(gradients, expected)
    gradients = step_of_module(preheat, monkeypatch, network, x, trainable=["*", "scale"], frozen="both.bias")
    assert gradients.keys() == {"both.weight", "scale"}


@pytest.mark.parametrize("way", ["detach", "no_grad"])
def test_a_module_that_stops_a_gradient_is_warned_of(torch, preheat, monkeypatch, way):
    stops = {"detach": lambda y: y.detach(), "no_grad": torch.no_grad()(lambda y: y * 2)}

    class Stopping(torch.nn.Linear):
        def forward(self, x):
            y = super().forward(x)
            return (y * stops[way](y)).sum()

    with pytest.warns(UserWarning, match="stops a gradient") as caught:
        step_of_module(preheat, monkeypatch, Stopping(4, 3), torch.randn(5, 4))
    assert {one.filename for one in caught if "stops a gradient" in str(one.message)} == {__file__}
