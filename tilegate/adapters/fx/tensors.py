"""Turns torch's tensors into bytes and back, without numpy."""

import ctypes
from collections.abc import Sequence

import torch

from tilegate.adapters.recordings.wire import Packed, Unsupported


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def pack(tensor: torch.Tensor) -> Packed:
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_meta or not _is_plain(tensor):
        raise Unsupported("it has a tensor that is sparse, quantised, fake or of a subclass")
    dense = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
    data = ctypes.string_at(dense.data_ptr(), dense.nbytes) if dense.nbytes else b""
    return Packed(dtype_name(tensor.dtype), tuple(tensor.shape), data)


def unpack(tensor: Packed, strides: Sequence[int] | None = None) -> torch.Tensor:
    """Make a new tensor. It gets the strides that it had, since which views it has depends on them."""
    dtype = getattr(torch, tensor.dtype)
    if not tensor.data:
        return torch.empty(tensor.shape, dtype=dtype)
    dense = torch.frombuffer(bytearray(tensor.data), dtype=dtype).reshape(tensor.shape)
    if strides is None or 0 in strides:
        return dense.clone()
    return torch.empty_strided(tensor.shape, strides, dtype=dtype).copy_(dense)


def are_equal(one: torch.Tensor, other: torch.Tensor) -> bool:
    """Compare bit for bit."""
    return pack(one) == pack(other)


def _is_plain(tensor: torch.Tensor) -> bool:
    return type(tensor) in (torch.Tensor, torch.nn.Parameter)
