"""The JSON graph dumps of PyPTO, Huawei's tile compiler for Ascend."""

from tilegate.adapters.pypto.folder import PYPTO

__all__ = ["PYPTO"]
