"""Listen on a socket, and run the HTTP API on it."""

from __future__ import annotations

import ipaddress
import logging
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from structclip.errors import StructclipError
from structclip.serving.executor import CallingThreadExecutor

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
    executor = CallingThreadExecutor()
    app = build_app(service, executor, allowed_hosts)
    config = uvicorn.Config(app, log_level="warning", access_log=False, ws="none", limit_concurrency=_MAX_CONNECTIONS)
    server = uvicorn.Server(config)
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, server.handle_exit)
    listener.listen()
    print(f"Serving on http://{url_host}:{port}", flush=True)
    with ThreadPoolExecutor(1) as http_thread:
        serving = http_thread.submit(server.run, [listener])
        serving.add_done_callback(lambda _: executor.shutdown())
        executor.run_until_shutdown()
    serving.result()
