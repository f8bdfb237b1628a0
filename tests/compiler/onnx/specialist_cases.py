"""As operator_cases.py, for the operators of detection, speech, text and training graphs."""

import itertools

import numpy as np
from onnx import TensorProto


def losses(m):
    n, width = m.dim("n", 2, 5), m.dim("width", 3, 9)
    scores, labels = m.input("scores", [n, 21, width], low=-30, high=30), m.input("labels", [n, width], np.int64, 0, 21)
    weights = m.weight(21, low=0.1)
    m.keep(*m.SoftmaxCrossEntropyLoss(scores, labels, weights, ignore_index=3, outputs=2))
    m.keep(m.NegativeLogLikelihoodLoss(scores, labels, reduction="none"))
    m.keep(m.NegativeLogLikelihoodLoss(scores, m.Sub(labels, 1), weights, ignore_index=-1, reduction="sum"))


def training_norms(m):
    x = m.input("x", [m.dim("n", 2, 4), 3, 7])
    vectors = [m.weight(3, low=0.5) for _ in range(4)]
    m.keep(*m.BatchNormalization(x, *vectors, training_mode=1, momentum=0.8, outputs=3))
    m.keep(*m.Dropout(x, 0.0, True, outputs=2))


def filtered_resizing(m):
    x = m.input("x", [1, 2, m.dim("height", 3, 23), 11])
    m.keep(m.Resize(x, None, None, [1, 2, 5, 4], mode="cubic", antialias=1, exclude_outside=1, cubic_coeff_a=-0.5))
    m.keep(m.Resize(x, None, [1.0, 1.0, 0.5, 0.3], mode="linear", antialias=1))
    m.keep(m.Resize(x, None, [1.0, 1.0, 2.0, 0.7], mode="cubic", exclude_outside=1))


def fitted_resizing(m):
    x = m.input("x", [1, 2, m.dim("height", 3, 23), 11])
    for policy in ("not_larger", "not_smaller"):
        m.keep(m.Resize(x, None, None, [7, 9], axes=[2, 3], mode="linear", keep_aspect_ratio_policy=policy))
    roi = m.input("roi", [8], values=[0, 0, -0.2, 0.15, 1, 1, 0.85, 1.3])
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 7.0}
    m.keep(m.Resize(x, roi, None, [1, 2, 5, 6], mode="linear", **crop))


def grid_sampling(m):
    n = m.dim("n", 1, 2)
    x, grid = m.input("x", [n, 3, m.dim("height", 2, 9), 6]), m.input("grid", [n, 4, m.dim("points", 1, 19), 2], high=4)
    modes = itertools.product(["linear", "nearest", "cubic"], ["zeros", "border", "reflection"], [0, 1])
    m.keep(*(m.GridSample(x, grid, mode=a, padding_mode=b, align_corners=c) for a, b, c in modes))


def warping(m):
    n = m.dim("n", 1, 2)
    x = m.input("x", [n, 3, m.dim("height", 2, 9), 6])
    m.keep(m.GridSample(x, m.AffineGrid(m.input("theta", [n, 2, 3], low=-1, high=1), m.Shape(x))))
    volume = m.input("volume", [n, 2, 3, 4, 5])
    grid = m.AffineGrid(m.input("turn", [n, 3, 4]), m.Shape(volume), align_corners=1)
    m.keep(m.GridSample(volume, grid, padding_mode="reflection", align_corners=1))


def regions(m):
    x, count = m.input("x", [2, 3, m.dim("height", 4, 14), 9]), m.dim("regions", 1, 12)
    corner = m.input("corner", [count, 2], low=-6, high=16)
    boxes = m.Concat(corner, m.Add(corner, m.input("extent", [count, 2], low=0, high=40)), axis=1)
    operands = [x, boxes, m.input("images", [count], np.int64, 0, 2)]
    bins = {"output_height": 3, "output_width": 2, "spatial_scale": 0.5}
    m.keep(m.RoiAlign(*operands, **bins), m.RoiAlign(*operands, **bins, sampling_ratio=2))
    m.keep(m.RoiAlign(*operands, mode="max", sampling_ratio=3, coordinate_transformation_mode="output_half_pixel"))
    image = m.Cast(m.Unsqueeze(operands[2], [1]), to=TensorProto.FLOAT)
    m.keep(m.MaxRoiPool(x, m.Concat(image, boxes, axis=1), pooled_shape=[3, 2], spatial_scale=0.5))


