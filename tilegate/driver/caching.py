"""Opens a check's cache, and says in its report what came from there."""

import platform
from functools import cache
from os import PathLike

import numpy as np
from threadpoolctl import ThreadpoolController

from tilegate.cache import NO_CACHE, Cache, Storage
from tilegate.cache.storage import folder_at
from tilegate.report import Report
from tilegate.report.model import Reuse
from tilegate.targets import Target
from tilegate.util.identity import checker_identity

CacheLike = str | PathLike[str] | Storage


def open_cache(given: CacheLike | None, target: Target, has_two_cores: bool) -> Cache:
    """Raises `Rejected` for a folder that cannot be made."""
    if not given:
        return Cache(has_two_cores=True) if has_two_cores else NO_CACHE
    storage = given if isinstance(given, Storage) else folder_at(given)
    return Cache(storage, (checker_identity(), _processor(), target), has_two_cores)


def close_cache(used: Cache, report: Report) -> None:
    if used.storage is None:
        return
    report.reused = {kind.value: Reuse(reused=reused, made=made) for kind, (reused, made) in used.counts().items()}
    try:
        used.save()
    except OSError as problem:
        report.notes.append(f"The cache could not be written: {problem.strerror or problem}.")


@cache
def thread_pools() -> ThreadpoolController:
    """Find numpy's BLAS once. The search reads every library that is loaded."""
    return ThreadpoolController()


def _processor() -> object:
    """Name the routines that numpy and BLAS have chosen for this processor, since each rounds in its own way."""
    blas = {str(each.get("architecture")) for each in thread_pools().info() if each["user_api"] == "blas"}
    return platform.machine(), np.show_config("dicts")["SIMD Extensions"], sorted(blas)
