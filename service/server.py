"""Serving the application with uvicorn."""

import ipaddress
import socket
from types import FrameType

import uvicorn

from tilegate.store.settings import BadSetting

from .app import create_app
from .context import Context


def listen(host: str, port: int, *, allow_anonymous: bool) -> socket.socket:
    """Bind before anything else starts, so that a wrong address fails at once."""
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not (allow_anonymous or ipaddress.ip_address(address[0]).is_loopback):
            raise BadSetting(
                f"Anyone who can reach {host} could submit jobs and read every report. "
                "Pass --allow-anonymous if that is intended."
            )
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as problem:
        raise BadSetting(f"Cannot listen on {host}, port {port}: {problem}.") from None
    # Connections inherit this. asyncio sets it only on sockets of its own, and without it each reply waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class Server(uvicorn.Server):
    def __init__(self, context: Context) -> None:
        config = uvicorn.Config(create_app(context), log_config=None, access_log=False, timeout_graceful_shutdown=5)
        super().__init__(config)
        self.closing = context.closing

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self.closing.set()  # held replies go out now, instead of being cut off after the grace period
        super().handle_exit(sig, frame)
