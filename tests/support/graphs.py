"""Writes ONNX models for tests, a line for each node."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from support.cli import dim_flags


def onnx_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Model:
    """Operators are methods that return their output's name:

        model = Model()
        x = model.input("x", ["batch", 4])
        model.output(model.Relu(model.MatMul(x, model.weight(4, 3))), "y")
        model.save(path)

    An operand that is not a name becomes an initializer (Python floats as f32, ints as i64), and None is left out.
    """

    def __init__(self, opset=17, seed=0):
        self.opset = opset
        self.dims = {}
        self.random = np.random.default_rng(seed)
        self.nodes, self.inputs, self.outputs, self.initializers = [], [], [], []
        self.makers = {}

    def dim(self, name, least, greatest):
        self.dims[name] = (least, greatest)
        return name

    def dim_flags(self):
        return dim_flags(**{name: f"{least}..{greatest}" for name, (least, greatest) in self.dims.items()})

    def sizes(self, count):
        """Values for the dims: all least, all greatest, then random ones, `count` sets in all."""
        ends = [{name: ends[i] for name, ends in self.dims.items()} for i in (0, 1)]
        drawn = [
            {name: int(self.random.integers(least, greatest + 1)) for name, (least, greatest) in self.dims.items()}
            for _ in range(count - 2)
        ]
        return ends + drawn if self.dims else [{}]

    def input(self, name, shape, dtype=np.float32, low=-2, high=2, values=None):
        """feeds() gives it `values`, or draws them from [low, high)."""
        self.inputs.append(helper.make_tensor_value_info(name, onnx_type(dtype), shape))

        def make(dims):
            sizes = [dims[size] if isinstance(size, str) else size for size in shape]
            if values is not None:
                return np.array(values, dtype).reshape(sizes)
            if dtype is bool:
                return np.asarray(self.random.random(sizes) < 0.5)
            draw = self.random.uniform if np.dtype(dtype).kind == "f" else self.random.integers
            return np.asarray(draw(low, high, sizes)).astype(dtype)

        self.makers[name] = make
        return name

    def feeds(self, **dims):
        return {name: make(dims) for name, make in self.makers.items()}

    def constant(self, value):
        array = np.asarray(value)
        if array.dtype == np.float64 and not isinstance(value, np.ndarray | np.generic):
            array = array.astype(np.float32)
        name = f"constant_{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(array, name))
        return name

    def weight(self, *shape, low=-1, high=1, dtype=np.float32):
        return self.constant(self.random.uniform(low, high, shape).astype(dtype))

    def node(self, operator, *operands, outputs=1, name=None, **attributes):
        name = f"{operator}_{len(self.nodes)}" if name is None else name
        inputs = ["" if x is None else x if isinstance(x, str) else self.constant(x) for x in operands]
        results = [f"{operator}_{len(self.nodes)}_{i}" for i in range(outputs)]
        self.nodes.append(helper.make_node(operator, inputs, results, name, **attributes))
        return results[0] if outputs == 1 else results

    def __getattr__(self, operator):
        if not operator[0].isupper():
            raise AttributeError(operator)
        return lambda *operands, **attributes: self.node(operator, *operands, **attributes)

    def with_list(self, operator, x, name, values, since, **attributes):
        """For a list that was an attribute before opset `since`, and has been the second input from then on."""
        if values is None:
            return self.node(operator, x, **attributes)
        if self.opset < since:
            return self.node(operator, x, **attributes, **{name: values})
        return self.node(operator, x, np.array(values, np.int64), **attributes)

    def output(self, value, name=None):
        if name is not None:
            self.nodes.append(helper.make_node("Identity", [value], [name], f"{name}_identity"))
        self.outputs.append(onnx.ValueInfoProto(name=name or value))

    def keep(self, *values):
        """Makes each value an output."""
        for value in values:
            self.output(value)

    def proto(self):
        graph = helper.make_graph(self.nodes, "test", self.inputs, self.outputs, self.initializers)
        opsets = {node.domain: 1 for node in self.nodes} | {"": self.opset}
        return helper.make_model(
            graph, opset_imports=[helper.make_opsetid(*pair) for pair in opsets.items()], ir_version=10
        )

    def save(self, path, external_data=None):
        """`external_data` names a file beside the model, which takes every initializer."""
        options = {"save_as_external_data": True, "location": external_data, "size_threshold": 0}
        onnx.save(self.proto(), path, **(options if external_data else {}))
        return path
