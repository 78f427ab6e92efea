"""Short ways to write literal arrays, and a comparison that overlooks nothing."""

from functools import partial

import ml_dtypes
import numpy as np

NAN, INF = float("nan"), float("inf")

bools = partial(np.array, dtype=np.bool_)
i4 = partial(np.array, dtype=ml_dtypes.int4)
i8 = partial(np.array, dtype=np.int8)
i32 = partial(np.array, dtype=np.int32)
i64 = partial(np.array, dtype=np.int64)
u8 = partial(np.array, dtype=np.uint8)
u32 = partial(np.array, dtype=np.uint32)
u64 = partial(np.array, dtype=np.uint64)
f8 = partial(np.array, dtype=ml_dtypes.float8_e4m3fn)
bf16 = partial(np.array, dtype=ml_dtypes.bfloat16)
f16 = partial(np.array, dtype=np.float16)
f32 = partial(np.array, dtype=np.float32)
f64 = partial(np.array, dtype=np.float64)


def assert_identical(got, want):
    """Compare dtype, shape and values. As text, NaN equals NaN and -0.0 differs from 0.0."""
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    assert repr(got.tolist()) == repr(want.tolist())
