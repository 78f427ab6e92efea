"""The submitted graph itself, on one of ONNX Runtime's execution providers."""

from tilegate.devices.providers.driver import Provider
from tilegate.devices.providers.qnn import Qnn, provider_driver

__all__ = ["Provider", "Qnn", "provider_driver"]
