"""Runs a checked program on devices, and holds what they compute against the model."""

from tilegate.devices.driver import (
    Answer,
    Bench,
    Broken,
    Call,
    Driver,
    Faulted,
    GraphSession,
    Identity,
    Refused,
    Session,
    Unsupported,
)
from tilegate.devices.order import Order, Part, open_order
from tilegate.devices.registry import describe_devices, device_names, find_device, register
from tilegate.devices.trial import check_health, reset, run_order

__all__ = [
    "Answer",
    "Bench",
    "Broken",
    "Call",
    "Driver",
    "Faulted",
    "GraphSession",
    "Identity",
    "Order",
    "Part",
    "Refused",
    "Session",
    "Unsupported",
    "check_health",
    "describe_devices",
    "device_names",
    "find_device",
    "open_order",
    "register",
    "reset",
    "run_order",
]
