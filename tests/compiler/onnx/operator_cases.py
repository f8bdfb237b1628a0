"""Models that use the operators in many forms, one function for each family. Each node kept is an output."""

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

INT64_MAX = 2**63 - 1
INT64_MIN = -(2**63)
SPECIAL = [0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2.5, -2.5, np.inf, -np.inf, np.nan]


def present(m, names):
    """Those of the operators that the model's opset has."""
    return [name for name in names.split() if onnx.defs.has(name, m.opset)]


def unary_math(m):
    x = m.input("x", [m.dim("n", 1, 5), 19])
    within_one = m.input("within_one", [40], low=-0.99, high=0.99)
    above_one = m.input("above_one", [40], low=1, high=50)
    tiny = m.input("tiny", [40], low=-1e-6, high=1e-6)
    special = m.input("special", [len(SPECIAL)], values=SPECIAL)
    m.keep(*(m.node(op, x) for op in present(m, "Abs Neg Exp Erf Tanh Sin Cos Sinh Cosh Asinh Atan Reciprocal")))
    m.keep(*(m.node(op, within_one) for op in present(m, "Asin Acos Atanh Tan")))
    m.keep(*(m.node(op, above_one) for op in present(m, "Log Sqrt Acosh")))
    m.keep(*(m.node(op, tiny) for op in present(m, "Sinh Asinh Atanh Asin Atan")))
    m.keep(*(m.node(op, special) for op in present(m, "Floor Ceil Round IsNaN IsInf Atan Asin Log Sqrt Exp Sinh")))
    if m.opset >= 10:
        m.keep(m.Sign(x), m.IsInf(special, detect_negative=0))


def binary_math(m):
    x = m.input("x", [m.dim("n", 1, 5), 1, 7])
    y = m.input("y", [3, 7], low=0.5, high=2)
    m.keep(*(m.node(op, x, y) for op in present(m, "Add Sub Mul Div Less Greater LessOrEqual GreaterOrEqual")))
    m.keep(m.Pow(y, x), m.Pow(x, 2.0), m.Pow(x, [[[[3.0]]]]), m.Pow(y, -0.5))
    m.keep(*(m.node(op, y, m.weight(3, 7), m.weight(3, 7)) for op in ("Min", "Max", "Sum", "Mean")))
    if m.opset < 11:
        m.keep(m.Clip(x, min=-0.5, max=1.0), m.Clip(x, max=0.25))
    else:
        m.keep(m.Clip(x, -0.5, 1.0), m.Clip(x, None, m.input("limit", [])), m.Clip(x, 1.0, -1.0), m.Mod(x, y, fmod=1))
        m.keep(m.Where(m.Less(x, y), x, y))


def integers_and_logic(m):
    a = m.input("a", [4, 9], np.int64, -50, 50)
    b = m.input("b", [9], np.int64, values=[1, -1, 2, -2, 3, -3, 7, -7, 40])
    p, q = m.input("p", [4, 9], bool), m.input("q", [9], bool)
    x = m.input("x", [4, 9], low=-100, high=100)
    m.keep(m.Div(a, b), m.Mul(a, b), m.Abs(a), m.Equal(a, b), m.And(p, q), m.Or(p, q), m.Xor(p, q), m.Not(p))
    m.keep(*(m.Cast(x, to=to) for to in (TensorProto.INT8, TensorProto.INT64, TensorProto.BOOL, TensorProto.FLOAT16)))
    m.keep(*(m.Cast(a, to=to) for to in (TensorProto.UINT8, TensorProto.DOUBLE, TensorProto.BOOL)))
    if m.opset >= 13:
        m.keep(m.Mod(a, b), m.Mod(a, b, fmod=1), m.Pow(a, 3), m.Max(a, b), m.Sign(a), m.Clip(a, -5, 9))
        bits, amounts = m.input("bits", [20], np.uint8, 0, 256), m.input("amounts", [20], np.uint8, 0, 8)
        m.keep(m.BitShift(bits, amounts, direction="LEFT"), m.BitShift(bits, amounts, direction="RIGHT"))
    if m.opset >= 18:
        m.keep(m.BitwiseAnd(a, b), m.BitwiseOr(a, b), m.BitwiseXor(a, b), m.BitwiseNot(a), m.BitwiseNot(bits))
        m.keep(m.CastLike(p, x))


