"""Serving the application with uvicorn."""

import ipaddress
import resource
import socket
from collections.abc import Callable
from contextlib import suppress
from types import FrameType

import uvicorn
from fastapi import FastAPI

from tilegate.store.settings import BadSetting


def listen(host: str, port: int, may_be_public: Callable[[], bool]) -> socket.socket:
    """Bind before anything else starts, so that a wrong address fails at once."""
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not (ipaddress.ip_address(address[0]).is_loopback or may_be_public()):
            raise BadSetting(
                f"Anyone who can reach {host} could submit jobs and read every report. "
                "Make a token with `tilegate token create`, or pass --allow-anonymous if that is intended."
            )
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as problem:
        raise BadSetting(f"Cannot listen on {host}, port {port}: {problem}.") from None
    # Connections inherit this. asyncio sets it only on sockets of its own, and without it each reply waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def is_loopback(listener: socket.socket) -> bool:
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def allow_many_connections() -> None:
    """Raise the limit on open files as far as it may go. Each waiter takes one, and the usual limit is 1,024."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # a system may refuse its own "unlimited"
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


class Server(uvicorn.Server):
    """A uvicorn server that lets held replies go as soon as it is told to stop."""

    def __init__(self, app: FastAPI, keep_alive_seconds: int = 5) -> None:
        config = uvicorn.Config(
            app, log_config=None, access_log=False, timeout_graceful_shutdown=5, timeout_keep_alive=keep_alive_seconds
        )
        super().__init__(config)
        allow_many_connections()
        self.closing = app.state.context.closing

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self.closing.set()  # held replies go out now, instead of being cut off after the grace period
        super().handle_exit(sig, frame)
