"""Attention, rotary embeddings and the fused operators of com.microsoft, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto

from support.graphs import Model
from support.interpreter import RefusedError
from support.oracle import Oracle, assert_matches

I32 = TensorProto.INT32


def microsoft(m, operator, *operands, **attributes):
    return m.node(operator, *operands, domain="com.microsoft", **attributes)


def decoder_dims(m):
    return m.dim("batch", 1, 3), m.dim("seq", 1, 5), m.dim("past", 0, 6)


def flags(m, *lengths):
    """[batch, sum of lengths] of 0 and 1. The first is 1, so that each query sees a key."""
    parts = [m.input(f"flags_{length}", ["batch", length], np.int32, low=0, high=2) for length in lengths]
    return m.Pad(m.Slice(m.Concat(*parts, axis=1), [1], [99], [1]), [0, 1, 0, 0], np.int32(1))


def standard(m):
    batch, seq, past = decoder_dims(m)
    q, k, v = m.input("q", [batch, seq, 16]), m.input("k", [batch, seq, 8]), m.input("v", [batch, seq, 6])
    cache = m.input("past_k", [batch, 2, past, 4]), m.input("past_v", [batch, 2, past, 3])
    positions = m.input("positions", [batch, seq], np.int64, low=0, high=9)
    q = m.RotaryEmbedding(q, m.weight(9, 2), m.weight(9, 2), positions, num_heads=4)
    m.keep(*m.Attention(q, k, v, None, *cache, q_num_heads=4, kv_num_heads=2, is_causal=1, outputs=3))


def standard_forms(m):
    batch, seq, keys = m.dim("batch", 1, 3), m.dim("seq", 1, 5), m.dim("keys", 1, 7)
    q, k = m.input("q", [batch, 2, seq, 8]), m.input("k", [batch, 1, keys, 8])
    # Some queries see no key.
    m.keep(m.Attention(q, k, k, m.input("mask", [batch, 1, seq, keys], bool)))
    m.keep(m.Attention(q, k, k, m.input("bias", [seq, keys]), softcap=2.0, scale=0.3))
    m.keep(m.Attention(q, k, k, None, None, None, m.input("lengths", [batch], np.int64, low=1, high=2)))
    cos, sin = m.input("cos", [batch, seq, 2]), m.input("sin", [batch, seq, 2])
    m.keep(m.RotaryEmbedding(q, cos, sin, rotary_embedding_dim=4, interleaved=1))


def bert(m):
    batch, seq = m.dim("batch", 1, 3), m.dim("seq", 1, 6)
    ids, types = (m.input(name, [batch, seq], np.int32, low=0, high=n) for name, n in [("ids", 9), ("types", 2)])
    tables = [m.weight(rows, 8) for rows in (9, 6, 2)]
    inputs = [ids, types, *tables, m.weight(8), m.weight(8), flags(m, seq)]
    x, lengths, total = microsoft(m, "EmbedLayerNormalization", *inputs, outputs=3)
    y = microsoft(m, "Attention", x, m.weight(8, 24), m.weight(24), lengths, num_heads=2)
    y, _, _, skip = microsoft(m, "SkipLayerNormalization", y, x, m.weight(8), m.weight(8), m.weight(8), outputs=4)
    y = microsoft(m, "BiasGelu", microsoft(m, "FusedMatMul", y, m.weight(5, 8), transB=1, alpha=0.5), m.weight(5))
    y = microsoft(m, "QuickGelu", microsoft(m, "FastGelu", microsoft(m, "Gelu", y), m.weight(5)))
    m.keep(y, lengths, total, skip)


def fused_forms(m):
    batch, seq = m.dim("batch", 1, 3), m.dim("seq", 1, 6)
    x = m.input("x", [batch, seq, 8])
    m.keep(microsoft(m, "FastGelu", x), microsoft(m, "QuickGelu", x, alpha=1.0))
    m.keep(microsoft(m, "SkipLayerNormalization", x, m.input("skip", [seq, 8]), m.weight(8), epsilon=0.1))
    m.keep(microsoft(m, "SkipSimplifiedLayerNormalization", x, x, m.weight(8), m.weight(8), epsilon=0.1))
    half, scale = m.Cast(x, to=TensorProto.FLOAT16), m.weight(8, dtype=np.float16)
    m.keep(microsoft(m, "SkipLayerNormalization", half, half, scale, scale))
    ids, positions = m.input("ids", [batch, seq], np.int32, 0, 9), m.input("positions", [1, seq], np.int32, 0, 6)
    inputs = [ids, None, m.weight(9, 8), m.weight(6, 8), None, m.weight(8), m.weight(8), None, positions]
    m.keep(*microsoft(m, "EmbedLayerNormalization", *inputs, outputs=2))
    a, b = m.input("a", [4, 2, 3, seq]), m.input("b", [5, 2, 3, 4])
    m.keep(microsoft(m, "FusedMatMul", a, b, transA=1, transB=1, transBatchA=1, transBatchB=1))
    m.keep(microsoft(m, "FusedMatMul", m.weight(8), x, transA=1, transB=1))


def gpt2(m):
    batch, seq, past = decoder_dims(m)
    x, cache = m.input("x", [batch, seq, 6]), m.input("cache", [2, batch, 2, past, 4])
    inputs = [x, m.weight(6, 24), m.weight(24), flags(m, past, seq), cache]
    m.keep(*microsoft(m, "Attention", *inputs, num_heads=2, unidirectional=1, outputs=2))


def projecting_forms(m):
    batch, seq = m.dim("batch", 1, 3), m.dim("seq", 3, 6)
    x, weights = m.input("x", [batch, seq, 6]), (m.weight(6, 20), m.weight(20))
    ends, starts = m.input("ends", [batch], np.int32, 2, 4), m.input("starts", [batch], np.int32, 0, 2)
    pairs, bias = m.input("pairs", [batch, seq, seq], np.int32, 0, 2), m.input("bias", [1, 2, seq, seq])
    sizes = {"num_heads": 2, "qkv_hidden_sizes": [8, 8, 4]}
    m.keep(microsoft(m, "Attention", x, *weights, m.Concat(ends, starts, axis=0), scale=0.7, **sizes))
    m.keep(microsoft(m, "Attention", x, *weights, pairs, None, bias, mask_filter_value=-3.0, **sizes))


def multi_head(m):
    batch, seq, past = decoder_dims(m)
    q, k, v = (m.input(name, [batch, seq, 8]) for name in "qkv")
    cache = [m.input(name, [batch, 2, past, 4]) for name in ("past_k", "past_v")]
    q = microsoft(m, "RotaryEmbedding", q, m.input("first", [1], np.int64, 0, 4), m.weight(9, 2), m.weight(9, 2))
    inputs = [q, k, v, m.weight(24), flags(m, past, seq), None, *cache]
    m.keep(*microsoft(m, "MultiHeadAttention", *inputs, num_heads=2, unidirectional=1, outputs=3))


def multi_head_forms(m):
    batch, seq, keys = m.dim("batch", 1, 3), m.dim("seq", 1, 5), m.dim("keys", 2, 7)
    q, k, v = m.input("q", [batch, seq, 8]), m.input("k", [batch, keys, 8]), m.input("v", [batch, keys, 6])
    lengths, bias = m.input("lengths", [batch], np.int32, 1, 3), m.input("bias", [batch, 1, seq, keys])
    m.keep(microsoft(m, "MultiHeadAttention", q, k, v, m.weight(22), lengths, bias, num_heads=2, scale=0.7))
    cached = m.input("cached", [batch, 2, keys, 4])
    m.keep(microsoft(m, "MultiHeadAttention", q, cached, cached, m.weight(24), num_heads=2))
    positions = m.input("positions", [batch, keys], np.int64, 0, 9)
    m.keep(microsoft(m, "RotaryEmbedding", cached, positions, m.weight(9, 2), m.weight(9, 2), interleaved=1))
    part = {"num_heads": 1, "rotary_embedding_dim": 6}
    m.keep(microsoft(m, "RotaryEmbedding", k, positions, m.weight(9, 3), m.weight(9, 3), **part))


def cache_and_lengths(m, heads, size):
    """A past, the last position of each sequence and the total length, as exporters work them out from a mask."""
    mask = flags(m, "past", "seq")
    total = m.Cast(m.Gather(m.Shape(mask), 1), to=I32)
    last = m.Expand(m.Sub(total, np.int32(1)), m.Shape(mask, end=1))
    return [*(m.input(name, ["batch", heads, "past", size]) for name in ("past_k", "past_v")), last, total]


def llama(m):
    # ONNX Runtime takes several tokens after a past only in a batch of one.
    batch, seq, _ = m.dim("batch", 1, 1), m.dim("seq", 1, 5), m.dim("past", 0, 6)
    x = m.input("x", [batch, seq, 64])
    inputs = [m.SimplifiedLayerNormalization(x, m.weight(64), epsilon=1e-3), None, None, *cache_and_lengths(m, 1, 16)]
    options = {"num_heads": 2, "kv_num_heads": 1, "do_rotary": 1, "outputs": 3}
    y, *present = microsoft(m, "GroupQueryAttention", *inputs, m.weight(11, 8), m.weight(11, 8), **options)
    y, _, _, skip = microsoft(m, "SkipSimplifiedLayerNormalization", y, m.Neg(m.Abs(y)), m.weight(32), outputs=4)
    m.keep(y, skip, *present)


def group_query_forms(m):
    batch, seq, past = m.dim("batch", 1, 1), m.dim("seq", 1, 5), m.dim("past", 0, 6)
    q, k, v = m.input("q", [batch, seq, 128]), m.input("k", [batch, seq, 64]), m.input("v", [batch, seq, 64])
    state = cache_and_lengths(m, 2, 32)
    angles, positions = (m.weight(20, 8), m.weight(20, 8)), m.input("positions", [batch, seq], np.int64, 0, 9)
    bias = m.Concat(*(m.input(f"bias_{keys}", [1, 4, seq, keys]) for keys in (past, seq)), axis=3)

    def attend(*more, **attributes):
        heads = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3}
        m.keep(*microsoft(m, "GroupQueryAttention", q, k, v, *state, *more, **heads, **attributes))

    attend(local_window_size=3, scale=0.1)
    attend(smooth_softmax=1)
    attend(None, None, None, bias, m.weight(4), softcap=1.5)
    attend(*angles, positions, do_rotary=1, rotary_interleaved=1)


def group_query_padded(m):
    """A prompt that is padded at its end, and a step in a cache longer than its sequences, which differ in length."""
    batch = m.dim("batch", 1, 3)
    cache = [m.input(name, [batch, 1, 7, 16]) for name in ("past_k", "past_v")]
    last, angles = m.input("last", [batch], np.int32, 0, 4), (m.weight(8, 8), m.weight(8, 8))
    options = {"num_heads": 2, "kv_num_heads": 1, "do_rotary": 1, "outputs": 3}
    step, prompt = m.input("step", [batch, 1, 64]), m.input("prompt", [batch, 4, 64])
    m.keep(*microsoft(m, "GroupQueryAttention", step, None, None, *cache, last, np.int32(4), *angles, **options))
    y, *present = microsoft(m, "GroupQueryAttention", prompt, *[None] * 4, last, np.int32(4), *angles, **options)
    is_token = m.LessOrEqual(np.arange(4, dtype=np.int32).reshape(4, 1), m.Unsqueeze(last, [1, 2]))
    m.keep(m.Where(is_token, y, 0.0), *present)


LAYERS = [standard, bert, gpt2, multi_head, llama]
FORMS = [standard_forms, fused_forms, projecting_forms, multi_head_forms, group_query_forms, group_query_padded]


def cases(family, path, count):
    """The model, and inputs with their outputs. Where there is a past, a whole prompt without one is among them."""
    model = Model(24)
    family(model)
    oracle, sizes = Oracle(model.save(path)), model.sizes(count)
    if "past" in model.dims:
        sizes.append(sizes[1] | {"past": 0})
    return model, [(inputs, oracle(inputs)) for inputs in (model.feeds(**each) for each in sizes)]


@pytest.mark.parametrize("family", LAYERS + FORMS)
def test_interpreted(interpreter, path, family):
    model, samples = cases(family, path, 5)
    for inputs, expected in samples:
        assert_matches(interpreter.run(path, inputs, model.dims), expected)


@pytest.mark.parametrize("family", [*LAYERS, *(pytest.param(form, marks=pytest.mark.models) for form in FORMS)])
def test_compiled(preheat, path, family, target):
    model, samples = cases(family, path, 3)
    preheat.call("build", path, "--target", target, *model.dim_flags())
    for inputs, expected in samples:
        assert_matches(preheat.run(path, inputs, "--target", target, "--require-hit"), expected)


@pytest.mark.parametrize(
    ("operator", "shapes", "attributes", "named"),
    [
        ("Attention", [[1, 2, 4], [4, 12]], {"do_rotary": 1}, "do_rotary=1"),
        ("Attention", [[1, 2, 4], [4, 12]], {"past_present_share_buffer": 1}, "past_present_share_buffer=1"),
        ("Attention", [[1, 2, 4], [4, 12], [12], [1, 1, 2, 2]], {}, "a mask of 4 axes"),
        ("Attention", [[1, 2, 4], [4, 12], [12], [5]], {}, "3 * batch + 2"),
        ("MultiHeadAttention", [[1, 2, 2, 3, 4]], {}, "packing"),
        ("GroupQueryAttention", [[1, 2, 48]], {"k_quant_type": "PER_TENSOR"}, "k_quant_type"),
        ("RotaryEmbedding", [[1, 2, 4]], {"is_packed_batching": 1}, "is_packed_batching=1"),
    ],
)
def test_other_forms_are_refused_by_name(interpreter, path, operator, shapes, attributes, named):
    m = Model()
    m.keep(microsoft(m, operator, *(m.input(f"x{i}", x) for i, x in enumerate(shapes)), num_heads=2, **attributes))
    with pytest.raises(RefusedError) as refusal:
        interpreter.graph(m.save(path))
    assert named in str(refusal.value) and "is not supported" in str(refusal.value)