def activations(m):
    x = m.input("x", [m.dim("n", 1, 4), 3, 11], low=-6, high=6)
    far = m.input("far", [4], values=[-200, -30, 30, 200])
    plain = "Relu LeakyRelu Elu Selu Celu Sigmoid HardSigmoid HardSwish Softplus Softsign Mish Gelu Swish Dropout"
    m.keep(*(m.node(op, x) for op in present(m, plain)))
    m.keep(m.Sigmoid(far), m.Softplus(far), m.Elu(far), m.PRelu(x, m.weight(3, 1)))
    m.keep(m.LeakyRelu(x, alpha=0.3), m.Selu(x, alpha=2.0, gamma=0.5), m.HardSigmoid(x, alpha=0.3, beta=0.1))
    if m.opset >= 10:
        m.keep(m.ThresholdedRelu(x, alpha=0.5), m.Shrink(x, bias=0.5, lambd=1.5))
    if m.opset >= 20:
        m.keep(m.Gelu(x, approximate="tanh"), *m.Dropout(x, 0.5, False, outputs=2))


def reductions(m):
    x = m.input("x", [m.dim("n", 1, 4), 5, m.dim("width", 1, 40)], low=0.5, high=1.5)
    forms = [([-1 if m.opset >= 11 else 2], 1), ([0, 2], 0), ([1], 1), (None, 0)]
    for i, op in enumerate(present(m, "ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2")):
        for axes, keep in (forms[i % 4], forms[(i + 1) % 4]):
            m.keep(m.with_list(op, x, "axes", axes, 13 if op == "ReduceSum" else 18, keepdims=keep))
    m.keep(*(m.with_list(op, x, "axes", [1], 18) for op in ("ReduceLogSum", "ReduceLogSumExp", "ReduceSumSquare")))
    ties = m.Floor(m.Mul(x, 3.0))
    m.keep(m.ArgMax(ties, axis=2), m.ArgMin(ties, axis=1, keepdims=0), m.Hardmax(ties, axis=1))
    m.keep(m.Softmax(x), m.Softmax(x, axis=1), m.LogSoftmax(x, axis=2))
    if m.opset >= 13:
        m.keep(m.ArgMax(ties, axis=-1, select_last_index=1), m.ReduceSum(x, noop_with_empty_axes=1))
        m.keep(m.CumSum(x, -1), m.CumSum(m.Cast(ties, to=TensorProto.INT64), 1, exclusive=1, reverse=1))


def norms(m):
    x = m.input("x", [m.dim("n", 1, 3), 6, 4, 5], low=3, high=5)
    variance = m.weight(6, low=0.5, high=2)
    m.keep(m.BatchNormalization(x, m.weight(6), m.weight(6), m.weight(6), variance, epsilon=0.01))
    m.keep(m.InstanceNormalization(x, m.weight(6), m.weight(6)), m.LRN(x, size=3, alpha=0.1, beta=0.6, bias=2.0))
    m.keep(m.LpNormalization(x, axis=1, p=1), m.LpNormalization(x))
    if m.opset >= 13:
        m.keep(m.MeanVarianceNormalization(m.Sub(x, 4.0)))
    if m.opset >= 17:
        m.keep(m.LayerNormalization(x, m.weight(5)))
        m.keep(*m.LayerNormalization(x, m.weight(4, 5), m.weight(4, 5), axis=2, epsilon=0.1, outputs=3))
    if m.opset >= 21:
        m.keep(m.GroupNormalization(x, m.weight(6), m.weight(6), num_groups=2))
    if m.opset >= 23:
        m.keep(m.RMSNormalization(x, m.weight(5)))


def products(m):
    a = m.input("a", [m.dim("rows", 1, 20), 7])
    stack = m.input("stack", [2, 1, "rows", 7])
    vector = m.input("vector", [7])
    m.keep(m.MatMul(stack, m.input("other", [3, 7, 5])), m.MatMul(vector, m.weight(2, 7, 3)), m.MatMul(stack, vector))
    m.keep(
        m.Gemm(a, m.weight(9, 7), m.weight(9), transB=1), m.Gemm(a, a, m.weight(7, 1), transA=1, alpha=0.5, beta=2.0)
    )
    if m.opset >= 12:
        whole = m.input("whole", [4, 4], np.int32, -9, 9)
        m.keep(m.Gemm(a, m.weight(7, 3)), m.MatMul(whole, whole), m.Einsum(m.input("square", [4, 4]), equation="ii->i"))
        m.keep(m.Einsum(stack, stack, equation="...id,...jd->...ji"), m.Einsum(a, vector, equation="ij,k"))
        m.keep(m.Einsum(a, m.weight(7, 2, 3), m.weight(3, 5), equation="ab, bcd, de -> ea"))


