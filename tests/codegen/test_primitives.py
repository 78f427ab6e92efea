"""The C runtime against the simulator, primitive by primitive and type by type, on awkward values."""

import numpy as np
import pytest

from tests.support.devices import device
from tilegate import api, targets
from tilegate.devices import Order, Part
from tilegate.devices.bench import open_bench
from tilegate.ir import parse_text
from tilegate.ir.dtypes import DTYPES, is_float, limits, numpy_dtype
from tilegate.ops import Trait, kinds
from tilegate.ops.elementwise import BITS, FLOATS, INTEGERS, NUMBERS, ORDERED, cast
from tilegate.ops.fixed_point import ROUNDINGS
from tilegate.simulator import Interpreter, bind

EXACT = {
    **dict.fromkeys(["neg", "abs"], (1, NUMBERS)),
    **dict.fromkeys(["floor", "round", "sqrt"], (1, FLOATS)),
    "not": (1, BITS),
    **dict.fromkeys(["add", "sub", "mul", "div", "rem"], (2, NUMBERS)),
    **dict.fromkeys(["min", "max", "eq", "lt", "le"], (2, ORDERED)),
    **dict.fromkeys(["and", "or", "xor"], (2, BITS)),
    **dict.fromkeys(["shl", "shr", "pow"], (2, INTEGERS)),
}
ROUNDED = {**dict.fromkeys(["exp", "log", "erf", "tanh", "sin", "cos", "atan"], (1, FLOATS)), "pow": (2, FLOATS)}
ONE_STEP = {"bfloat16": 2**-7, "float16": 2**-10, "float32": 2**-21, "float64": 2**-48}


def awkward(dtype):
    if dtype == "bool":
        return np.array([False, True])
    low, high = limits(dtype)
    if is_float(dtype):
        values = [0, -0.0, 0.5, 1, -1, 1.5, 2.5, -2.5, 3e-7, 7.3, -100.25, low, high, np.inf, -np.inf, np.nan]
    else:
        values = [x for x in (0, 1, -1, 2, -2, 3, 7, -7, 8, 31, 32, 64, low, low + 1, high) if low <= x <= high]
    return np.array(values, numpy_dtype(dtype))


class Program:
    """A graph in tilegate's own text, built a line at a time. Each result is an output."""

    def __init__(self):
        self.inputs, self.lines, self.outputs = {}, [], []

    def input(self, array):
        self.inputs[name := f"x{len(self.inputs)}"] = array
        return f"%{name}"

    def output(self, op, *operands, name="y", **attrs):
        self.outputs.append(result := f"%{name}_{op}_{len(self.outputs)}")
        listed = ", ".join(f"{key}={value!r}".replace("'", '"') for key, value in attrs.items())
        self.lines.append(f"{result} = {op}({', '.join(operands)})" + (f" [{listed}]" if attrs else ""))
        return result

    def runs(self, target="default", on="host-asan"):
        """Each output's name, with its value on the device and in the simulator."""
        params = ", ".join(f"%{name}: {x.dtype.name}{list(x.shape)}" for name, x in self.inputs.items())
        body = "\n".join([*self.lines, f"return {', '.join(self.outputs)}"])
        machine = targets.load(target)
        module = api.compile_graph(parse_text(f"func @main({params}) {{\n{body}\n}}"), target=machine, opt_level=0)
        wanted = Interpreter(module, machine).run(self.inputs, bind(module, self.inputs))
        with open_bench() as bench:
            part = Part(module, [])
            try:
                [answer] = device(on).load(Order(machine, [part], {}), part, bench).run([self.inputs])
            finally:
                print(bench.log)
        return zip(self.outputs, answer.outputs.values(), wanted, strict=True)

    def require_exact(self, **how):
        for name, got, want in self.runs(**how):
            assert (got.dtype, got.shape) == (want.dtype, want.shape), name
            if is_float(want.dtype.name):
                with np.errstate(invalid="ignore"):
                    got, want = cast(got, "float64"), cast(want, "float64")
            np.testing.assert_array_equal(got, want, err_msg=name)


def on_all_pairs(ops):
    program = Program()
    for dtype in sorted(ORDERED):
        operands = [program.input(x) for x in (awkward(dtype)[:, None], awkward(dtype))]
        for op, (arity, dtypes) in ops.items():
            if dtype in dtypes:
                program.output(op, *operands[:arity], name=dtype)
    return program


def test_no_elementwise_op_is_left_out_of_these_tests():
    assert kinds(Trait.ELEMENTWISE) == {
        *EXACT,
        *ROUNDED,
        "cast",
        "bitcast",
        "select",
        "identity",
        "requantize",
        "lookup",
    }


@pytest.mark.slow
def test_arithmetic_is_exact_on_every_type():
    on_all_pairs(EXACT).require_exact()


