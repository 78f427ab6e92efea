"""A client of the HTTP service."""

from tilegate.client.client import Client
from tilegate.client.files import weights_of
from tilegate.client.retries import ServiceError, Unavailable

__all__ = ["Client", "ServiceError", "Unavailable", "weights_of"]
