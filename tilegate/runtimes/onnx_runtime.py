"""ONNX Runtime, with its own rewrites off: as a witness, as the host, and under a device's execution provider."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tilegate.frontends.formats import opened, peek
from tilegate.runtimes.onnx_models import Evaluate, OnnxModelRuntime
from tilegate.runtimes.runtime import NoAnswer, Unimplemented
from tilegate.runtimes.unsigned_weights import make_weights_unsigned

CPU = "CPUExecutionProvider"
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
        given, model = self.file.given, self.exposing(inner)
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


def start_session(
    model: str | bytes,
    folder: Path | None = None,
    provider: str = CPU,
    provider_options: Mapping[str, str] = {},
    profile: Path | None = None,
) -> Any:
    """Load a model from a path or from bytes. `folder` holds the external data of one that comes as bytes."""
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    options.enable_cpu_mem_arena = False
    options.add_session_config_entry("session.disable_prepacking", "1")  # it would hold each weight twice
    options.add_session_config_entry("session.load_model_format", "ONNX")
    if folder:
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder))
    if profile:
        options.enable_profiling, options.profile_file_prefix = True, str(profile)
    return onnxruntime.InferenceSession(model, options, [(provider, dict(provider_options))], enable_fallback=False)
