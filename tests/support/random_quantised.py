"""Random graphs of float ops with quantise and dequantise pairs among them, as a quantiser might leave them."""

import random

import numpy as np

from tests.support.chips import grid, model, whole

SHAPE = (1, 4, 4, 4)  # which every step keeps, so that any two values can meet
STEPS = [
    *(f"{op}({{a}})" for op in ("Relu", "Neg", "Abs", "Exp", "Tanh", "Sigmoid", "Softmax", "HardSwish", "LeakyRelu")),
    *(f"{op}({{a}}, {{b}})" for op in ("Add", "Sub", "Mul", "Max", "MatMul")),
    *(f"{op}({{a}}, {constant})" for op in ("Add", "Mul", "Min", "Div") for constant in ("scalar", "channels")),
    "Sub(scalar, {a})",
    "Clip({a}, low, scalar)",
    "Softmax<axis=1>({a})",
    "Transpose<perm=[0, 2, 3, 1]>({a})",
    "Gather<axis=2>({a}, order)",
    "Conv<pads=[1, 1, 1, 1]>({a}, filters, bias)",
    "Conv<pads=[0, 2, 2, 0], group=4>({a}, depthwise)",
    "MaxPool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>({a})",
    "AveragePool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>({a})",
]


def random_quantised(seed):
    """Make a model, and inputs for it."""
    draw = random.Random(seed)
    weights = {
        "scalar": np.float32(draw.choice([0.3, 2, 6])),
        "low": np.float32(-0.2),
        "channels": np.float32([0.5, -1.25, 3, 0.1]).reshape(4, 1, 1),
        "order": np.int64([3, 0, 0, 1]),
        "bias": np.float32([0.1, -0.4, 0, 2]),
        "filters_q": whole("int8", 4, 4, 3, 3, seed=seed),
        "depthwise_q": whole("uint8", 4, 1, 3, 3, seed=seed),
    }
    weights |= grid("filters", [0.001, 0.002, 0.004, 0.001], [0] * 4) | grid("depthwise", 0.003, 120, "uint8")
    lines = [f"{name} = DequantizeLinear<axis=0>({name}_q, {name}_s, {name}_z)" for name in ("filters", "depthwise")]

    def new_grid(name, dtype):
        middle = 128 * (dtype == "uint8")
        weights.update(grid(name, draw.uniform(0.01, 0.05), middle + draw.choice([-128, -9, 0, 30]), dtype))
        return f"{name}_s, {name}_z"

    given, wanted = draw.choices(["int8", "uint8"], k=2)
    lines.append(f"v0 = DequantizeLinear(x, {new_grid('x', given)})")
    values = ["v0"]
    for number in range(1, draw.randint(2, 6)):
        step, name = draw.choice(STEPS).format(a=values[-1], b=draw.choice(values)), f"v{number}"
        if draw.random() < 0.6:
            scaling = new_grid(name, draw.choice(["int8", "uint8", "int16"]))
            lines += [f"{name}_f = {step}", f"{name}_q = QuantizeLinear({name}_f, {scaling})"]
            step = f"DequantizeLinear({name}_q, {scaling})"
        lines.append(f"{name} = {step}")
        values.append(name)
    lines.append(f"y = QuantizeLinear({values[-1]}, {new_grid('y', wanted)})")
    signature = f"({given}{list(SHAPE)} x) => ({wanted}{list(SHAPE)} y)"
    return model(signature, "\n".join(lines), **weights), {"x": whole(given, *SHAPE, seed=seed)}
