"""Quantises a float model to QDQ with ONNX Runtime, as its users do, calibrated on random inputs."""

from pathlib import Path

import numpy as np
import onnx
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_static

CALIBRATION_SETS = 4


class RandomInputs(CalibrationDataReader):
    def __init__(self, model):
        draw, inputs = np.random.default_rng(0), onnx.load(model).graph.input
        shapes = {each.name: [axis.dim_value or 1 for axis in each.type.tensor_type.shape.dim] for each in inputs}
        self.sets = iter(
            [
                {name: draw.standard_normal(shape, np.float32) for name, shape in shapes.items()}
                for _ in range(CALIBRATION_SETS)
            ]
        )

    def get_next(self):
        return next(self.sets, None)


def quantised(model: Path) -> Path:
    """Write the model beside itself, with int8 activations and weights by channel, unless that was done before."""
    path = model.with_stem(f"{model.stem}-qdq")
    if not path.exists():
        types = {"activation_type": QuantType.QInt8, "weight_type": QuantType.QInt8}
        quantize_static(model, path, RandomInputs(model), QuantFormat.QDQ, per_channel=True, **types)
    return path
