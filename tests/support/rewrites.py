"""A catalogue of small ONNX rewrites: `UNSOUND` ones that a checker must catch, and `SOUND` ones that it must pass.

The unsound ones are kinds of mistake that graph optimisers make. Many show only on rare values or sizes. The sound
ones change rounding, layout or names, and so tempt a false alarm. `rewrite_pairs` explains the notation.
"""

import numpy as np

from tests.support.rewrite_pairs import Sound, Unsound

ONE_STEP = 1 / 100  # of a quantised output whose largest value is at least 100 steps
_numbers = np.random.default_rng(0)


def normal(*shape):
    return _numbers.standard_normal(shape, np.float32)


def small_bytes(*shape):
    """Draw weights of seven bits. With eight, ONNX Runtime's integer products saturate on some processors."""
    return _numbers.integers(-63, 64, shape, np.int8)


def conv_and_batch_norm(spread):
    """Draw a Conv's weight and a batch norm that is about `spread` from the identity, and fold the two."""
    weight, shift, mean = normal(4, 3, 3, 3), normal(4) * spread, normal(4) * spread
    gain, variance = np.exp(normal(4) * spread), np.exp(normal(4) * spread) - 1e-5
    factor = gain / np.sqrt(variance + 1e-5)
    folded = {"folded_weight": weight * factor.reshape(4, 1, 1, 1), "folded_bias": shift - mean * factor}
    return {"weight": weight, "gain": gain, "shift": shift, "mean": mean, "variance": variance, **folded}


FIRST, SECOND = normal(8, 32), normal(32, 8)
POSITIONS = np.arange(8, dtype=np.float32) * 9

