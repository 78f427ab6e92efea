"""Results of earlier checks, found by the content of all that they depend on."""

from tilegate.cache.cache import NO_CACHE, Cache, Entry, Kind
from tilegate.cache.keys import NoDigest, digest_of
from tilegate.cache.storage import Storage

__all__ = ["NO_CACHE", "Cache", "Entry", "Kind", "NoDigest", "Storage", "digest_of"]
