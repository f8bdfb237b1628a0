"""Transformers of a few layers, with named weights, for the tests of many devices."""

import numpy as np

from support.graphs import Model


def _weight(model, name, *shape):
    model.weight(*shape, low=-(shape[0] ** -0.5), high=shape[0] ** -0.5)
    model.initializers[-1].name = name
    return name


def _heads(model, x, heads):
    return model.Transpose(model.Reshape(x, [0, 0, heads, -1]), perm=[0, 2, 1, 3])


def _attend(model, queries, keys, values, mask=None):
    scores = model.MatMul(queries, model.Transpose(keys, perm=[0, 1, 3, 2]))
    mixed = model.MatMul(model.Softmax(scores if mask is None else model.Add(scores, mask)), values)
    return model.Reshape(model.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, -1])


def encoder_block(hidden=128, heads=4):
    """As BERT's, over x[batch, seq, hidden]."""
    model = Model()

    def linear(name, x, width_in, width_out):
        product = model.MatMul(x, _weight(model, f"{name}.weight", width_in, width_out), name=name)
        return model.Add(product, _weight(model, f"{name}.bias", width_out))

    def add_and_norm(x, y):
        return model.LayerNormalization(model.Add(x, y), model.weight(hidden), model.weight(hidden))

    x = model.input("x", [model.dim("batch", 1, 8), model.dim("seq", 1, 16), hidden])
    mixed = _attend(model, *(_heads(model, linear(name, x, hidden, hidden), heads) for name in "qkv"))
    x = add_and_norm(x, linear("out", mixed, hidden, hidden))
    inner = model.Relu(linear("up", x, hidden, 4 * hidden))
    model.output(add_and_norm(x, linear("down", inner, 4 * hidden, hidden)), "y")
    return model


class Llama(Model):
    """RMS norms, rotary positions, grouped queries, a gated MLP, a key-value cache, and a tied head."""

    HEADS, GROUPS, HEAD_SIZE, VOCABULARY, MOST_TOKENS = 8, 4, 8, 96, 32
    HIDDEN = HEADS * HEAD_SIZE

    def __init__(self, layers=4):
        super().__init__()
        ids = self.input("ids", [self.dim("batch", 1, 12), self.dim("seq", 1, 8)], np.int64, 0, self.VOCABULARY)
        cache = ["batch", self.GROUPS, self.dim("past", 0, 24), self.HEAD_SIZE]
        pasts = [[self.input(f"past.{layer}.{part}", cache) for part in "kv"] for layer in range(layers)]
        past, seq = (self.Gather(self.Shape(tensor), axis) for tensor, axis in ((pasts[0][0], 2), (ids, 1)))
        self.positions = self.Range(past, self.Add(past, seq), 1)
        is_later = self.Less(self.Unsqueeze(self.positions, [1]), self.Range(0, self.Add(past, seq), 1))
        self.mask = self.Where(is_later, -np.inf, 0.0)
        angles = np.outer(np.arange(self.MOST_TOKENS), np.tile(0.5 ** np.arange(self.HEAD_SIZE // 2), 2))
        self.waves = [self.Gather(wave(angles).astype(np.float32), self.positions) for wave in (np.cos, np.sin)]

        table = _weight(self, "embedding", self.VOCABULARY, self.HIDDEN)
        x = self.Gather(table, ids)
        for layer in range(layers):
            x = self.Add(x, self.attention(layer, self.norm(x), pasts[layer]))
            x = self.Add(x, self.mlp(layer, self.norm(x)), name=f"{layer}.result")
        self.output(self.MatMul(self.norm(x), self.Transpose(table)), "logits")

    def linear(self, name, x, width_in, width_out):
        return self.MatMul(x, _weight(self, f"{name}.weight", width_in, width_out), name=name)

    def norm(self, x):
        size = self.Sqrt(self.Add(self.ReduceMean(self.Mul(x, x), axes=[-1]), 1e-6))
        return self.Mul(self.Div(x, size), self.weight(self.HIDDEN, low=1, high=2))

    def rotate(self, x):
        first, second = self.Split(x, axis=3, outputs=2)
        return self.Add(
            self.Mul(x, self.waves[0]), self.Mul(self.Concat(self.Neg(second), first, axis=3), self.waves[1])
        )

    def attention(self, layer, x, pasts):
        queries, keys, values = (
            _heads(self, self.linear(f"{layer}.{name}", x, self.HIDDEN, heads * self.HEAD_SIZE), heads)
            for name, heads in (("q", self.HEADS), ("k", self.GROUPS), ("v", self.GROUPS))
        )
        repeated = []
        for part, past, new in zip("kv", pasts, (self.rotate(keys), values), strict=True):
            present = self.Concat(past, new, axis=2)
            self.output(present, f"present.{layer}.{part}")
            copies = self.Expand(self.Unsqueeze(present, [2]), [1, 1, self.HEADS // self.GROUPS, 1, 1])
            repeated.append(self.Reshape(copies, [0, self.HEADS, -1, self.HEAD_SIZE]))
        mixed = _attend(self, self.rotate(queries), *repeated, self.mask)
        return self.linear(f"{layer}.out", mixed, self.HIDDEN, self.HIDDEN)

    def mlp(self, layer, x):
        gate, up = (self.linear(f"{layer}.{name}", x, self.HIDDEN, 3 * self.HIDDEN) for name in ("gate", "up"))
        return self.linear(
            f"{layer}.down", self.Mul(self.Mul(gate, self.Sigmoid(gate)), up), 3 * self.HIDDEN, self.HIDDEN
        )