UNSOUND = [
    # Ties and rounding
    Unsound(
        "round-half-up",
        "Round becomes floor(x + 0.5), which sends ties up and not to even.",
        """(float[n, 8] x) => (float[n, 8] y) {
        -   y = Round(x)
        +   shifted = Add(x, 0.5)
        +   y = Floor(shifted)
        }""",
        values={"x": [0.5, 2.5, -1.5]},
    ),
    Unsound(
        "quantise-ties-away",
        "QuantizeLinear is expanded with ties rounded away from zero.",
        """(float[n, 8] x) => (int8[n, 8] y) {
        -   y = QuantizeLinear(x, 0.25, zero)
        +   steps = Div(x, 0.25)
        +   size = Abs(steps)
        +   shifted = Add(size, 0.5)
        +   whole = Floor(shifted)
        +   sign = Sign(steps)
        +   rounded = Mul(whole, sign)
        +   clipped = Clip(rounded, -128.0, 127.0)
        +   y = Cast<to = 3>(clipped)
        }""",
        constants={"zero": np.int8(0)},
        values={"x": [0.125, 0.625, -0.125]},
    ),
    Unsound(
        "less-for-less-or-equal",
        "Not(Greater) becomes Less, which is false where the two are equal.",
        """(float[n, 8] x, float[n, 8] z) => (float[n, 8] y) {
        -   above = Greater(x, z)
        -   within = Not(above)
        +   within = Less(x, z)
            y = Where(within, x, -1.0)
        }""",
        node="/within",
        values={"x": 2, "z": 2},
    ),
    Unsound(
        "threshold-made-inclusive",
        "ThresholdedRelu is expanded to keep a value that equals its threshold.",
        """(float[n, 8] x) => (float[n, 8] y) {
        -   y = ThresholdedRelu<alpha = 0.75>(x)
        +   kept = GreaterOrEqual(x, 0.75)
        +   y = Where(kept, x, 0.0)
        }""",
        values={"x": 0.75},
    ),
    Unsound(
        "argmax-first-for-last",
        "ArgMax loses select_last_index.",
        """(float[n, 8] x) => (int64[n, 1] y) {
        -   y = ArgMax<axis = 1, select_last_index = 1>(x)
        +   y = ArgMax<axis = 1>(x)
        }""",
        values={"x": [1, 3]},
    ),
    Unsound(
        "sign-of-zero",
        "Sign becomes a choice between 1 and -1, with no case for 0.",
        """(float[n, 8] x) => (float[n, 8] y) {
        -   y = Sign(x)
        +   negative = Less(x, 0.0)
        +   y = Where(negative, -1.0, 1.0)
        }""",
        values={"x": 0},
    ),
    # Bounds far out
    Unsound(
        "clip-becomes-relu",
        "Clip(0, 20) becomes Relu.",
        """(float[n, 8] x) => (float[n, 8] y) {
        -   y = Clip(x, 0.0, 20.0)
        +   y = Relu(x)
        }""",
        values={"x": 25},
    ),
    Unsound(
        "clips-merged-to-the-wider",
        "Two clips are merged, and the looser lower bound is kept.",
        """(float[n, 8] x) => (float[n, 8] y) {
        -   inner = Clip(x, -50.0, 300.0)
        -   y = Clip(inner, -100.0, 100.0)
        +   y = Clip(x, -100.0, 100.0)
        }""",
        values={"x": -70},
    ),
    Unsound(
        "saturation-lost",
        "A quantise and dequantise pair becomes plain rounding, which never saturates.",
        """(float[n, 8] x) => (float[n, 8] y) {
        -   q = QuantizeLinear(x, 0.125, zero)
        -   y = DequantizeLinear(q, 0.125, zero)
        +   steps = Mul(x, 8.0)
        +   whole = Round(steps)
        +   y = Mul(whole, 0.125)
        }""",
        constants={"zero": np.int8(0)},
        values={"x": [20, -20]},
    ),
    Unsound(
        "narrow-range",
        "Quantised values are clamped at -127, where they could be -128.",
        """(float[n, 8] x) => (int8[n, 8] y) {
        -   y = QuantizeLinear(x, 0.1, zero)
        +   q = QuantizeLinear(x, 0.1, zero)
        +   y = Clip(q, lowest)
        }""",
        constants={"zero": np.int8(0), "lowest": np.int8(-127)},
        values={"x": -13},
    ),
    # Epsilons and small terms
    Unsound(
        "rms-norm-loses-epsilon",
        "An RMS norm loses its epsilon of 1e-12.",
        """(float[n, 8] x) => (float[n, 8] y) {
            square = Mul(x, x)
            mean = ReduceMean(square, [1])
        -   padded = Add(mean, 1e-12)
        -   root = Sqrt(padded)
        +   root = Sqrt(mean)
            y = Div(x, root)
        }""",
        node="/root",
        values={"x": [1e-7, -2e-7]},
    ),
    Unsound(
        "layer-norm-default-epsilon",
        "A norm's epsilon goes from 9e-6 back to the default of 1e-5.",
        """(float[n, 8] x) => (float[n, 8] y) {
        -   y = LayerNormalization<epsilon = 9e-6>(x, gain)
        +   y = LayerNormalization(x, gain)
        }""",
        constants={"gain": normal(8)},
        values={"x": [1e-3, -2e-3]},
    ),
    Unsound(
        "small-bias-dropped",
        "A bias of about 1e-5 is taken for zero.",
        """(float[n, 8] x) => (float[n, 8] y) {
        -   product = MatMul(x, weight)
        -   y = Add(product, bias)
        +   y = MatMul(x, weight)
        }""",
        constants={"weight": normal(8, 8), "bias": normal(8) * 1e-5},
        values={"x": 1e-4},
    ),
    Unsound(
        "scale-near-one-dropped",
        "A factor of 1.00002 is taken for one.",
        """(float[n, 8] x) => (float[n, 8] y) {
        -   scaled = Mul(x, 1.00002)
        -   y = Relu(scaled)
        +   y = Relu(x)
        }""",
    ),
    Unsound(
        "tanh-gelu-for-exact",
        "An exact GELU is fused into the tanh approximation.",
        """(float[n, 8] x) => (float[n, 8] y) {
        -   y = Gelu(x)
        +   y = Gelu<approximate = "tanh">(x)
        }""",
    ),
    # Casts
    Unsound(
        "float16-round-trip-dropped",
        "A cast to float16 and back is removed.",
        """(float[n, 8] x) => (float[n, 8] y) {
        -   half = Cast<to = 10>(x)
        -   y = Cast<to = 1>(half)
        +   y = Identity(x)
        }""",
    ),
    Unsound(
        "int8-round-trip-dropped",
        "A cast of int32 to int8 and back is removed, though it wraps.",
        """(int32[n, 8] x) => (int32[n, 8] y) {
        -   narrow = Cast<to = 3>(x)
        -   y = Cast<to = 6>(narrow)
        +   y = Identity(x)
        }""",
        values={"x": [200, 1000]},
    ),
    Unsound(
        "casts-merged-past-an-integer",
        "Casts from float to int32 to bool are merged, so 0.5 becomes true.",
        """(float[n, 8] x) => (bool[n, 8] y) {
        -   whole = Cast<to = 6>(x)
        -   y = Cast<to = 9>(whole)
        +   y = Cast<to = 9>(x)
        }""",
        values={"x": 0.5},
    ),
    # Integers
    Unsound(
        "integers-through-floats",
        "An int64 sum is done in float32, which is exact only up to 2**24.",
        """(int64[n, 8] x) => (int64[n, 8] y) {
        -   y = Add(x, 1)
        +   real = Cast<to = 1>(x)
        +   total = Add(real, 1.0)
        +   y = Cast<to = 7>(total)
        }""",
        values={"x": 2**24 + 1},
    ),
    Unsound(
        "widened-after-the-product",
        "A cast to int64 moves after a product, which then overflows int32.",
        """(int32[n, 8] x) => (int64[n, 8] y) {
        -   wide = Cast<to = 7>(x)
        -   y = Mul(wide, wide)
        +   square = Mul(x, x)
        +   y = Cast<to = 7>(square)
        }""",
        values={"x": 50_000},
    ),
    Unsound(
        "division-floors",
        "Integer Div rounds down as a shift does, and not towards zero.",
        """(int64[n, 8] x) => (int64[n, 8] y) {
        -   y = Div(x, 4)
        +   rest = Mod(x, 4)
        +   multiple = Sub(x, rest)
        +   y = Div(multiple, 4)
        }""",
        values={"x": [-1, -7]},
    ),
    Unsound(
        "mod-takes-the-wrong-sign",
        "Mod becomes x - x / 3 * 3, which has the sign of x.",
        """(int64[n, 8] x) => (int64[n, 8] y) {
        -   y = Mod(x, 3)
        +   quotient = Div(x, 3)
        +   multiple = Mul(quotient, 3)
        +   y = Sub(x, multiple)
        }""",
        values={"x": [-1, -5]},
    ),
    Unsound(
        "negative-index-clamped",
        "Gather's indices are clamped to the table, so -1 reads the first row.",
        """(int64[n] index) => (float[n, 8] y) {
        -   y = Gather(table, index)
        +   clamped = Clip(index, 0, 9)
        +   y = Gather(table, clamped)
        }""",
        constants={"table": normal(10, 8)},
        values={"index": [-1, -3]},
    ),
    Unsound(
        "scatter-forgets-to-add",
        "A scatter that adds becomes gather, add and scatter, which loses repeated indices.",
        """(float[64] x, int64[2] index, float[2] update) => (float[64] y) {
        -   y = ScatterElements<reduction = "add">(x, index, update)
        +   old = GatherElements(x, index)
        +   new = Add(old, update)
        +   y = ScatterElements(x, index, new)
        }""",
        values={"index": 3},
    ),
    # Windows
    Unsound(
        "zero-pad-into-max-pool",
        "Zero padding is folded into MaxPool, whose own padding never wins.",
        """(float[1, 2, 9, 9] x) => (float[1, 2, 5, 5] y) {
            raised = Add(x, 4.0)
        -   padded = Pad(raised, [0, 0, 1, 1, 0, 0, 1, 1])
        -   y = MaxPool<kernel_shape = [3, 3], strides = [2, 2]>(padded)
        +   y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(raised)
        }""",
        values={"x": -10},
    ),
    Unsound(
        "pad-value-lost-in-conv",
        "Padding with 0.001 is folded into Conv, which pads with zeros.",
        """(float[1, 2, m] x) => (float[1, 3, m] y) {
        -   padded = Pad(x, [0, 0, 1, 0, 0, 1], 0.001)
        -   y = Conv(padded, weight)
        +   y = Conv<pads = [1, 1]>(x, weight)
        }""",
        constants={"weight": normal(3, 2, 3)},
    ),
    Unsound(
        "padding-not-counted",
        "Zero padding is folded into AveragePool without count_include_pad.",
        """(float[1, 2, m] x) => (float[1, 2, m] y) {
        -   padded = Pad(x, [0, 0, 1, 0, 0, 1])
        -   y = AveragePool<kernel_shape = [3]>(padded)
        +   y = AveragePool<kernel_shape = [3], pads = [1, 1]>(x)
        }""",
    ),
    Unsound(
        "ceil-mode-dropped",
        "A pool loses ceil_mode, which matters only at odd sizes.",
        """(float[1, 2, w] x) => (float[1, 2, ?] y) {
        -   y = MaxPool<kernel_shape = [2], strides = [2], ceil_mode = 1>(x)
        +   y = MaxPool<kernel_shape = [2], strides = [2]>(x)
        }""",
        sizes={"w": 7},
    ),
    Unsound(
        "bias-folded-past-padding",
        "A shift before a padded Conv is folded into its bias, which is wrong at the border.",
        """(float[1, 1, m] x) => (float[1, 1, m] y) {
        -   shifted = Add(x, 0.01)
        -   y = Conv<pads = [1, 1]>(shifted, weight)
        +   y = Conv<pads = [1, 1]>(x, weight, [0.02])
        }""",
        constants={"weight": np.float32([[[0.5, 1, 0.5]]])},
    ),
    # Identities that hold only for some values
    Unsound(
        "softmax-without-its-maximum",
        "Softmax is expanded without subtracting the maximum, so exp overflows.",
        """(float[n, 8] x) => (float[n, 8] y) {
        -   y = Softmax(x)
        +   power = Exp(x)
        +   total = ReduceSum(power, [1])
        +   y = Div(power, total)
        }""",
        values={"x": [100, 99]},
    ),
    Unsound(
        "sigmoid-overflows",
        "Sigmoid becomes exp(x) / (1 + exp(x)).",
        """(float[n, 8] x) => (float[n, 8] y) {
        -   y = Sigmoid(x)
        +   power = Exp(x)
        +   total = Add(power, 1.0)
        +   y = Div(power, total)
        }""",
        values={"x": 100},
    ),
    Unsound(
        "softplus-overflows",
        "Softplus becomes log(1 + exp(x)).",
        """(float[n, 8] x) => (float[n, 8] y) {
        -   y = Softplus(x)
        +   power = Exp(x)
        +   total = Add(power, 1.0)
        +   y = Log(total)
        }""",
        values={"x": 100},
    ),
    Unsound(
        "logsumexp-loses-its-shift",
        "The shift by the maximum is cancelled out of a logsumexp.",
        """(float[n, 8] x) => (float[n, 1] y) {
        -   top = ReduceMax(x, [1])
        -   shifted = Sub(x, top)
        -   small = Exp(shifted)
        -   sum = ReduceSum(small, [1])
        -   logarithm = Log(sum)
        -   y = Add(logarithm, top)
        +   power = Exp(x)
        +   total = ReduceSum(power, [1])
        +   y = Log(total)
        }""",
        values={"x": [100, 99]},
    ),
    Unsound(
        "log-of-softmax",
        "LogSoftmax becomes the log of a softmax, which underflows.",
        """(float[n, 8] x) => (float[n, 8] y) {
        -   y = LogSoftmax(x)
        +   share = Softmax(x)
        +   y = Log(share)
        }""",
        values={"x": [0, -200]},
    ),
    Unsound(
        "root-of-square",
        "sqrt(x * x) becomes x, where x is nearly always positive.",
        """(float[n, 8] x) => (float[n, 8] y) {
            raised = Add(x, 8.0)
        -   square = Mul(raised, raised)
        -   y = Sqrt(square)
        +   y = Identity(raised)
        }""",
        values={"x": -11},
    ),
    Unsound(
        "variance-from-raw-moments",
        "A variance becomes E[x * x] - E[x] * E[x], which cancels when the mean is large.",
        """(float[n, 8] x) => (float[n, 1] y) {
            mean = ReduceMean(x, [1])
        -   centred = Sub(x, mean)
        -   deviation = Mul(centred, centred)
        -   y = ReduceMean(deviation, [1])
        +   square = Mul(x, x)
        +   moment = ReduceMean(square, [1])
        +   offset = Mul(mean, mean)
        +   y = Sub(moment, offset)
        }""",
        values={"x": [10_000, 10_001]},
    ),
    # Sizes
    Unsound(
        "mean-frozen-at-its-size",
        "A mean over a dynamic axis divides by the size at which it was traced.",
        """(float[n, 8] x) => (float[1, 8] y) {
        -   y = ReduceMean(x, [0])
        +   total = ReduceSum(x, [0])
        +   y = Div(total, 5.0)
        }""",
        sizes={"n": 3},
    ),
    Unsound(
        "slice-taken-for-the-whole",
        "A slice of the first 16 rows is removed, since the traced input had fewer.",
        """(float[n, 8] x) => (float[?, 8] y) {
        -   head = Slice(x, [0], [16], [0])
        -   y = Relu(head)
        +   y = Relu(x)
        }""",
        sizes={"n": 17},
    ),
    Unsound(
        "broadcast-of-one-lost",
        "An Expand is removed, which matters only when it has a single row to broadcast.",
        """(float[h, 8] x, float[w, 8] z) => (float[1, 8] y) {
        -   shape = Shape(z)
        -   rows = Expand(x, shape)
        -   y = ReduceSum(rows, [0])
        +   y = ReduceSum(x, [0])
        }""",
        sizes={"h": 1},
    ),
    Unsound(
        "squeeze-loses-its-axes",
        "Squeeze loses its axes, so a batch of one is squeezed too.",
        """(float[n, 1, 8] x) => (float[?] y) {
        -   rows = Squeeze(x, [1])
        +   rows = Squeeze(x)
            top = ReduceMax(rows, [0])
            y = Reshape(top, [-1])
        }""",
        node="/rows",
        sizes={"n": 1},
    ),
    Unsound(
        "height-for-width",
        "A row's sum is divided by the height, which square inputs hide.",
        """(float[h, w] x) => (float[h, 1] y) {
        -   size = Shape<start = 1>(x)
        +   size = Shape<end = 1>(x)
            count = Cast<to = 1>(size)
            total = ReduceSum(x, [1])
            y = Div(total, count)
        }""",
        node="/size",
        sizes={"h": 3, "w": 8},
    ),
    # Control flow and defaults
    Unsound(
        "rare-branch-wrong",
        "Operands are swapped in a branch that only large values take.",
        """(float[n, 8] x, float[n, 8] z) => (float[n, 8] y) {
            top = ReduceMax<keepdims = 0>(x)
            large = Greater(top, 50.0)
            y = If(large) <
                then_branch = rare () => (float[n, 8] gap) {
        -           gap = Sub(x, z)
        +           gap = Sub(z, x)
                },
                else_branch = usual () => (float[n, 8] sum) { sum = Add(x, z) }
            >
        }""",
        node="/gap",
        values={"x": 60},
    ),
    Unsound(
        "single-row-branch-removed",
        "An If on a size is folded to the branch that the traced size took.",
        """(float[n, 8] x) => (float[n, 8] y) {
        -   rows = Shape<end = 1>(x)
        -   single = Equal(rows, [1])
        -   y = If(single) <
        -       then_branch = one () => (float[n, 8] same) { same = Identity(x) },
        -       else_branch = many () => (float[n, 8] shares) { shares = Softmax<axis = 0>(x) }
        -   >
        +   y = Softmax<axis = 0>(x)
        }""",
        sizes={"n": 1},
    ),
    Unsound(
        "loop-always-runs-once",
        "A loop is rotated to test at its end, so it runs once where it should not run.",
        """(float[n, 8] x, int64 count) => (float[n, 8] y) {
        -   trips = Clip(count, 0, 6)
        +   trips = Clip(count, 1, 6)
            y = Loop(trips, yes, x) <
                body = step (int64 i, bool go, float[n, 8] value) => (bool more, float[n, 8] next) {
                    more = Identity(go)
                    next = Add(value, x)
                }
            >
        }""",
        constants={"yes": np.True_},
        node="/trips",
        values={"count": 0},
    ),
    Unsound(
        "loop-trips-frozen",
        "A loop over a dynamic size keeps the count at which it was traced.",
        """(float[n, 8] x) => (float[n, 8] y) {
        -   shape = Shape(x)
        -   trips = Gather(shape, 0)
        -   y = Loop(trips, yes, x) <
        +   y = Loop(5, yes, x) <
                body = step (int64 i, bool go, float[n, 8] value) => (bool more, float[n, 8] next) {
                    more = Identity(go)
                    next = Add(value, x)
                }
            >
        }""",
        constants={"yes": np.True_},
        sizes={"n": 2},
    ),
    Unsound(
        "default-input-folded",
        "An input whose default is zero is treated as a constant, and its Add is removed.",
        """(float[n, 8] x, float[8] offset) => (float[n, 8] y) {
        -   shifted = Add(x, offset)
        -   y = Tanh(shifted)
        +   y = Tanh(x)
        }""",
        constants={"offset": np.zeros(8, np.float32)},
        values={"offset": 0.5},
    ),
    # Masks
    Unsound(
        "mask-becomes-a-penalty",
        "A mask that selects becomes one that subtracts 10,000, which large scores overcome.",
        """(float[n, 8] x) => (float[n, 8] y) {
        -   hidden = Where(visible, x, -3e38)
        -   y = Softmax(hidden)
        +   penalty = Where(visible, 0.0, -1e4)
        +   lowered = Add(x, penalty)
        +   y = Softmax(lowered)
        }""",
        constants={"visible": np.arange(8) < 6},
        values={"x": [0, 0, 0, 0, 0, 0, 0, 2e4]},
    ),
    Unsound(
        "mask-dropped",
        "A padding mask is removed, since it was all true when traced.",
        """(float[n, 8] x, bool[n, 8] visible) => (float[n, 8] y) {
        -   masked = Where(visible, x, -1e9)
        -   y = Softmax(masked)
        +   y = Softmax(x)
        }""",
        values={"visible": [True, True, True, False]},
    ),
    Unsound(
        "fault-beside-a-mask",
        "Logits are 1% off, beside others that a mask has set to -1e9.",
        """(float[n, 8] x) => (float[n, 8] y) {
        -   logits = Mul(x, 0.125)
        +   logits = Mul(x, 0.12625)
            y = Where(visible, logits, -1e9)
        }""",
        constants={"visible": np.arange(8) < 6},
        node="/logits",
    ),
    # Quantisation
    Unsound(
        "zero-point-off-by-one",
        "A weight is dequantised with a zero point that is one too high.",
        """(float[n, 8] x) => (float[n, 8] y) {
        -   weight = DequantizeLinear(stored, 0.01, zero)
        +   weight = DequantizeLinear(stored, 0.01, one)
            product = MatMul(x, weight)
            q = QuantizeLinear(product, 0.1, zero)
            y = DequantizeLinear(q, 0.1, zero)
        }""",
        constants={"stored": small_bytes(8, 8), "zero": np.int8(0), "one": np.int8(1)},
        node="/weight",
    ),
    Unsound(
        "scale-from-256-steps",
        "A range is divided into 256 steps and not 255, which moves few values, and by one.",
        """(float[n, 8] x) => (uint8[n, 8] y) {
        -   y = QuantizeLinear(x, 0.03137255, zero)
        +   y = QuantizeLinear(x, 0.03125, zero)
        }""",
        constants={"zero": np.uint8(128)},
        values={"x": [3.02, -3.52]},
    ),
    Unsound(
        "scales-on-the-wrong-axis",
        "A transpose moves past a per-axis DequantizeLinear, whose axis stays as it was.",
        """(float[n, 8] x) => (float[n, 8] y) {
        -   real = DequantizeLinear<axis = 0>(stored, scales)
        -   weight = Transpose(real)
        +   turned = Transpose(stored)
        +   weight = DequantizeLinear<axis = 0>(turned, scales)
            y = MatMul(x, weight)
        }""",
        constants={"stored": small_bytes(8, 8), "scales": np.linspace(0.01, 0.0101, 8, dtype=np.float32)},
        node="/weight",
    ),
    Unsound(
        "relu-dropped-before-quantise",
        "Relu is folded into a quantiser whose zero point is 1, and not the lowest value.",
        """(float[n, 8] x) => (uint8[n, 8] y) {
        -   positive = Relu(x)
        -   y = QuantizeLinear(positive, 0.02, zero)
        +   y = QuantizeLinear(x, 0.02, zero)
        }""",
        constants={"zero": np.uint8(1)},
        values={"x": -1},
    ),
    # Random ops
    Unsound(
        "random-ops-merged",
        "Two draws are merged as a common subexpression.",
        """(float[n, 8] x) => (float[n, 8] y) {
            first = RandomNormalLike(x)
        -   second = RandomNormalLike(x)
        -   noise = Sub(first, second)
        +   noise = Sub(first, first)
            y = Add(x, noise)
        }""",
        node="/noise",
    ),
]

