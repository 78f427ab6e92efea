"""The program that runs a provider for `isolation.py`. It imports nothing of tilegate's, so that it starts quickly.

It reads a request from the file `request`. To the file `events` it appends each stage as it begins, so that a crash
can be placed, and each result.
"""

import pickle
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import onnxruntime

_WARNINGS = 2


def events_of(request: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Compile each of the request's graphs, and run it on its input sets."""
    yield "stage", "start"
    onnxruntime.disable_telemetry_events()
    onnxruntime.set_default_logger_severity(_WARNINGS)
    start = _starter(request)
    for graph, input_sets in request["graphs"]:
        yield "stage", "compile"
        session = start(graph)
        if request["provider"] not in session.get_providers():
            yield "stage", "start"
            raise RuntimeError("ONNX Runtime fell back to the CPU")
        parts = session.get_provider_graph_assignment_info()
        nodes = [(node.name, part.ep_name) for part in parts for node in part.get_nodes()]
        names = [output.name for output in session.get_outputs()]
        yield "stage", "run"
        for inputs in input_sets:
            started = time.perf_counter()
            outputs = dict(zip(names, session.run(None, inputs), strict=True))
            yield "answer", (outputs, time.perf_counter() - started, nodes)


def _starter(request: Mapping[str, Any]) -> Callable[[bytes], Any]:
    """Return a function that compiles a graph. ONNX Runtime's own rewrites stay off, since they are not under test."""
    provider, options = request["provider"], request["options"]
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.log_severity_level = _WARNINGS
    settings.add_session_config_entry("session.load_model_format", "ONNX")
    settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    if request["folder"]:
        settings.add_session_config_entry("session.model_external_initializers_file_folder_path", request["folder"])
    providers = [(provider, options)]
    if request["library"]:  # asked for by name, a plug-in would give the CPU
        settings.add_provider_for_devices(_devices(provider, request["library"]), options)
        providers = []
    return lambda graph: onnxruntime.InferenceSession(graph, settings, providers or None, enable_fallback=False)


def _devices(provider: str, library: str) -> list[Any]:
    """Load a plug-in, and list its NPUs, or else all its devices."""
    onnxruntime.register_execution_provider_library(provider, library)
    devices = [each for each in onnxruntime.get_ep_devices() if each.ep_name == provider]
    if not devices:
        raise RuntimeError("its library offers no device of that name on this machine")
    return [each for each in devices if each.device.type == onnxruntime.OrtHardwareDeviceType.NPU] or devices


def main() -> None:
    request = pickle.loads(Path("request").read_bytes())
    with Path("events").open("wb") as file:
        try:
            for event in events_of(request):
                pickle.dump(event, file)
                file.flush()
        except Exception as problem:  # its errors have no base class
            print(problem)
            pickle.dump(("error", str(problem)), file)


if __name__ == "__main__":
    main()
