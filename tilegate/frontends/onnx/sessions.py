"""Starts ONNX Runtime, with its own rewrites off."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

CPU = "CPUExecutionProvider"


def start_session(
    model: str | bytes,
    folder: Path | None = None,
    provider: str = CPU,
    provider_options: Mapping[str, str] = {},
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
    return onnxruntime.InferenceSession(model, options, [(provider, dict(provider_options))], enable_fallback=False)