def convolutions(m):
    x = m.input("x", [m.dim("n", 1, 2), 4, m.dim("height", 5, 12), 9])
    m.keep(m.Conv(x, m.weight(6, 4, 3, 3), m.weight(6), pads=[1, 0, 2, 1], strides=[2, 1]))
    m.keep(m.Conv(x, m.weight(6, 2, 2, 3), group=2, dilations=[2, 2]), m.Conv(x, m.weight(4, 1, 3, 3), group=4))
    m.keep(m.Conv(x, m.weight(3, 4, 2, 4), auto_pad="SAME_LOWER", strides=[2, 2]))
    m.keep(m.Conv(m.input("line", [2, 3, 17]), m.input("filters", [5, 3, 4]), auto_pad="SAME_UPPER"))
    m.keep(m.Conv(m.input("volume", [1, 2, 4, 5, 6]), m.weight(3, 2, 2, 3, 2), auto_pad="VALID"))
    m.keep(m.ConvTranspose(x, m.weight(4, 3, 3, 2), m.weight(6), group=2, strides=[2, 3], pads=[1, 0, 0, 2]))
    m.keep(m.ConvTranspose(x, m.weight(4, 2, 2, 2), strides=[2, 2], dilations=[1, 2], output_padding=[1, 0]))


def pools(m):
    x = m.input("x", [2, 3, m.dim("height", 5, 12), 9], low=-3, high=-1)
    window = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 1]}
    m.keep(m.MaxPool(x, **window), m.AveragePool(x, **window), m.AveragePool(x, **window, count_include_pad=1))
    m.keep(m.LpPool(x, **window, p=3), m.GlobalAveragePool(x), m.GlobalMaxPool(x))
    m.keep(m.AveragePool(x, kernel_shape=[2, 3], strides=[2, 2], auto_pad="SAME_UPPER"))
    if m.opset < 22:
        m.keep(m.GlobalLpPool(x))
    if m.opset >= 10:
        m.keep(m.MaxPool(x, **window, ceil_mode=1, dilations=[2, 1]), m.AveragePool(x, **window, ceil_mode=1))


def layouts(m):
    x = m.input("x", [m.dim("n", 1, 3), 8, 2, m.dim("width", 1, 6)])
    m.keep(m.Reshape(x, [0, -1, 4]), m.Flatten(x, axis=2), m.Flatten(x, axis=0), m.Transpose(x), m.Identity(x))
    m.keep(m.Transpose(x, perm=[0, 2, 3, 1]), m.Tile(x, [2, 1, 1, 3]), m.Concat(x, m.Relu(x), x, axis=3))
    spread = m.with_list("Unsqueeze", x, "axes", [0, 3], 13)
    m.keep(spread, m.with_list("Squeeze", spread, "axes", [3], 13))
    deep = m.DepthToSpace(x, blocksize=2)
    m.keep(deep, m.SpaceToDepth(m.Neg(deep), blocksize=2))
    m.keep(*m.with_list("Split", x, "split", [1, 7], 13, axis=1, outputs=2))
    if m.opset >= 11:
        m.keep(m.DepthToSpace(x, blocksize=2, mode="CRD"), m.Expand(spread, [2, 1, 1, 3, 1, 1]))
    m.keep(*m.Split(x, axis=1, outputs=3, num_outputs=3) if m.opset >= 18 else m.Split(x, axis=1, outputs=2))


def indexing(m):
    x = m.input("x", [m.dim("n", 3, 6), 5, 4])
    picks = m.input("picks", [2, m.dim("count", 1, 3)], np.int64, -3 if m.opset >= 11 else 0, 3)
    m.keep(m.Gather(x, picks, axis=1), m.Gather(x, 2), m.Gather(x, [[0, 1], [2, 3]], axis=2), m.Gather(x, [2, 0, 1]))
    for mode in ["constant", "reflect", "edge"] + (["wrap"] if m.opset >= 19 else []):
        m.keep(m.with_list("Pad", m.Exp(x), "pads", [2, 0, 1, 1, 3, 0], 11, mode=mode))
    if m.opset < 10:
        m.keep(m.Slice(x, starts=[1, -3], ends=[INT64_MAX, -1], axes=[0, 2]))
    if m.opset < 11:
        return
    m.keep(m.Slice(x, [-1, 1], [INT64_MIN, 100], [0, 1], [-2, 3]), m.Gather(x, -1))
    m.keep(m.Pad(x, [1, -1, 0, 0, 2, -2], 1.5), m.Pad(x, [0, 1, 0, 0, 0, 1], m.input("fill", [])))
    m.keep(m.GatherElements(x, m.input("each", [3, 2, 4], np.int32, -5, 5), axis=1))
    m.keep(m.GatherND(x, m.input("pairs", [6, 2], np.int64, -3, 3)), m.OneHot(picks, 3, [0.5, 2.0], axis=1))
    if m.opset >= 14:
        m.keep(m.GatherND(x, m.input("rows", ["n", 2, 1], np.int64, 0, 5), batch_dims=1))
        m.keep(m.Trilu(x), m.Trilu(x, m.input("k", [], np.int64, -2, 3), upper=0), m.EyeLike(m.Flatten(x), k=1))


