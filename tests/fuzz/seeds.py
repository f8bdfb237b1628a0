"""The valid files that the fuzzer starts from, each written by the library or command that users would use."""

import io
import itertools
import json
import tempfile
from hashlib import sha256
from pathlib import Path

import numpy as np
import onnx
import safetensors.numpy
from operator_cases import FAMILIES
from random_control import BOOL, FLOAT, INT64, subgraph

from support.cli import ROOT, Preheat
from support.graphs import Model

DTYPES = ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?"]
SHAPES = [(), (5,), (2, 3), (2, 1, 4), (3, 0)]


def arrays():
    return [np.arange(np.prod(shape, dtype=int)).astype(dtype).reshape(shape) for dtype in DTYPES for shape in SHAPES]


def npy_files():
    for i, array in enumerate(arrays()):
        file = io.BytesIO()
        saved = array.astype(array.dtype.newbyteorder("<>"[i // 2 % 2]), order="CF"[i % 2])
        np.lib.format.write_array(file, saved, version=(1 + i % 3, 0))
        yield file.getvalue()


def safetensors_files():
    for first in range(len(SHAPES) * len(DTYPES)):
        tensors = {f"layer/{i} é": array for i, array in enumerate(arrays()[first::17])}
        yield safetensors.numpy.save(tensors, metadata={"format": "np"} if first % 2 else None)


def one_model_for_each_output(model):
    graph = model.graph
    for output in graph.output:
        needed, nodes = {output.name}, []
        for node in reversed(graph.node):
            if needed.intersection(node.output):
                node.ClearField("name")  # changing it would change nothing
                nodes.insert(0, node)
                needed.update(node.input)
        inputs, constants = ([x for x in values if x.name in needed] for values in (graph.input, graph.initializer))
        part = onnx.helper.make_graph(nodes, "", inputs, [output], constants)
        yield onnx.helper.make_model(part, opset_imports=model.opset_import, ir_version=model.ir_version)


def with_named_axes(model):
    proto = model.proto()
    for value in proto.graph.input:
        for axis in value.type.tensor_type.shape.dim:
            if axis.dim_value > 1:
                axis.dim_param = f"size{axis.dim_value}"
    return proto


def with_constant_inputs(model):
    proto = model.proto()
    feeds = model.feeds(**model.sizes(2)[0])
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in feeds.items())
    del proto.graph.input[:]
    return proto


def onnx_files():
    """Every form of every operator that the tests know, and one model with external data."""
    for opset, form in [(9, Model.proto), (18, with_named_axes), (21, with_constant_inputs), (24, Model.proto)]:
        for family in FAMILIES:
            model = Model(opset)
            family(model)
            yield from (part.SerializeToString() for part in one_model_for_each_output(form(model)))
    yield (ROOT / "tests/models/tiny/resnet-torchscript.onnx").read_bytes()


def branching_model():
    """Has dims, a check, weights, an arena and, on CUDA, events."""
    model = Model()
    x = model.input("x", [model.dim("n", 1, 8), 4])
    z = model.input("z", [model.dim("k", 2, 9), 4])
    left, right = (model.MatMul(value, model.weight(4, 4)) for value in (x, z))
    model.keep(model.Add(left, right), model.Slice(x, [1], [99], [0], [2]))
    return model


def with_length(data):
    return bytes(len(data) >> shift & 0x7F | (0x80 if shift < 28 else 0) for shift in range(0, 35, 7)) + data


def add_work_for_the_host(model):
    """A measure, a loop, a state and, on CUDA, a segment. Gives the options that those need."""
    model.keep(model.NonZero("x"))
    body = subgraph(model, lambda i, go, x: [go, model.Neg(x)], INT64, BOOL, FLOAT)
    model.keep(model.Loop(20, np.array(True), "z", body=body))
    model.output(model.Concat(model.input("past", [model.dim("p", 0, 9), 4]), "x", axis=0), "present")
    model.keep(model.SoftThreshold(model.Neg("x"), model.weight(4), domain="com.example"))
    return ["--state", "present=past", "--custom-op", "spec.json"]


def program_files():
    """Each program is followed by its code, as field 100."""
    spec = json.loads((ROOT / "examples/custom_op/soft_threshold.json").read_text())
    spec["c"]["file"] = str(ROOT / "examples/custom_op" / spec["c"]["file"])
    del spec["cuda"]
    for target, uses_host in itertools.product(("cpu", "cuda:sm_80"), (False, True)):
        with tempfile.TemporaryDirectory() as folder:
            preheat, model = Preheat(folder), branching_model()
            Path(folder, "spec.json").write_text(json.dumps(spec))
            options = add_work_for_the_host(model) if uses_host else []
            preheat.call(
                "build", model.save(Path(folder, "model.onnx")), "--target", target, *model.dim_flags(), *options
            )
            stored = [path.read_bytes() for path in preheat.store.glob("*/blobs/**/*") if path.is_file()]
        (code,) = (blob for blob in stored if blob.startswith(b"\x7fELF"))
        (program,) = (blob for blob in stored if sha256(code).hexdigest().encode() in blob and b"dense" in blob)
        yield program + b"\xa2\x06" + with_length(code)
    yield from rank_program_files(trains=False)
    yield from rank_program_files(trains=True)


def rank_program_files(trains):
    """One rank of each stage of a pipeline that also splits its batch."""
    model = Model()
    x = model.input("x", [model.dim("n", 2, 8), 4])
    for _ in range(2):
        x = model.Relu(model.MatMul(x, model.weight(4, 4)))
    model.keep(*([x] if trains else (model.Neg(model.ReduceMax(value, axes=[0])) for value in (x, model.Exp(x)))))
    with tempfile.TemporaryDirectory() as folder:
        preheat = Preheat(folder)
        options = ["--target", "cpu", "--mesh", "data=2", "--stages", 2, *model.dim_flags()]
        if trains:
            loss, optimizer = {"type": "cross_entropy", "output": x}, {"type": "adamw", "sharded": True}
            Path(folder, "train.json").write_text(json.dumps({"loss": loss, "trainable": "*", "optimizer": optimizer}))
            options += ["--train", "train.json", "--micro-batches", 2]
        preheat.call("build", model.save(Path(folder, "model.onnx")), *options)
        stored = sorted(path.read_bytes() for path in preheat.store.glob("*/blobs/**/*") if path.is_file())
    for code in (blob for blob in stored if blob.startswith(b"\x7fELF")):
        program = next(blob for blob in stored if sha256(code).hexdigest().encode() in blob)
        yield program + b"\xa2\x06" + with_length(code)


FIXTURES = ROOT / "tests/fixtures/format-1"


def package_files():
    return [path.read_bytes() for path in FIXTURES.glob("*.heat")]


def entry_files():
    """A variant, its entry, a manifest, a tag and the variant's program, as fields 1 to 5."""

    def contents(area):
        return [path.read_bytes() for path in sorted(FIXTURES.glob(f"*/v1/{area}/**/*")) if path.is_file()]

    for variant in contents("variants"):
        digest = sha256(variant).hexdigest().encode()
        entry = next(record for record in contents("entries") if digest in record)
        manifest = next(one for one in contents("manifests") if digest in one)
        program = next(
            blob for blob in contents("blobs") if sha256(blob).hexdigest().encode() in variant and b"dense" in blob
        )
        parts = [variant, entry[:-32], manifest, contents("tags")[0][:-32], program]
        yield b"".join(bytes([number << 3 | 2]) + with_length(part) for number, part in enumerate(parts, 1))


# For each of the fuzzer's targets: its seeds, and how many inputs take it a few seconds.
TARGETS = {
    "npy": (npy_files, 10_000),
    "safetensors": (safetensors_files, 2_000),
    "program": (program_files, 5_000),
    "package": (package_files, 2_000),
    "entry": (entry_files, 600),
    "onnx": (onnx_files, 3_000),
    "compile": (onnx_files, 500),
}