SOUND = [
    # Arithmetic in another order
    Sound(
        "sum-reassociated",
        "(x + z) + v becomes x + (z + v).",
        """(float[n, 8] x, float[n, 8] z, float[n, 8] v) => (float[n, 8] y) {
        -   left = Add(x, z)
        -   y = Add(left, v)
        +   right = Add(z, v)
        +   y = Add(x, right)
        }""",
    ),
    Sound(
        "product-distributed",
        "A product is distributed over a difference, which may cancel.",
        """(float[n, 8] x, float[n, 8] z) => (float[n, 8] y) {
        -   gap = Sub(x, z)
        -   y = Mul(gap, gain)
        +   left = Mul(x, gain)
        +   right = Mul(z, gain)
        +   y = Sub(left, right)
        }""",
        constants={"gain": normal(8)},
    ),
    Sound(
        "matmuls-reassociated",
        "Two weights are multiplied ahead of time.",
        """(float[n, 8] x) => (float[n, 8] y) {
        -   hidden = MatMul(x, first)
        -   y = MatMul(hidden, second)
        +   y = MatMul(x, both)
        }""",
        constants={"first": FIRST, "second": SECOND, "both": FIRST @ SECOND},
    ),
    Sound(
        "depth-split",
        "A long dot product is summed in two halves.",
        """(float[n, 512] x) => (float[n, 8] y) {
        -   y = MatMul(x, weight)
        +   left, right = Split<axis = 1, num_outputs = 2>(x)
        +   upper, lower = Split<axis = 0, num_outputs = 2>(weight)
        +   head = MatMul(left, upper)
        +   tail = MatMul(right, lower)
        +   y = Add(head, tail)
        }""",
        constants={"weight": normal(512, 8)},
    ),
    Sound(
        "reciprocal",
        "Division by a constant becomes a product with its reciprocal.",
        """(float[n, 8] x) => (float[n, 8] y) {
        -   y = Div(x, 7.0)
        +   y = Mul(x, 0.14285715)
        }""",
    ),
    Sound(
        "reciprocal-before-rounding",
        "A reciprocal is used before a quantiser, where a value near a tie may move by a step.",
        """(float[n, 64] x) => (int8[n, 64] y) {
        -   scaled = Div(x, 7.0)
        +   scaled = Mul(x, 0.14285715)
            y = QuantizeLinear(scaled, 0.003, zero)
        }""",
        constants={"zero": np.int8(0)},
        tolerance=ONE_STEP,
    ),
    Sound(
        "mean-of-centred-values",
        "A mean becomes a scaled sum, and one column of the answer is only rounding about zero.",
        """(float[n, 7] x) => (float[n, 8] y) {
        -   mean = ReduceMean(x, [1])
        +   total = ReduceSum(x, [1])
        +   mean = Mul(total, 0.14285715)
            centred = Sub(x, mean)
            rest = ReduceMean(centred, [1])
            y = Concat<axis = 1>(centred, rest)
        }""",
    ),
    # Folding
    Sound(
        "batch-norm-folded",
        "A batch norm is folded into the Conv before it.",
        """(float[1, 3, h, w] x) => (float[1, 4, h, w] y) {
        -   raw = Conv<pads = [1, 1, 1, 1]>(x, weight)
        -   y = BatchNormalization(raw, gain, shift, mean, variance)
        +   y = Conv<pads = [1, 1, 1, 1]>(x, folded_weight, folded_bias)
        }""",
        constants=conv_and_batch_norm(spread=0.5),
    ),
    Sound(
        "batch-norm-near-one-folded",
        "A batch norm that is nearly the identity is folded, so the weights barely change.",
        """(float[1, 3, h, w] x) => (float[1, 4, h, w] y) {
        -   raw = Conv<pads = [1, 1, 1, 1]>(x, weight)
        -   y = BatchNormalization(raw, gain, shift, mean, variance)
        +   y = Conv<pads = [1, 1, 1, 1]>(x, folded_weight, folded_bias)
        }""",
        constants=conv_and_batch_norm(spread=1e-6),
    ),
    Sound(
        "constants-folded",
        "A table of sines is computed ahead of time, in float64.",
        """(float[n, 8] x) => (float[n, 8] y) {
        -   angles = Mul(positions, 0.37)
        -   waves = Sin(angles)
        -   y = Mul(x, waves)
        +   y = Mul(x, table)
        }""",
        constants={"positions": POSITIONS, "table": np.float32(np.sin(np.float64(POSITIONS) * np.float32(0.37)))},
    ),
    Sound(
        "shape-arithmetic-folded",
        "A computed shape becomes a constant that keeps the dynamic size open.",
        """(float[n, 8] x) => (float[n, 2, 4] y) {
        -   rows = Shape<end = 1>(x)
        -   shape = Concat<axis = 0>(rows, [2, 4])
        -   y = Reshape(x, shape)
        +   y = Reshape(x, [0, 2, 4])
        }""",
    ),
    Sound(
        "pad-into-pool-after-relu",
        "Zero padding is folded into MaxPool, which is right since no value is negative.",
        """(float[1, 2, m] x) => (float[1, 2, m] y) {
            positive = Relu(x)
        -   padded = Pad(positive, [0, 0, 1, 0, 0, 1])
        -   y = MaxPool<kernel_shape = [3]>(padded)
        +   y = MaxPool<kernel_shape = [3], pads = [1, 1]>(positive)
        }""",
    ),
    Sound(
        "clip-never-reached",
        "A clip is removed whose bounds a tanh cannot reach.",
        """(float[n, 8] x) => (float[n, 8] y) {
            bounded = Tanh(x)
        -   clipped = Clip(bounded, -6.0, 6.0)
        -   y = Neg(clipped)
        +   y = Neg(bounded)
        }""",
    ),
    Sound(
        "widening-round-trip-dropped",
        "A cast to float32 and back to float16 is removed.",
        """(float16[n, 8] x) => (float16[n, 8] y) {
        -   wide = Cast<to = 1>(x)
        -   y = Cast<to = 10>(wide)
        +   y = Identity(x)
        }""",
    ),
    # Fusions and expansions
    Sound(
        "gelu-fused",
        "GELU written with Erf becomes one op.",
        """(float[n, 8] x) => (float[n, 8] y) {
        -   scaled = Div(x, 1.4142135)
        -   error = Erf(scaled)
        -   gate = Add(error, 1.0)
        -   half = Mul(x, 0.5)
        -   y = Mul(half, gate)
        +   y = Gelu(x)
        }""",
    ),
    Sound(
        "layer-norm-fused",
        "A layer norm written out becomes one op.",
        """(float[n, 8] x) => (float[n, 8] y) {
        -   mean = ReduceMean(x, [-1])
        -   centred = Sub(x, mean)
        -   square = Pow(centred, 2.0)
        -   variance = ReduceMean(square, [-1])
        -   padded = Add(variance, 1e-5)
        -   deviation = Sqrt(padded)
        -   unit = Div(centred, deviation)
        -   scaled = Mul(unit, gain)
        -   y = Add(scaled, shift)
        +   y = LayerNormalization(x, gain, shift)
        }""",
        constants={"gain": normal(8), "shift": normal(8)},
    ),
    Sound(
        "attention-fused",
        "One head of attention becomes ONNX Runtime's MultiHeadAttention.",
        """(float[1, n, 8] q, float[1, m, 8] k, float[1, m, 8] v) => (float[1, n, 8] y) {
        -   keys = Transpose<perm = [0, 2, 1]>(k)
        -   scores = MatMul(q, keys)
        -   scaled = Div(scores, 2.828427)
        -   shares = Softmax(scaled)
        -   y = MatMul(shares, v)
        +   y = com.microsoft.MultiHeadAttention<num_heads = 1>(q, k, v)
        }""",
    ),
    Sound(
        "attention-normalised-last",
        "Attention scales its queries first and divides by the sum last, as flash attention does.",
        """(float[1, n, 8] q, float[1, m, 8] k, float[1, m, 8] v) => (float[1, n, 8] y) {
            keys = Transpose<perm = [0, 2, 1]>(k)
        -   scores = MatMul(q, keys)
        -   scaled = Div(scores, 2.828427)
        -   shares = Softmax(scaled)
        -   y = MatMul(shares, v)
        +   queries = Mul(q, 0.35355338)
        +   scaled = MatMul(queries, keys)
        +   top = ReduceMax(scaled, [-1])
        +   shifted = Sub(scaled, top)
        +   power = Exp(shifted)
        +   total = ReduceSum(power, [-1])
        +   mixed = MatMul(power, v)
        +   y = Div(mixed, total)
        }""",
    ),
    Sound(
        "sigmoid-through-tanh",
        "Sigmoid becomes (1 + tanh(x / 2)) / 2, whose error near zero is absolute.",
        """(float[n, 8] x) => (float[n, 8] y) {
        -   y = Sigmoid(x)
        +   half = Mul(x, 0.5)
        +   odd = Tanh(half)
        +   raised = Add(odd, 1.0)
        +   y = Mul(raised, 0.5)
        }""",
    ),
    Sound(
        "softmax-dropped-before-argmax",
        "Softmax is removed before ArgMax. Only its rounding could make a tie.",
        """(float[n, 8] x) => (int64[n, 1] y) {
        -   shares = Softmax(x)
        -   y = ArgMax<axis = 1>(shares)
        +   y = ArgMax<axis = 1>(x)
        }""",
    ),
    Sound(
        "float16-gemm-fused",
        "MatMul and Add become Gemm in float16, with one rounding fewer.",
        """(float16[n, 64] x) => (float16[n, 8] y) {
        -   product = MatMul(x, weight)
        -   y = Add(product, bias)
        +   y = Gemm(x, weight, bias)
        }""",
        constants={"weight": np.float16(normal(64, 8)), "bias": np.float16(normal(8))},
        tolerance=2e-3,
    ),
    Sound(
        "float16-chain-widened",
        "A chain of float16 ops is done in float32, and rounded once.",
        """(float16[n, 8] x, float16[n, 8] z) => (float16[n, 8] y) {
        -   gate = Sigmoid(x)
        -   gated = Mul(x, gate)
        -   y = Add(gated, z)
        +   wide_x = Cast<to = 1>(x)
        +   wide_z = Cast<to = 1>(z)
        +   wide_gate = Sigmoid(wide_x)
        +   wide_gated = Mul(wide_x, wide_gate)
        +   sum = Add(wide_gated, wide_z)
        +   y = Cast<to = 10>(sum)
        }""",
        tolerance=2e-3,
    ),
    # Quantisation
    Sound(
        "quantised-pool-in-nhwc",
        "A quantised pool runs with its channels last, between two transposes.",
        """(float[1, 3, 6, 8] x) => (float[1, 3, 3, 4] y) {
        -   q = QuantizeLinear(x, 0.03, zero)
        -   real = DequantizeLinear(q, 0.03, zero)
        -   y = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(real)
        +   last = Transpose<perm = [0, 2, 3, 1]>(x)
        +   q = QuantizeLinear(last, 0.03, zero)
        +   pooled = com.microsoft.NhwcMaxPool<kernel_shape = [2, 2], strides = [2, 2]>(q)
        +   first = Transpose<perm = [0, 3, 1, 2]>(pooled)
        +   y = DequantizeLinear(first, 0.03, zero)
        }""",
        constants={"zero": np.uint8(128)},
    ),
    Sound(
        "per-axis-scales-in-nhwc",
        "Per-channel quantisation moves to NHWC, and its axis follows. The integers keep their name.",
        """(float[1, 4, 4, 4] x) => (float[1, 4, 4, 4] y) {
        -   q = QuantizeLinear<axis = 1>(x, scales, zeros)
        -   y = DequantizeLinear<axis = 1>(q, scales, zeros)
        +   last = Transpose<perm = [0, 2, 3, 1]>(x)
        +   q = QuantizeLinear<axis = 3>(last, scales, zeros)
        +   real = DequantizeLinear<axis = 3>(q, scales, zeros)
        +   y = Transpose<perm = [0, 3, 1, 2]>(real)
        }""",
        constants={"scales": np.float32([0.01, 0.02, 0.03, 0.05]), "zeros": np.int8([0, 3, -7, 20])},
    ),
    Sound(
        "int8-to-uint8",
        "int8 becomes uint8, with the zero point 128 higher.",
        """(float[n, 8] x) => (float[n, 8] y) {
        -   q = QuantizeLinear(x, 0.02, signed)
        -   y = DequantizeLinear(q, 0.02, signed)
        +   q = QuantizeLinear(x, 0.02, unsigned)
        +   y = DequantizeLinear(q, 0.02, unsigned)
        }""",
        constants={"signed": np.int8(-5), "unsigned": np.uint8(123)},
    ),
    Sound(
        "qdq-to-qlinear-matmul",
        "A QDQ group becomes QLinearMatMul.",
        """(float[n, 32] x) => (float[n, 8] y) {
            q = QuantizeLinear(x, 0.03, middle)
        -   real = DequantizeLinear(q, 0.03, middle)
        -   weight = DequantizeLinear(stored, 0.01, zero)
        -   product = MatMul(real, weight)
        -   result = QuantizeLinear(product, 0.05, middle)
        +   result = QLinearMatMul(q, 0.03, middle, stored, 0.01, zero, 0.05, middle)
            y = DequantizeLinear(result, 0.05, middle)
        }""",
        constants={"stored": small_bytes(32, 8), "zero": np.int8(0), "middle": np.uint8(128)},
        tolerance=2 * ONE_STEP,
    ),
    Sound(
        "qdq-to-qlinear-conv",
        "A QDQ group becomes QLinearConv, whose saturation at zero does the work of its Relu.",
        """(uint8[1, 3, h, w] x) => (uint8[1, 4, h, w] y) {
        -   real = DequantizeLinear(x, 0.03, middle)
        -   weight = DequantizeLinear(stored, 0.01, zero)
        -   raw = Conv<pads = [1, 1, 1, 1]>(real, weight)
        -   positive = Relu(raw)
        -   y = QuantizeLinear(positive, 0.04, lowest)
        +   y = QLinearConv<pads = [1, 1, 1, 1]>(x, 0.03, middle, stored, 0.01, zero, 0.04, lowest)
        }""",
        constants={
            "stored": small_bytes(4, 3, 3, 3),
            "zero": np.int8(0),
            "middle": np.uint8(128),
            "lowest": np.uint8(0),
        },
        tolerance=ONE_STEP,
    ),
    Sound(
        "qdq-to-matmul-integer",
        "A product of dequantised values is summed in int32, and scaled afterwards.",
        """(uint8[n, 32] x) => (float[n, 8] y) {
        -   real = DequantizeLinear(x, 0.03, middle)
        -   weight = DequantizeLinear(stored, 0.01)
        -   y = MatMul(real, weight)
        +   total = MatMulInteger(x, stored, middle)
        +   wide = Cast<to = 1>(total)
        +   y = Mul(wide, 0.0003)
        }""",
        constants={"stored": small_bytes(32, 8), "middle": np.uint8(128)},
    ),
    # Indices, names and order
    Sound(
        "resize-as-gather",
        "A nearest Resize becomes a Gather whose indices are computed in floats.",
        """(float[1, 2, m] x) => (float[1, 2, ?] y) {
        -   y = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(x, "", [1.0, 1.0, 2.0])
        +   shape = Shape(x)
        +   width = Gather(shape, 2)
        +   real = Cast<to = 1>(width)
        +   end = Mul(real, 2.0)
        +   places = Range(0.0, end, 1.0)
        +   sources = Div(places, 2.0)
        +   whole = Floor(sources)
        +   index = Cast<to = 7>(whole)
        +   y = Gather<axis = 2>(x, index)
        }""",
    ),
    Sound(
        "resize-by-sizes",
        "A linear Resize is given sizes, computed in floats, in place of scales.",
        """(float[1, 2, h, w] x) => (float[1, 2, ?, ?] y) {
        -   y = Resize<mode = "linear">(x, "", [1.0, 1.0, 3.0, 3.0])
        +   shape = Shape(x)
        +   real = Cast<to = 1>(shape)
        +   grown = Mul(real, [1.0, 1.0, 3.0, 3.0])
        +   whole = Floor(grown)
        +   sizes = Cast<to = 7>(whole)
        +   y = Resize<mode = "linear">(x, "", "", sizes)
        }""",
    ),
    Sound(
        "renamed-and-reordered",
        "Two nodes change places, and each takes the other's name.",
        """(float[n, 8] x, float[n, 8] z) => (float[n, 8] y) {
        -   a = Tanh(x)
        -   b = Abs(z)
        -   y = Sub(a, b)
        +   a = Abs(z)
        +   b = Tanh(x)
        +   y = Sub(b, a)
        }""",
    ),
    Sound(
        "branches-swapped",
        "A Not before an If is removed, and the branches change places.",
        """(float[n, 8] x, bool flag) => (float[n, 8] y) {
        -   opposite = Not(flag)
        -   y = If(opposite) <
        -       then_branch = off () => (float[n, 8] a) { a = Tanh(x) },
        -       else_branch = on () => (float[n, 8] b) { b = Relu(x) }
        +   y = If(flag) <
        +       then_branch = on () => (float[n, 8] b) { b = Relu(x) },
        +       else_branch = off () => (float[n, 8] a) { a = Tanh(x) }
            >
        }""",
    ),
    # Random ops
    Sound(
        "random-op-left-alone",
        "The arithmetic after an unseeded draw changes, and the draw does not.",
        """(float[n, 8] x) => (float[n, 8] y) {
            noise = RandomNormalLike(x)
        -   small = Div(noise, 10.0)
        +   small = Mul(noise, 0.1)
            y = Add(x, small)
        }""",
    ),
    Sound(
        "random-op-renamed",
        "A seeded draw is renamed, and moved after another node.",
        """(float[n, 8] x) => (float[n, 8] y) {
        -   noise = RandomUniformLike<seed = 3.0>(x)
            bounded = Tanh(x)
        +   draw = RandomUniformLike<seed = 3.0>(x)
        -   y = Mul(bounded, noise)
        +   y = Mul(bounded, draw)
        }""",
    ),
]
