"""Exports the models of architectures.py, and checks each against PyTorch. Run it with .venv-models/bin/python.

make_architectures.py [NAME...]        tiny, with random weights, into tiny/
make_architectures.py --full NAME...   as published, into the zoo's folder
"""

import shutil
import sys
import warnings
from pathlib import Path

import onnx
import onnxruntime
import torch
import transformers as hf
from architectures import ARCHITECTURES, TINY_FOLDER, TINY_VOCABULARY
from make_tiny import strip_metadata
from torch import nn
from torchvision.models import mobilenet_v3_large, mobilenetv3

sys.path.append(str(Path(__file__).parents[2] / "tools/bench"))
import zoo
from exports import calibrate

BERT_SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 24}
BART_SIZES = {"d_model": 16, "init_std": 0.3} | {
    f"{half}_{name}": size
    for half in ("encoder", "decoder")
    for name, size in {"layers": 1, "attention_heads": 2, "ffn_dim": 24}.items()
}
TOKENS = {"vocab_size": TINY_VOCABULARY, "bos_token_id": 1, "eos_token_id": 1, "pad_token_id": 0}


class Exported(nn.Module):
    """Takes and gives plain tensors. `call` takes the network and the inputs by name, and a decoder's cache."""

    def __init__(self, network, call, inputs):
        super().__init__()
        self.network, self.call, self.inputs = network, call, inputs

    def forward(self, *tensors):
        named = dict(zip(self.inputs.shapes(), tensors, strict=True))
        if not self.inputs.cache:
            return self.call(self.network, **named)
        cache = hf.DynamicCache()
        for layer in range(self.inputs.cache[0]):
            cache.update(named.pop(f"past.{layer}.key"), named.pop(f"past.{layer}.value"), layer)
        logits = self.call(self.network, cache, **named)
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


def load(kind, published, tiny_config, full):
    return kind.from_pretrained(published, dtype=torch.float32) if full else kind(tiny_config)


def vit(full):
    config = hf.ViTConfig(image_size=16, patch_size=4, initializer_range=0.3, **BERT_SIZES)
    network = load(hf.ViTForImageClassification, "google/vit-base-patch16-224", config, full)
    return network, lambda network, pixels: network(pixels).logits


def mobilenet_v3(full):
    rows = [(8, 3, 16, 8, True, "RE", 1), (8, 5, 24, 16, True, "HS", 2)]
    blocks = [mobilenetv3.InvertedResidualConfig(*row, dilation=1, width_mult=1) for row in rows]
    network = mobilenet_v3_large() if full else mobilenetv3.MobileNetV3(blocks, 16, num_classes=10)
    return calibrate(network, torch.randn(4, 3, 64, 64)), lambda network, pixels: network(pixels)


def detr(full):
    stages = {"hidden_sizes": [8], "depths": [1], "layer_type": "basic", "out_features": ["stage1"]}
    config = hf.DetrConfig(backbone_config=hf.ResNetConfig(embedding_size=8, **stages), num_queries=5, **BART_SIZES)

    def call(network, pixels):
        found = network(pixels)
        return torch.cat([found.logits, found.pred_boxes], -1)

    return load(hf.DetrForObjectDetection, "facebook/detr-resnet-50", config, full), call


def next_tokens(network, cache, **inputs):
    return network(past_key_values=cache, use_cache=True, **inputs).logits


def gpt2(full):
    config = hf.GPT2Config(n_embd=16, n_layer=1, n_head=2, n_inner=24, n_positions=64, initializer_range=0.3, **TOKENS)
    return load(hf.GPT2LMHeadModel, "distilbert/distilgpt2", config, full), next_tokens


def llama(full):
    sizes = BERT_SIZES | {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = hf.LlamaConfig(initializer_range=0.3, **sizes, **TOKENS)
    return load(hf.LlamaForCausalLM, "HuggingFaceTB/SmolLM2-135M-Instruct", config, full), next_tokens


def t5(full):
    buckets = {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 20}
    config = hf.T5Config(d_model=16, d_kv=8, d_ff=24, num_layers=1, num_heads=2, **buckets, **TOKENS)
    return load(hf.T5ForConditionalGeneration, "google-t5/t5-small", config, full)


def t5_encoder(full):
    return t5(full).encoder, lambda network, **inputs: network(**inputs)[0]


def next_tokens_after_encoder(network, cache, input_ids, encoded, encoder_mask=None):
    caches = hf.EncoderDecoderCache(cache, hf.DynamicCache())
    return next_tokens(
        network, caches, decoder_input_ids=input_ids, encoder_outputs=(encoded,), attention_mask=encoder_mask
    )


def t5_decoder(full):
    return t5(full), next_tokens_after_encoder


def whisper(full):
    lengths = {"num_mel_bins": 8, "max_source_positions": 10, "max_target_positions": 64}
    config = hf.WhisperConfig(decoder_start_token_id=1, **lengths, **BART_SIZES, **TOKENS)
    return load(hf.WhisperForConditionalGeneration, "openai/whisper-tiny", config, full)


def whisper_encoder(full):
    return whisper(full).model.encoder, lambda network, pixels: network(pixels)[0]


def whisper_decoder(full):
    return whisper(full), next_tokens_after_encoder


NETWORKS = [vit, mobilenet_v3, detr, gpt2, llama, t5_encoder, t5_decoder, whisper_encoder, whisper_decoder]


def check_export(network, path, inputs):
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    with torch.no_grad():
        expected = network(*map(torch.from_numpy, inputs.values()))
    expected = expected[0] if isinstance(expected, tuple) else expected
    error = (torch.from_numpy(session.run(["y"], inputs)[0]) - expected).norm() / expected.norm()
    if not error <= 1e-4:
        raise SystemExit(f"{path} differs from the PyTorch model that it was exported from (relative error {error:g})")


def export(name, path, full):
    torch.manual_seed(0)
    inputs = ARCHITECTURES[name][full]
    [make] = [make for make in NETWORKS if make.__name__ == name.replace("-", "_")]
    network = Exported(*make(full), inputs).eval()
    shapes = inputs.shapes()
    axes = {port: {i: dim for i, dim in enumerate(shape) if isinstance(dim, str)} for port, shape in shapes.items()}
    # Only the newer exporter can follow the library's attention masks.
    if inputs.tokens or name == "detr":
        options = {"dynamo": True, "dynamic_shapes": (tuple(axes.values()),), "external_data": False}
    else:
        options = {"dynamo": False, "dynamic_axes": axes}
    example = tuple(map(torch.from_numpy, inputs.sample(2, 5, past=3).values()))
    outputs = ["y", *(f"present.{part}" for part in inputs.cached())]
    torch.onnx.export(network, example, path, input_names=list(shapes), output_names=outputs, verbose=False, **options)

    model = strip_metadata(onnx.load(path))
    # The exporter may name a dim by a formula of the others.
    for port in model.graph.input:
        for axis, dim in axes[port.name].items():
            port.type.tensor_type.shape.dim[axis].dim_param = dim
    onnx.save(model, path)
    check_export(network, path, inputs.sample(1, 7, past=2, source=4))


def export_full(name):
    folder = zoo.FOLDER / name
    draft = folder.with_suffix(".partial")
    draft.mkdir(parents=True, exist_ok=True)
    export(name, draft / "model.onnx", full=True)
    shutil.rmtree(folder, ignore_errors=True)
    draft.rename(folder)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in [word for word in sys.argv[1:] if word != "--full"] or ARCHITECTURES:
        if "--full" in sys.argv:
            export_full(name)
        else:
            export(name, TINY_FOLDER / f"{name}.onnx", full=False)
