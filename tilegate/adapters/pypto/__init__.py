"""The JSON graph dumps of PyPTO, Huawei's tile compiler for Ascend."""

from tilegate.adapters.pypto.following import follow, in_pass_order

__all__ = ["follow", "in_pass_order"]
