"""Listen on a socket, and run the HTTP API on it."""

from __future__ import annotations

import ipaddress
import logging
import signal
import socket
import threading
from typing import TYPE_CHECKING

from structclip.errors import StructclipError

if TYPE_CHECKING:
    from structclip.serving.service import Service

logger = logging.getLogger(__name__)

_MAX_CONNECTIONS = 256


def bind_socket(host: str, port: int) -> socket.socket:
    """Return a bound socket that refuses connections until `run_server`, so that a used port fails before a load."""
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.socket(family, kind, protocol)
    except OSError as error:
        raise StructclipError(f"--host {host}: {error.strerror}") from None
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except OSError as error:
        listener.close()
        raise StructclipError(f"cannot listen on {host} port {port} ({error.strerror}): see --port") from None
    return listener


def run_server(service: Service, listener: socket.socket, host: str) -> None:
    """Print the URL on stdout, and serve until SIGINT or SIGTERM. `listener` is bound to `host`."""
    import uvicorn

    from structclip.serving.app import LOOPBACK_HOSTS, build_app

    address, port = listener.getsockname()[:2]
    url_host = f"[{host}]" if ":" in host else host
    allowed_hosts = [*LOOPBACK_HOSTS, url_host]
    if not ipaddress.ip_address(address).is_loopback:
        allowed_hosts = ["*"]
        logger.warning("The server has no authentication: anyone who can reach port %d can see the images.", port)
    app = build_app(service, allowed_hosts)
    config = uvicorn.Config(app, log_level="warning", access_log=False, ws="none", limit_concurrency=_MAX_CONNECTIONS)
    server, stopped = uvicorn.Server(config), threading.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):  # uvicorn raises the signal again after its shutdown
        signal.signal(signal_number, server.handle_exit)
    threading.Thread(target=service.refresh_until, args=(stopped,), daemon=True).start()
    listener.listen()
    print(f"Serving on http://{url_host}:{port}", flush=True)
    try:
        server.run([listener])
    finally:
        stopped.set()