def sizes(m):
    """The shape arithmetic that exporters write."""
    x = m.input("x", [m.dim("batch", 1, 4), m.dim("seq", 1, 9), 12])
    shape = m.Shape(x)
    m.keep(shape, m.Size(x))
    if m.opset < 11:
        return
    batch, seq, width = (m.Gather(shape, [axis]) for axis in range(3))
    heads = m.Reshape(x, m.Concat(batch, seq, [3], m.Div(width, 3), axis=0))
    m.keep(m.Div(heads, m.Sqrt(m.Cast(m.Slice(m.Shape(heads), [-1], [INT64_MAX]), to=TensorProto.FLOAT))))
    m.keep(m.Mul(x, m.Sqrt(m.Cast(seq, to=TensorProto.FLOAT))), m.Reshape(x, m.Concat(m.Mul(batch, seq), [-1], axis=0)))
    wanted = m.Concat(batch, [-1], seq, [-1], axis=0)
    ones = m.ConstantOfShape(m.Shape(wanted), value=numpy_helper.from_array(np.array([1])))
    m.keep(m.Expand(m.weight(1, 2, 1, 3), m.Where(m.Equal(wanted, m.Neg(ones)), ones, wanted)))
    length = m.Gather(shape, 1)
    m.keep(m.Gather(m.weight(9, 4), m.Range(0, length, 1)), m.Range(length, -4, -3), m.ConstantOfShape(shape))
    m.keep(m.Range(0.5, m.Cast(length, to=TensorProto.FLOAT), 1.5), m.Slice(m.weight(1, 9), [0], seq, [1]))
    m.keep(m.Range(0.0, 0.3, 0.1), m.Constant(value=numpy_helper.from_array(np.float32([[1, 2], [3, 4]]))))
    if m.opset >= 15:
        m.keep(m.Shape(x, start=-2), m.Constant(value_ints=[3, 1]), m.Constant(value_float=2.5))


def resizing(m):
    x = m.input("x", [1, 2, m.dim("height", 2, 7), 5])
    if m.opset < 11:
        m.keep(*(m.Upsample(x, scales=[1.0, 1.0, 2.0, 3.0], mode=mode) for mode in ("nearest", "linear")))
        return
    unused = np.float32([])
    floor = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    m.keep(m.Resize(x, unused, [1.0, 1.0, 2.0, 3.0], **floor), m.Resize(x, unused, [1.0, 1.0, 1.5, 0.6]))
    real_sizes = m.Cast(m.Slice(m.Shape(x), [2], [4]), to=TensorProto.FLOAT)
    doubled = m.Concat([1, 2], m.Cast(m.Floor(m.Mul(real_sizes, 2.0)), to=TensorProto.INT64), axis=0)
    scales = unused if m.opset < 13 else None
    m.keep(m.Resize(x, unused, scales, doubled, mode="linear"), m.Resize(x, unused, scales, [1, 2, 9, 4], mode="cubic"))
    if m.opset >= 19:
        m.keep(m.Resize(x, None, None, [3], axes=[2], mode="linear", coordinate_transformation_mode="align_corners"))


def half_precision(m):
    x = m.input("x", [m.dim("n", 1, 4), 600], np.float16, 100, 140)
    weights = m.weight(600, 16, dtype=np.float16)
    m.keep(m.Softmax(x), m.with_list("ReduceMean", x, "axes", [1], 18), m.MatMul(x, weights), m.Add(x, x))
    if m.opset >= 17:
        m.keep(m.LayerNormalization(x, m.weight(600, dtype=np.float16)))


FAMILIES = [
    unary_math,
    binary_math,
    integers_and_logic,
    activations,
    reductions,
    norms,
    products,
    convolutions,
    pools,
    layouts,
    indexing,
    sizes,
    resizing,
    half_precision,
]
