"""Serve an app from a background thread, to this computer's own pages only."""

from __future__ import annotations

import asyncio
import socket
import threading
import warnings
from concurrent import futures
from functools import cache
from ipaddress import ip_address
from typing import TYPE_CHECKING, Self
from urllib.parse import urlsplit

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Receive, Scope, Send

LOOPBACK = "127.0.0.1"


class Server:
    """A running explorer, as :func:`launch` returns it. Leaving a ``with`` block stops it.

    Attributes
    ----------
    url
        The address of the page.
    """

    def __init__(self, app: ASGIApp, host: str, port: int) -> None:
        import uvicorn

        # Bound here, a port that is taken raises in the caller's thread.
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        address, port = listener.getsockname()[:2]
        self.url = f"http://[{address}]:{port}/" if ":" in address else f"http://{address}:{port}/"
        if ip_address(address).is_loopback:
            app = _own_pages_only(app, {address, host, "localhost"})
        else:
            message = f"The explorer has no login: whoever reaches {self.url} can download all of the data."
            warnings.warn(message, stacklevel=3)  # At the line that called `launch`.
        self._server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=2))
        self._serving = asyncio.run_coroutine_threadsafe(self._server.serve([listener]), _background_loop())

    def wait(self) -> None:
        """Return once the server has stopped."""
        while futures.wait([self._serving], timeout=0.5).not_done:  # Windows cannot interrupt an endless wait.
            pass
        self._serving.result()

    def stop(self) -> None:
        """Close the pages' connections and free the port."""
        self._server.should_exit = True
        self.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"<scsig explorer at {self.url}{', stopped' * self._serving.done()}>"


@cache
def _background_loop() -> asyncio.AbstractEventLoop:
    """Start the one event loop of all explorers: Shiny's reactive state is global, and belongs to one loop."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="scsig-explorer", daemon=True).start()
    return loop


def _own_pages_only(app: ASGIApp, own_names: set[str]) -> ASGIApp:
    """Refuse other web sites, whose scripts run in the user's browser and so can reach a loopback port."""
    from starlette.datastructures import Headers
    from starlette.responses import PlainTextResponse
    from starlette.websockets import WebSocketClose

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        respond = app
        if scope["type"] != "lifespan":
            headers = Headers(scope=scope)
            host = headers.get("host", "")
            if urlsplit(f"//{host}").hostname not in own_names or headers.get("origin") not in (None, f"http://{host}"):
                refusal = PlainTextResponse("The explorer answers only its own page, at localhost.", 403)
                respond = refusal if scope["type"] == "http" else WebSocketClose()
        await respond(scope, receive, send)

    return guarded
