"""ONNX Runtime, with its own rewrites off: as a witness, as the host, and under a device's execution provider."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tilegate.frontends.formats import opened, peek
from tilegate.frontends.onnx.sessions import start_session
from tilegate.frontends.onnx.wire import split_weights
from tilegate.runtimes.onnx_models import Evaluate, OnnxModelRuntime
from tilegate.runtimes.runtime import NoAnswer, Unimplemented
from tilegate.runtimes.unsigned_weights import make_weights_unsigned, multiplies_integers

_LACKS_AN_OP = re.compile(r"not a registered function/op|NOT_IMPLEMENTED|only \*guarantees\*|Unsupported model IR")
_LACKS_A_DTYPE = re.compile("Numpy[_ ]type")
# Its status code, and the place in its C++ source, with the function's signature and the condition that failed.
_INTERNALS = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : "
    r"|Non-zero status code returned while running \w+ node. Name:'' Status Message: "
    r"|\S+\.(cc|h|cpp):\d+ (.*? was false\. |[^(\n]*::[^\n]*?\)( const)?( \[with [^\]]*\])? |\w+ )?"
)


class OnnxRuntime(OnnxModelRuntime):
    name = "onnxruntime"

    def start(self, inner: Sequence[str]) -> Evaluate:
        evaluate: Evaluate = self.session(inner).run
        return evaluate

    def session(self, inner: Sequence[str]) -> Any:
        given = self.file.given
        if isinstance(given, Path) and not (inner or self.draws):
            outline = split_weights(given, reads_them=False)
            if outline and not multiplies_integers(self.file.parse(outline[0])):
                return start_session(str(given.absolute()))
        model = self.exposing(inner)
        if make_weights_unsigned(model) or inner or self.draws or not self._is_plain():
            return start_session(model.SerializeToString(), self.file.folder)
        del model  # so that the weights are not held twice
        return start_session(str(given.absolute()) if isinstance(given, Path) else given)

    @staticmethod
    def refusal(problem: Exception) -> NoAnswer:
        text = str(problem)
        if _LACKS_A_DTYPE.search(text):
            return Unimplemented("it cannot take or give values of one of these dtypes")
        reason = _INTERNALS.sub("", text).strip() if "[ONNXRuntimeError]" in text else ""
        return (Unimplemented if _LACKS_AN_OP.search(text) else NoAnswer)(reason or "it cannot run on these values")

    def _is_plain(self) -> bool:
        """Tell whether the file is a binary protobuf as it stands, and not gzip or text."""
        with opened(self.file.given, self.file.name) as stream:
            return peek(stream).startswith(b"\x08")
