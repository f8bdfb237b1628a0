"""PyTorch as a peer in build and start times: torch.`compile` with a warm cache, or an `aotinductor` package."""

import os
import sys
from typing import Any

# Whatever a start would import is imported here, outside its time.
import timm  # noqa: F401
import torch
import torch._inductor.compile_fx
import torchvision  # noqa: F401
from safetensors.numpy import load_file
from transformers import BertModel, ViTForImageClassification  # noqa: F401

import cases
import exports
import peer
import zoo
from process import HERE


class Logits(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self, classifier: Any) -> None:
        super().__init__()
        self.classifier = classifier

    def forward(self, pixels: Any) -> Any:
        return self.classifier(pixels).logits


def network_of(model: str) -> Any:
    """With the weights of the exported model, whose outputs check it."""
    torch.manual_seed(0)
    if model in cases.ARCHITECTURES:
        sys.path.append(str(HERE.parents[1] / "tests/models"))
        from make_architectures import mobilenet_v3, vit

        return Logits(vit(full=True)[0]) if model == "vit" else mobilenet_v3(full=True)[0]
    return exports.text_network(model) if model in zoo.TEXT_MODELS else exports.image_network(model)


def arguments_of(inputs: zoo.Tensors) -> tuple[Any, ...]:
    names = zoo.TEXT_INPUTS if len(inputs) > 1 else list(inputs)
    return tuple(torch.from_numpy(inputs[name]) for name in names)


def configure(job: peer.Job) -> None:
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = job.file("cache")
    torch._inductor.config.cpp.vec_isa_ok = True  # or each process spends seconds on probes of the CPU
    torch.set_num_threads(job.threads)
    torch.set_grad_enabled(False)


def build_package(network: Any, job: peer.Job) -> None:
    """For the same ranges as Preheat's program."""
    inputs, shapes = load_file(job.inputs), None
    if job.model in zoo.TEXT_MODELS:
        axes = {0: torch.export.Dim("batch", min=1, max=8), 1: torch.export.Dim("length", min=1, max=512)}
        inputs, shapes = zoo.sample_inputs(job.model, 2, 128), [axes] * len(zoo.TEXT_INPUTS)
    program = torch.export.export(network, arguments_of(inputs), dynamic_shapes=shapes)
    torch._inductor.aoti_compile_and_package(program, package_path=job.file("model.pt2"))


def prepare(job: peer.Job) -> peer.Prepared:
    configure(job)
    network, name = network_of(job.model).eval(), f"PyTorch {torch.__version__.partition('+')[0]}"
    if job.setting == "aotinductor":
        return peer.Prepared(name, build=peer.timed(build_package, network, job)[1])
    torch.save(network, job.file("network.pt"))
    load(job)(load_file(job.inputs))
    return peer.Prepared(name)


def load(job: peer.Job) -> peer.Run:
    configure(job)
    if job.setting == "aotinductor":
        # The C++ loader itself, without the checks of the CPU that aoti_load_package() adds.
        package = torch._C._aoti.AOTIModelPackageLoader(job.file("model.pt2"), "model", False, 1, -1)
        return lambda inputs: {"output": package.run(list(arguments_of(inputs)))[0].numpy()}
    compiled = torch.compile(torch.load(job.file("network.pt"), mmap=True, weights_only=False))
    return lambda inputs: {"output": compiled(*arguments_of(inputs)).numpy()}


if __name__ == "__main__":
    peer.main(prepare, load)
