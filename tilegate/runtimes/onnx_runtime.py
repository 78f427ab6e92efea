"""ONNX Runtime, with its own rewrites off: as a witness, as the host, and under a device's execution provider."""

import os
import re
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from io import BufferedReader
from pathlib import Path
from typing import Any

from tilegate.frontends.formats import opened, peek
from tilegate.frontends.onnx.files import external_tensors
from tilegate.frontends.onnx.sessions import start_session
from tilegate.frontends.onnx.wire import split_weights
from tilegate.runtimes.onnx_models import Evaluate, OnnxModelRuntime
from tilegate.runtimes.onnx_runtime_defects import decline_known_defects
from tilegate.runtimes.runtime import NoAnswer, Unimplemented
from tilegate.runtimes.unsigned_weights import make_weights_unsigned

PAGE_BYTES, CHUNK_BYTES = 4096, 1 << 20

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
    may_crash = True  # as its Conv does on some narrow inputs

    def warm_up(self) -> None:
        import onnxruntime  # noqa: F401

    def start(self, inner: Sequence[str]) -> Evaluate:
        evaluate: Evaluate = self.session(inner).run
        return evaluate

    def session(self, inner: Sequence[str]) -> Any:
        given = self.file.given
        with tempfile.TemporaryDirectory(prefix="tilegate-") as folder:
            if (model := self._with_weights_in(Path(folder))) is not None:
                decline_known_defects(model)
                make_weights_unsigned(self.exposing(inner, model))
                return start_session(model.SerializeToString(), Path(folder))
        decline_known_defects(model := self.file.load())
        model = self.exposing(inner, model)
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

    def _with_weights_in(self, folder: Path) -> Any:
        """Read a large model with its weights as external data, which the runtime maps. It would copy them thrice.

        None for a model that cannot be read so, or that has external data of its own.
        """
        with suppress(OSError), (folder / "weights").open("wb") as copy:

            def take(file: BufferedReader, size: int) -> dict[str, object]:
                offset = copy.seek(-copy.tell() % PAGE_BYTES, os.SEEK_CUR)
                for left in range(size, 0, -CHUNK_BYTES):
                    copy.write(file.read(min(left, CHUNK_BYTES)))
                return {"location": "weights", "offset": offset, "length": size}

            split = split_weights(self.file.given, take) if isinstance(self.file.given, Path) else None
            if split is None or external_tensors(model := self.file.parse(split[0])):
                return None
            copy.flush()
            for index, place in split[1].items():
                tensor = model.graph.initializer[index]
                tensor.data_location = tensor.EXTERNAL
                for key, value in place.items():
                    tensor.external_data.add(key=key, value=str(value))
            return model
        return None

    def _is_plain(self) -> bool:
        """Tell whether the file is a binary protobuf as it stands, and not gzip or text."""
        with opened(self.file.given, self.file.name) as stream:
            return peek(stream).startswith(b"\x08")