def deformed_convolutions(m):
    n, height = m.dim("n", 1, 2), m.dim("height", 3, 8)
    operands = [m.input("x", [n, 4, height, 7]), m.weight(10, 2, 3, 2), m.input("offsets", [n, 24, height, 3])]
    window = {"pads": [1, 0, 1, 1], "strides": [1, 2], "dilations": [1, 2], "group": 2, "offset_group": 2}
    m.keep(m.DeformConv(*operands, m.weight(10), m.input("mask", [n, 12, height, 3]), **window))


def windows(m):
    x = m.input("x", [2, 3, m.dim("height", 4, 9), 6])
    filters = m.weight(3, 2, 3, 4)
    m.keep(
        *(m.ConvTranspose(x, filters, strides=[2, 3], auto_pad=pad) for pad in ("SAME_UPPER", "SAME_LOWER", "VALID"))
    )
    m.keep(m.ConvTranspose(m.input("fixed", [1, 3, 4, 5]), filters, strides=[2, 3], output_shape=[8, 17]))
    window = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1], "dilations": [1, 2]}
    for order in (0, 1):
        m.keep(*m.MaxPool(m.Floor(x), **window, storage_order=order, outputs=2))
    columns = m.input("columns", [m.dim("n", 1, 3), 12, 20])
    m.keep(m.Col2Im(columns, [7, 6], [3, 2], strides=[2, 1], pads=[1, 0, 1, 1], dilations=[1, 2]))


def rearranging(m):
    batch = m.dim("batch", 1, 4)
    x, lengths = m.input("x", [m.dim("time", 5, 12), batch, 3]), m.input("lengths", [batch], np.int64, 1, 6)
    m.keep(m.CenterCropPad(x, [8, 6], axes=[0, -1]), m.ReverseSequence(x, lengths))
    m.keep(m.ReverseSequence(m.Transpose(x, perm=[1, 0, 2]), lengths, batch_axis=0, time_axis=1))


def recurrent_layer(m, operator, x, gates, directions, *rest, **attributes):
    weights = [m.weight(directions, 5 * gates, 4), m.weight(directions, 5 * gates, 5), m.weight(directions, 10 * gates)]
    m.keep(*m.node(operator, x, *weights, *rest, hidden_size=5, outputs=3 if operator == "LSTM" else 2, **attributes))


def recurrent_layers(m):
    x = m.input("x", [m.dim("time", 1, 6), m.dim("batch", 1, 3), 4])
    recurrent_layer(m, "LSTM", x, 4, 2, direction="bidirectional")
    recurrent_layer(m, "GRU", x, 3, 1, linear_before_reset=1)


def recurrent_options(m):
    batch = m.dim("batch", 1, 9)
    x, lengths = m.input("x", [4, batch, 4]), m.input("lengths", [batch], np.int32, 0, 5)
    h, c = m.input("h", [2, batch, 5]), m.input("c", [2, batch, 5])
    both = {"direction": "bidirectional"}
    recurrent_layer(m, "LSTM", x, 4, 2, lengths, h, c, m.weight(2, 15), **both, clip=0.7)
    recurrent_layer(m, "LSTM", x, 4, 1, input_forget=1, direction="reverse")
    recurrent_layer(m, "GRU", x, 3, 2, lengths, h, **both, clip=1.5)
    # ONNX Runtime's RNN crashes on an empty sequence.
    recurrent_layer(m, "RNN", x, 1, 2, m.Max(lengths, np.int32(1)), h, **both, activations=["Relu", "Softsign"])
    functions = {"activation_alpha": [0.3, 0.8, 0.1], "activation_beta": [0.4, 1.5]}
    recurrent_layer(m, "LSTM", x, 4, 1, activations=["HardSigmoid", "ScaledTanh", "LeakyRelu"], **functions)


def transforms(m):
    n = m.dim("n", 1, 5)
    real, pairs = m.input("real", [n, m.dim("samples", 2, 21), 1]), m.input("pairs", [n, 30, 3, 2])
    m.keep(m.DFT(real, onesided=1), m.DFT(pairs, None, 1, inverse=1), m.DFT(pairs, 7))


