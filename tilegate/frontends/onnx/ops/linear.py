"""Matrix products."""

import re
from collections import Counter
from dataclasses import dataclass

from tilegate.frontends.builder import Tensor
from tilegate.frontends.onnx.ops.maths import arg_extreme, in_float32, nonzero, positions, widened
from tilegate.frontends.onnx.registry import op
from tilegate.ir import Size
from tilegate.ir.dtypes import is_float
from tilegate.ops.primitive import require


def as_matrices(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, int]:
    """Shape the operands of numpy's `matmul` as the primitive takes them, and count the batch axes."""
    require(min(a.rank, b.rank) > 0, "it cannot multiply a scalar")
    a, b = a.ranked(2), b.unsqueeze(1) if b.rank == 1 else b
    if b.rank == 2:
        return a, b, 0
    rank = max(a.rank, b.rank)
    return a.ranked(rank), b.ranked(rank), rank - 2


def without_added_axes(result: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """Undo what `as_matrices` did to a vector."""
    result = result.squeeze(-2) if a.rank == 1 else result
    return result.squeeze(-1) if b.rank == 1 else result


def product_of(a: Tensor, b: Tensor) -> Tensor:
    """Multiply as numpy's `matmul` does, and leave the result in the accumulator's type."""
    left, right, batch = as_matrices(a, b)
    return without_added_axes(left.matmul(right, batch), a, b)


@op("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return product_of(a, b).cast(a.dtype)


def transposed(x: Tensor, flag: int = 1) -> Tensor:
    return x.move(-1, -2) if flag and x.rank > 1 else x


@op("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    require(b.rank == 2, "its second operand must be a matrix")
    result = _scaled(product_of(transposed(a, transA), transposed(b, transB)), alpha)
    if c is not None and beta != 0:
        addend = _scaled(widened(c), beta)
        working = addend.dtype if is_float(addend.dtype) else result.dtype
        result = (result.cast(working) + addend.cast(working)).reshape(result.shape)
    return result.cast(a.dtype)


def _scaled(x: Tensor, factor: float) -> Tensor:
    if factor == 1:
        return x
    return x * factor if is_float(x.dtype) or factor.is_integer() else x.cast("float64") * factor


@dataclass(frozen=True)
class _Term:
    """An operand of an einsum, with a letter for each axis."""

    tensor: Tensor
    letters: str

    def arranged(self, letters: str) -> Tensor:
        return self.tensor.transpose(map(self.letters.index, letters))

    def without_repeats(self) -> "_Term":
        for second, letter in enumerate(self.letters):
            if (first := self.letters.index(letter)) != second:
                x = self.tensor
                x.builder.assumptions.same(x.shape[first], x.shape[second])
                diagonal = x.gather(positions(x, first), second).squeeze(second)
                return _Term(diagonal, self.letters[:second] + self.letters[second + 1 :]).without_repeats()
        return self

    def summed_but_for(self, wanted: str) -> "_Term":
        axes = [axis for axis, letter in enumerate(self.letters) if letter not in wanted]
        return _Term(self.tensor.reduce("add", axes, keep=False), _among(self.letters, wanted))

    def solid(self) -> str:
        """List the letters of the axes that do not broadcast."""
        return "".join(letter for letter, size in zip(self.letters, self.tensor.shape, strict=True) if size != 1)


def _among(letters: str, others: str, wanted: bool = True) -> str:
    return "".join(letter for letter in letters if (letter in others) == wanted)


@op("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    spelled, output = _spell_out(equation, [operand.rank for operand in operands])
    first, *others = (_Term(*each).without_repeats() for each in zip(operands, spelled, strict=True))
    for index, term in enumerate(others):
        first = _contract(first, term, output + "".join(later.letters for later in others[index + 1 :]))
    return first.summed_but_for(output).arranged(output).cast(operands[0].dtype)


def _spell_out(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """List the letters of each operand and of the result, with new ones in place of an ellipsis."""
    left, arrow, output = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    well_formed = all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", term) for term in (*terms, output))
    require(well_formed and len(terms) == len(ranks), f"{equation!r} is no equation for {len(ranks)} operands")
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    extra = "".join(chr(0x3B1 + index) for index in range(max(hidden)))
    spelled = [term.replace("...", extra[len(extra) - count :]) for term, count in zip(terms, hidden, strict=True)]
    require(list(map(len, spelled)) == ranks, f"{equation!r} does not fit operands of ranks {ranks}")
    once = sorted(letter for letter, count in Counter(left).items() if count == 1 and letter.isalpha())
    output = output.replace("...", extra) if arrow else extra + "".join(once)
    require(
        len(set(output)) == len(output) and set(output) <= set("".join(spelled)), f"{equation!r} has no such result"
    )
    return spelled, output


def _contract(a: _Term, b: _Term, needed: str) -> _Term:
    shared = _among(a.solid(), b.solid())
    a, b = a.summed_but_for(needed + shared), b.summed_but_for(needed + shared)
    batch, depth = _among(_among(a.letters, b.letters), needed), _among(shared, needed, False)
    rows, columns = _among(a.letters, b.letters, False), _among(b.letters, a.letters, False)
    left, right = a.arranged(batch + rows + depth).cast(b.tensor.dtype), b.arranged(batch + depth + columns)
    if depth:
        return _Term(left.matmul(right, len(batch), len(depth)), batch + rows + columns)
    right = right.reshape([*right.shape[: len(batch)], *[1] * len(rows), *right.shape[len(batch) :]])
    return _Term(left.along(0, right.rank) * right, batch + rows + columns)


@op("Det")
@in_float32
def det(x: Tensor) -> Tensor:
    """Find the determinant by Gaussian elimination with partial pivoting, a column a trip."""
    order, row = x.builder.assumptions.same(x.shape[-2], x.shape[-1]), positions(x, -2)

    def eliminate(k: Size, carried: list[Tensor]) -> list[Tensor]:
        matrix, so_far = carried
        best = arg_extreme((row >= k).select(matrix.slice(-1, k, 1).apply("abs"), -1), "max", -2)
        matrix = matrix.gather(row.eq(k).select(best, row.eq(best).select(k, row)), -2)
        pivot_row = matrix.slice(-2, k, 1)
        pivot = pivot_row.slice(-1, k, 1)
        factors = ((row > k) & ~pivot.eq(0)).select(matrix.slice(-1, k, 1) / nonzero(pivot), 0)
        return [matrix - factors * pivot_row, so_far * best.eq(k).select(pivot, -pivot)]

    ones = x.builder.full([*x.shape[:-2], 1, 1], 1, x.dtype)
    return x.builder.loop([x, ones], eliminate, order)[1].reshape(x.shape[:-2])
