"""Writing outputs as `.npz`. `np.savez` would take some names, such as "file", for its own keywords."""

import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

USER_DEFINED = 2  # what `dtype.isbuiltin` says of ml_dtypes' types


def write_npz(path: Path, values: Mapping[str, Any]) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for output, value in values.items():
            for name, array in _arrays(output, value):
                member = name.replace("\0", "\\x00").encode("utf-8", "backslashreplace").decode()
                with archive.open(f"{member}.npy", "w", force_zip64=True) as file:
                    np.lib.format.write_array(file, array, allow_pickle=False)


def _arrays(name: str, value: Any) -> Iterator[tuple[str, NDArray[Any]]]:
    """A sequence becomes NAME.0, NAME.1, …, and an empty optional nothing."""
    if isinstance(value, list | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _arrays(f"{name}.{key}", item)
    elif value is not None:
        yield name, _plain(np.asarray(value))


def _plain(array: NDArray[Any]) -> NDArray[Any]:
    """The array in a dtype that any numpy reads back without pickle."""
    if array.dtype == object:
        texts = [item.decode(errors="replace") if isinstance(item, bytes) else str(item) for item in array.flat]
        return np.array(texts, dtype=str).reshape(array.shape)
    if array.dtype.isbuiltin == USER_DEFINED:
        return array.view(f"V{array.itemsize}")
    return array
