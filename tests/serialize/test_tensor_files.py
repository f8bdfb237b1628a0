"""Files that NumPy writes go in, and safetensors' own reader takes what comes out."""

import itertools

import numpy as np
from numpy.lib.format import write_array
from safetensors.numpy import load_file

from support.graphs import Model

DTYPES = ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "b1"]


def test_every_dtype_version_axis_order_and_byte_order(preheat):
    forms = itertools.product([(1, 0), (2, 0), (3, 0)], "CF", "<>")
    model, arrays, flags = Model(), {}, []
    for name, (version, axis_order, byte_order) in zip(DTYPES, forms, strict=True):
        array = arrays[name] = (np.arange(24).reshape(2, 3, 4) % 7).astype(name)
        model.output(model.input(name, array.shape, array.dtype), f"{name}_out")
        with open(preheat.folder / f"{name}.npy", "wb") as file:
            write_array(file, array.astype(byte_order + name, order=axis_order), version)
        flags += ["--input", f"{name}={name}.npy"]

    path = model.save(preheat.folder / "model.onnx")
    preheat.call("run", path, "--target", "cpu", *flags, "--outputs", "out.safetensors")
    outputs = load_file(preheat.folder / "out.safetensors")
    for name, array in arrays.items():
        np.testing.assert_array_equal(outputs[f"{name}_out"], array, strict=True)