def test_fixed_point_is_exact_at_every_shift_and_tie():
    program = Program()
    multipliers = program.input(np.array([1, -3, 2**30, 2**31 - 1, -(2**31)], np.int32)[:, None, None])
    shifts = program.input(np.array([-1, 0, 1, 2, 30, 31, 32, 33, 40, 62, 63], np.int32)[:, None])
    for dtype in ("int8", "uint8", "int32", "int64"):
        x = program.input(awkward(dtype))
        for rounding in ROUNDINGS:
            program.output("requantize", x, multipliers, shifts, dtype="int64", rounding=rounding)
        program.output("requantize", x, multipliers, shifts, dtype="int8", rounding="even", zero=-5, low=-9, high=99)
        program.output("lookup", x, dtype="int32", start=-2, table=tuple(range(-70_000, 0, 1000)))
    wide, narrow = (program.input(np.resize(awkward(dtype), (40, 40))) for dtype in ("int16", "int8"))
    program.output("matmul", wide, narrow, batch=0, contract=1)
    program.require_exact()


def test_transcendentals_are_within_a_step():
    for name, got, want in on_all_pairs(ROUNDED).runs():
        step = ONE_STEP[want.dtype.name]
        np.testing.assert_allclose(got.astype(float), want.astype(float), step, 1e-38, err_msg=name)


def test_every_narrow_value_is_decoded_moved_and_selected():
    program = Program()
    for dtype in (each for each in DTYPES.values() if each.bits <= 16 and each.kind != "bool"):
        codes = np.arange(2**dtype.bits, dtype=f"u{dtype.numpy.itemsize}")
        x = program.input(np.resize(codes, (3, 2**dtype.bits // 3 + 2)).view(dtype.numpy))
        program.output("cast", x, name=dtype.name, dtype="float32")
        flipped = program.output("transpose", x, name=dtype.name, perm=(1, 0))
        if dtype.bits < 16:
            condition, other = program.input(np.array([True, False, True])), program.input(codes[1:2].view(dtype.numpy))
            program.output("select", condition, flipped, other, name=dtype.name)
    program.require_exact()


def test_casts_to_every_type_round_and_wrap_as_the_models_do():
    program = Program()
    halves = np.arange(0, 2**16, 8, dtype=np.uint16).view(np.float16)  # every tie of the narrow floats is among them
    floats = np.concatenate([halves.astype(np.float32), awkward("float32"), 1.5 ** np.arange(-250, 218)], dtype="f4")
    sources = [floats, *map(awkward, ["int64", "uint64", "int8", "bool"])]
    for source in sources:
        x = program.input(source)
        for dtype in DTYPES:
            if source is not floats or dtype != "uint64":  # numpy's own result is undefined for most floats
                program.output("cast", x, name=f"{source.dtype}_{dtype}", dtype=dtype)
    program.output("cast", program.input(np.array([0, 2.7, 2**63, 1.8e19])), dtype="uint64")
    program.output("bitcast", program.input(awkward("float32")), dtype="int32")
    program.require_exact()


@pytest.mark.parametrize("target", ["tiny", "ascend-910b"])
def test_reductions_and_matmuls_are_exact_on_small_integers(target):
    program, draw = Program(), np.random.default_rng(0)
    for dtype in ("float32", "float64", "int8", "uint16", "int64", "bool"):
        x = program.input(draw.integers(-2, 3, (5, 3, 37)).astype(dtype))
        for combine in ("min", "max") if dtype == "bool" else ("add", "mul", "min", "max"):
            program.output("reduce", x, name=dtype, axes=(0, 2) if combine != "mul" else (1,), combine=combine)
        program.output("scan", x, name=dtype, axis=2, combine="max" if dtype == "bool" else "add")
    for left, right in [("int8", "uint8"), *((each, each) for each in sorted(NUMBERS))]:
        a, b = draw.integers(-9, 9, (2, 19, 70)).astype(left), draw.integers(-9, 9, (1, 70, 21)).astype(right)
        program.output("matmul", program.input(a), program.input(b), name=left, batch=1, contract=1)
    program.require_exact(target=target)


def test_padded_indexed_and_generated_tiles():
    program, draw = Program(), np.random.default_rng(0)
    x = program.input(draw.integers(-9, 9, (6, 45)).astype(np.float32))
    indices = program.input(draw.integers(-6, 6, (9, 45)))
    program.output("pad", x, low=(2, 3), high=(1, 40), value=-1.5)
    program.output("pad", program.input(awkward("int4")), low=(3,), high=(2,), value=-8)
    program.output("slice", x, start=(5, 44), step=(-2, -3), shape=(3, 15))
    picked = program.output("gather", x, indices, axis=0)
    program.output("gather", x, program.input(np.array([[5], [0], [5]], np.uint8)), axis=0)
    for combine in ("set", "add", "mul", "min", "max"):
        program.output("scatter", x, indices, picked, axis=0, combine=combine)
    program.output("iota", dtype="int32", shape=(3, 70), axis=1, start=-4)
    for dtype in ("int64", "uint64"):
        for value in limits(dtype):
            program.output("fill", dtype=dtype, shape=(3,), value=value)
    program.require_exact(target="tiny")
