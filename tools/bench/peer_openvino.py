"""OpenVINO as a peer, from its model cache: with the model's `dynamic` shapes, or `fixed` to those of the inputs."""

import importlib
import itertools
import sys

from safetensors.numpy import load_file

import cases
import peer
from zoo import Tensors

# Its model converter, which nothing here uses, reports each import to a server.
sys.modules["openvino.tools.ovc"] = sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
openvino = importlib.import_module("openvino")


def prepare(job: peer.Job) -> peer.Prepared:
    model = openvino.Core().read_model(job.path)
    if job.setting == "fixed":
        model.reshape({name: list(x.shape) for name, x in load_file(job.inputs).items()})
    openvino.save_model(model, job.file("model.xml"), compress_to_fp16=False)
    load(job)
    return peer.Prepared(f"OpenVINO {openvino.__version__.partition('-')[0]}")


def load(job: peer.Job) -> peer.Run:
    settings = {
        "CACHE_DIR": job.file("cache"),
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": job.threads,
        "ENABLE_HYPER_THREADING": True,  # or it may use fewer threads than the others
    }
    compiled = openvino.Core().compile_model(job.file("model.xml"), "CPU", settings)
    # Of an output's names, a decoder needs the one that pairs it with an input.
    names = [min(port.names, key=lambda name: not name.startswith("present.")) for port in compiled.outputs]
    # With two requests in turn, one step's outputs are the next one's inputs, uncopied.
    requests = itertools.cycle([compiled.create_infer_request() for _ in range(2 if job.model == cases.DECODER else 1)])

    def run(inputs: Tensors) -> Tensors:
        outputs = next(requests).infer(inputs, share_inputs=True, share_outputs=True)
        return dict(zip(names, outputs.to_tuple(), strict=True))

    return run


if __name__ == "__main__":
    peer.main(prepare, load)