def spectrograms(m):
    signal = m.input("signal", [m.dim("n", 1, 2), m.dim("samples", 400, 2000), 1])
    power = m.ReduceSumSquare(m.STFT(signal, 160, m.HannWindow(400)), [3], keepdims=0)
    m.keep(m.MatMul(power, m.MelWeightMatrix(40, 400, 16000, 20.0, 7600.0)))
    size = m.Squeeze(m.Shape(signal, start=1, end=2))
    m.keep(m.HammingWindow(size, periodic=0), m.BlackmanWindow(size))


def algebra(m):
    m.keep(
        m.Det(m.input("matrices", [m.dim("n", 1, 3), 4, 4])), m.Det(m.input("singular", [2, 2], values=[0, 1, 0, 2]))
    )
    base = m.input("base", [30], np.int64, -9, 10)
    m.keep(m.Pow(base, m.input("exponent", [30], np.int32, 0, 15)))
    m.keep(m.Pow(m.Add(m.Abs(base), 1), m.input("real", [5, 1], values=[-2, 0, 1.3, 2.7, 3])))
    m.keep(
        m.Pow(m.input("units", [2], np.int32, values=[1, -1]), m.input("far", [3, 1], np.int64, values=[-3, 64, 99]))
    )


def text(m):
    tokens = m.input("tokens", [m.dim("n", 1, 3), m.dim("length", 2, 40)], np.int32, 0, 3)
    pool = {"pool_int64s": [2, 0, 0, 1, 1, 1, 2, 0, 0, 1, 2], "ngram_counts": [0, 2, 8]}
    pool |= {"ngram_indexes": [5, 0, 1, 3, 2, 4], "weights": [0.5, 1.0, 2.0, 3.0, 4.0, 5.0], "max_gram_length": 3}
    m.keep(m.TfIdfVectorizer(tokens, **pool, mode="TFIDF", min_gram_length=1, max_skip_count=2))
    m.keep(m.TfIdfVectorizer(tokens, **pool, mode="IDF", min_gram_length=2, max_skip_count=0))


def half_precision_outputs(m):
    """Every output keeps the input's dtype, not only the first."""
    x, labels = m.input("x", [3, 2, 4], np.float16), m.input("labels", [3, 4], np.int64, 0, 2)
    weights = [m.weight(1, 20, 4, dtype=np.float16), m.weight(1, 20, 5, dtype=np.float16)]
    m.keep(*m.LSTM(x, *weights, hidden_size=5, outputs=3), *m.SoftmaxCrossEntropyLoss(x, labels, outputs=2))


def forms_of_opset_7(m):
    m.opset = 7
    x = m.input("x", [m.dim("n", 1, 3), 3, 4])
    m.keep(m.BatchNormalization(x, *(m.weight(3, 4, low=0.5) for _ in range(4)), spatial=0))


def forms_of_opset_10(m):
    m.opset = 10
    x = m.input("x", [2, 3, m.dim("height", 4, 9), 10])
    m.keep(m.Resize(x, [1.0, 1.0, 1.5, 0.6]), m.Shrink(m.input("counts", [20], np.int32, -9, 9), bias=1.5, lambd=3.0))
    m.keep(m.RoiAlign(x, [[0.5, 1.0, 7.0, 3.5], [2.0, 2.0, 2.2, 2.1]], [1, 0], output_height=2, output_width=3))


def forms_of_opset_11(m):
    m.opset = 11
    x, unused = m.input("x", [1, 2, m.dim("height", 4, 9), 10]), np.float32([])
    m.keep(m.Resize(x, unused, unused, [1, 2, 7, 3], coordinate_transformation_mode="tf_half_pixel_for_nn"))


SPECIALIST_FAMILIES = [
    losses,
    training_norms,
    filtered_resizing,
    fitted_resizing,
    grid_sampling,
    warping,
    regions,
    deformed_convolutions,
    windows,
    rearranging,
    recurrent_layers,
    recurrent_options,
    transforms,
    spectrograms,
    algebra,
    text,
    half_precision_outputs,
    forms_of_opset_7,
    forms_of_opset_10,
    forms_of_opset_11,
]
