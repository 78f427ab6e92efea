"""The program that runs LiteRT for `litert.py`. It imports nothing of tilegate's, so that it starts quickly."""

import os
import pickle
import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np


def evaluate(content: bytes, inputs: Mapping[int, Any], wanted: Sequence[int], keep_inner: bool) -> list[Any]:
    """Run a model once, from its initial state. Tensors go by position, and one that has no value gives None."""
    # LiteRT reports usage only to a profiler that its caller installs, and we install none.
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    with warnings.catch_warnings(action="ignore"):
        interpreter = Interpreter(
            model_content=content,
            num_threads=1,
            experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
            experimental_preserve_all_tensors=keep_inner,
        )
    for index, value in inputs.items():
        interpreter.resize_tensor_input(index, value.shape)
    interpreter.allocate_tensors()
    for index, value in inputs.items():
        interpreter.set_tensor(index, value)
    interpreter.invoke()

    def value_of(index: int) -> Any:
        try:
            return np.asarray(interpreter.get_tensor(index))
        except ValueError:
            if not keep_inner:
                raise
            return None

    return [value_of(index) for index in wanted]


def main() -> None:
    """Answer each request on standard input with the values, or with the text of LiteRT's refusal."""
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # so that nothing which LiteRT prints is taken for an answer
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        request = pickle.load(sys.stdin.buffer)
        try:
            answer: object = evaluate(*request)
        except Exception as problem:  # it has no base class for its errors
            answer = str(problem)
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    main()
