"""The numeric preprocessing of `ai.onnx.ml`."""

import math
from collections.abc import Sequence

import numpy as np

from tilegate.frontends.builder import Tensor
from tilegate.frontends.onnx.ops.hosted import ML
from tilegate.frontends.onnx.ops.maths import is_nan, nonzero, require_one_of, take
from tilegate.frontends.onnx.registry import op
from tilegate.ir.dtypes import is_float, numpy_dtype
from tilegate.ir.sizes import product


def _as_rows(x: Tensor) -> Tensor:
    """Lay the elements out in rows of features. As in ONNX Runtime, axis 1 gives the rows' length at any rank."""
    return x if x.rank <= 2 else x.reshape([product([x.shape[0], *x.shape[2:]]), x.shape[1]])


def _per_feature(x: Tensor, values: Sequence[float]) -> Tensor:
    return x.builder.constant(np.array(values, numpy_dtype(x.dtype)))


@op("ArrayFeatureExtractor", domain=ML)
def array_feature_extractor(x: Tensor, indices: Tensor) -> Tensor:
    return take(x.ranked(2), indices.flatten(), -1)


@op("Binarizer", domain=ML)
def binarizer(x: Tensor, *, threshold: float = 0.0) -> Tensor:
    return ((x if is_float(x.dtype) else x.cast("float64")) > threshold).cast(x.dtype)


@op("Scaler", domain=ML)
def scaler(x: Tensor, *, offset: Sequence[float] = (0,), scale: Sequence[float] = (1,)) -> Tensor:
    rows = _as_rows(x if is_float(x.dtype) else x.cast("float32"))
    return ((rows - _per_feature(rows, offset)) * _per_feature(rows, scale)).cast("float32").reshape(x.shape)


@op("Imputer", domain=ML)
def imputer(
    x: Tensor,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Tensor:
    replaced = replaced_value_float if is_float(x.dtype) else replaced_value_int64
    rows, imputed = _as_rows(x.ranked(max(x.rank, 1))), imputed_value_floats or imputed_value_int64s
    if len(imputed) > 1 and not x.builder.assumptions.equal(rows.shape[-1], len(imputed)):
        imputed = imputed[:1]  # as ONNX Runtime does
    missing = is_nan(rows) if math.isnan(replaced) else rows.eq(replaced)
    return missing.select(_per_feature(rows, imputed), rows).reshape(x.shape)


@op("Normalizer", domain=ML)
def normalizer(x: Tensor, *, norm: str = "MAX") -> Tensor:
    require_one_of(norm, "norm", "MAX", "L1", "L2")
    x = x.cast("float32")
    if norm == "MAX":
        size = x.reduce("max", [-1])
    else:
        size = x.apply("abs").reduce("add", [-1]) if norm == "L1" else (x * x).reduce("add", [-1]).apply("sqrt")
    return x / nonzero(size)
