"""Steps that slide a window over an image, or resample one."""

from typing import Any

from tilegate.fuzz.graphs.builder import Builder
from tilegate.fuzz.graphs.steps.registry import FLOATS, step
from tilegate.fuzz.graphs.values import Value, require

IMAGES = (3, 4, 4, 4, 5)
COORDINATES = ("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")


def window(g: Builder, x: Value, dilates: bool = True) -> dict[str, Any]:
    """Draw the attributes that convolutions and pools share."""
    spatial = range(x.rank - 2)
    kernel = [min(g.one_of(1, 2, 3, 3, 4), x.least(2 + axis)) for axis in spatial]
    attributes = {"kernel_shape": kernel, "strides": g.maybe([g.one_of(1, 2, 2, 3) for _ in spatial])}
    if g.chance(0.15):
        is_same = g.chance(0.7) and max(attributes["strides"] or [1]) <= min(kernel)  # or it would pad by less than 0
        return attributes | {"auto_pad": g.one_of("SAME_UPPER", "SAME_LOWER") if is_same else "VALID"}
    fits_twice = all(2 * size - 1 <= x.least(2 + axis) for axis, size in enumerate(kernel))
    dilations = [g.one_of(1, 2) for _ in spatial] if dilates and fits_twice and g.chance(0.4) else None
    return attributes | {"pads": g.maybe([g.draw.randrange(size) for size in kernel * 2]), "dilations": dilations}


def filters_for(g: Builder, x: Value, kernel: list[int]) -> tuple[list[int], int]:
    """Draw the shape of a convolution's weights, and its groups."""
    require((channels := x.static(1)) <= 65)
    groups = g.one_of(1, 1, *(count for count in range(1, channels + 1) if channels % count == 0))
    return [groups * g.one_of(1, 2, 3), channels // groups, *kernel], groups


@step(5, FLOATS[:2], IMAGES)
def conv(g: Builder, x: Value) -> Value:
    attributes = window(g, x)
    shape, groups = filters_for(g, x, attributes["kernel_shape"])
    return g.op(
        "Conv", x, g.weight(shape, x.dtype, 0.3), g.maybe(g.weight(shape[:1], x.dtype)), group=groups, **attributes
    )


@step(1, FLOATS[:2], (3, 4))
def conv_transpose(g: Builder, x: Value) -> Value:
    attributes = window(g, x)
    attributes.pop("auto_pad", None)
    (filters, _, *kernel), groups = filters_for(g, x, attributes["kernel_shape"])
    weights = g.weight([x.static(1), filters // groups, *kernel], x.dtype, 0.3)
    extra = g.maybe([g.draw.randrange(stride) for stride in attributes["strides"]]) if attributes["strides"] else None
    bias = g.maybe(g.weight([filters], x.dtype))
    return g.op("ConvTranspose", x, weights, bias, group=groups, output_padding=extra, **attributes)


@step(3, (*FLOATS[:2], "int8", "uint8"), IMAGES)
def pool(g: Builder, x: Value) -> Value:
    kind = g.kind("MaxPool", "MaxPool", "AveragePool", "AveragePool", "LpPool")
    attributes = window(g, x, dilates=kind == "MaxPool")
    ceil_mode = None if "auto_pad" in attributes else g.nearly(None, 1)
    return g.op(kind, x, ceil_mode=ceil_mode, count_include_pad=g.maybe(1), p=g.maybe(1, 3), **attributes)


@step(1, FLOATS[:2], IMAGES)
def global_pool(g: Builder, x: Value) -> Value:
    return g.op(g.kind("GlobalAveragePool", "GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"), x, p=g.maybe(1))


@step(1.5, ["float32"], [4])
def resize(g: Builder, x: Value) -> Value:
    mode = g.maybe("linear", "linear", "cubic")
    how: dict[str, Any] = {"scales": g.constant([1, 1, *(g.one_of(0.5, 1, 2, 2, 3) for _ in range(2))], "float32")}
    if g.opsets[""] < 13:
        how["roi"] = g.constant([], "float32")
    elif g.chance(0.4):
        how = {"sizes": [x.static(0), x.static(1), g.draw.randint(2, 9), g.draw.randint(2, 9)]}
    if mode is None:
        how["nearest_mode"] = g.maybe("floor", "ceil", "round_prefer_ceil")
    elif mode == "cubic":
        how |= {"cubic_coeff_a": g.maybe(-0.5), "exclude_outside": g.maybe(1)}
    return g.op("Resize", x, mode=mode, coordinate_transformation_mode=g.maybe(*COORDINATES), **how)


@step(0.4, ["float32"], [4])
def grid_sample(g: Builder, x: Value) -> Value:
    grid = g.constant(g.numbers.uniform(-1.2, 1.2, [x.static(0), 3, 4, 2]), x.dtype)
    options = {"padding_mode": g.maybe("border", "reflection"), "align_corners": g.maybe(1)}
    return g.op("GridSample", x, grid, mode=g.maybe("nearest"), **options)


@step(0.2, ["float32"], [4])
def roi_align(g: Builder, x: Value) -> Value:
    boxes = g.constant([[0.25, 0.25, x.static(3) - 0.5, x.static(2) - 0.5]], x.dtype)
    sizes = {"output_height": g.one_of(1, 2), "output_width": g.one_of(2, 3), "sampling_ratio": g.maybe(2)}
    return g.op("RoiAlign", x, boxes, g.constant([0]), **sizes)
