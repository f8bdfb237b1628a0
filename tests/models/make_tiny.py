"""Writes the models in tiny/, each with both of PyTorch's exporters. Run it with .venv-models/bin/python."""

import sys
import warnings
from pathlib import Path

import onnx
import torch
from torch import nn
from torchvision.models.googlenet import Inception
from torchvision.models.resnet import BasicBlock
from transformers import BertConfig, BertModel

sys.path.append(str(Path(__file__).parents[2] / "tools/bench"))
from exports import HiddenStates, calibrate, check_export

FOLDER = Path(__file__).parent / "tiny"


class WholeBert(HiddenStates):
    """With the library's own attention mask, which only the newer exporter can follow."""

    def forward(self, input_ids, attention_mask, token_type_ids):
        return self.bert(input_ids=input_ids, attention_mask=attention_mask, token_type_ids=token_type_ids)[0]


def bert(dynamo):
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 40}
    config = BertConfig(vocab_size=50, max_position_embeddings=40, initializer_range=0.3, **sizes)
    return (WholeBert if dynamo else HiddenStates)(BertModel(config, add_pooling_layer=False))


def text(batch, seq):
    mask = (torch.arange(seq) < torch.randint(1, seq, (batch, 1))).long()
    return {"input_ids": torch.randint(50, (batch, seq)), "attention_mask": mask, "token_type_ids": 1 - mask}


def classifier(*features, channels):
    network = nn.Sequential(*features, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 10))
    return calibrate(network, images(16)["image"])


def resnet(dynamo):
    stem = [nn.Conv2d(3, 8, 5, 2, 2, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    shortcut = nn.Sequential(nn.Conv2d(8, 16, 1, 2, bias=False), nn.BatchNorm2d(16))
    return classifier(*stem, BasicBlock(8, 8), BasicBlock(8, 16, 2, shortcut), channels=16)


def inception(dynamo):
    stem = [nn.Conv2d(3, 8, 3, 2), nn.ReLU(), nn.MaxPool2d(3, 2, ceil_mode=True)]
    return classifier(*stem, Inception(8, 8, 4, 10, 2, 3, 5), channels=26)


def images(batch, seq=None):
    return {"image": torch.randn(batch, 3, 32, 32)}


def strip_metadata(model):
    # These hold stack traces, with the paths of the machine that exported the model.
    for part in [model.graph, *model.graph.node, *model.graph.input, *model.graph.output, *model.graph.initializer]:
        part.ClearField("metadata_props")
    model.graph.ClearField("value_info")
    return model


def export(make_network, make_inputs, dynamo):
    torch.manual_seed(0)
    network, example = make_network(dynamo).eval(), make_inputs(2, 7)
    path = FOLDER / f"{make_network.__name__}-{'dynamo' if dynamo else 'torchscript'}.onnx"
    axes = {0: "batch", 1: "seq"} if make_inputs is text else {0: "batch"}
    # Each exporter's optimiser would fold the ResNet's BatchNorm away.
    optimise = make_network is not resnet
    if dynamo:
        options = {"dynamic_shapes": [axes] * len(example), "optimize": optimise, "external_data": False}
    else:
        options = {"dynamic_axes": dict.fromkeys(example, axes), "do_constant_folding": optimise}
    torch.onnx.export(
        network, tuple(example.values()), path, input_names=list(example), output_names=["y"], dynamo=dynamo, **options
    )

    model = strip_metadata(onnx.load(path))
    data = path.with_suffix(".data")
    data.unlink(missing_ok=True)
    onnx.save(model, path, save_as_external_data=make_network is resnet, location=data.name)
    check_export(network, path, {name: tensor.numpy() for name, tensor in make_inputs(3, 11).items()})


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for make_network, make_inputs in [(bert, text), (resnet, images), (inception, images)]:
        for dynamo in (False, True):
            export(make_network, make_inputs, dynamo)
