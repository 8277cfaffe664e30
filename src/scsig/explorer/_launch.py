"""Open the explorer."""

from __future__ import annotations

import asyncio
import webbrowser
from contextlib import suppress
from importlib.util import find_spec
from typing import TYPE_CHECKING

from ._server import LOOPBACK, Server

if TYPE_CHECKING:
    from anndata import AnnData
    from mudata import MuData
    from shiny import App

DEFAULT_KEY = "multilevel"  # Where `tl.fit_multilevel` stores a fit.


def create_app(
    reference: AnnData | MuData | None = None,
    *,
    name: str | None = None,
    compartment_key: str | None = None,
    key: str = DEFAULT_KEY,
    modality: str | None = None,
) -> App:
    """Build the explorer as a Shiny app, to run under a server of your own.

    Parameters
    ----------
    reference
        Any reference: fitted, compact, or made from profiles or moments. The app works on a copy. By default, a small
        simulated catalogue.
    name
        What the page calls the reference.
    compartment_key
        An ``obs`` column that sorts the cell types into compartments. By default these are the inner nodes of the
        fit's hierarchy.
    key
        The fit to show.
    modality
        The modality to use, for a MuData.

    Returns
    -------
    An ASGI app. It may be mounted under a path prefix.

    Examples
    --------
    >>> import scsig
    >>> app = scsig.explorer.create_app()  # doctest: +SKIP
    """
    if find_spec("shiny") is None:
        raise ImportError('The explorer needs Shiny. Install it with `pip install "scsig[explorer]"`.')
    from ._app import build_app
    from ._content import Content, demo

    if reference is None:
        reference, name = demo(), name or "Simulated example data"
    return build_app(
        Content.of(reference, name or "A reference from your Python session", compartment_key, key, modality)
    )


def launch(
    reference: AnnData | MuData | None = None,
    *,
    name: str | None = None,
    compartment_key: str | None = None,
    key: str = DEFAULT_KEY,
    modality: str | None = None,
    host: str = LOOPBACK,
    port: int = 0,
    open_browser: bool = True,
    block: bool | None = None,
) -> Server:
    """Serve the explorer, and open it in a browser.

    Parameters
    ----------
    reference, name, compartment_key, key, modality
        As in :func:`create_app`.
    host
        The address to listen on. The default serves this computer only. There is no login: whoever reaches another
        address can download all the data.
    port
        The port, by default a free one.
    open_browser
        Open the page in the default browser.
    block
        Wait until interrupted. By default a script waits and a notebook does not.

    Returns
    -------
    The server, with its ``url`` and a ``stop()`` method.

    Examples
    --------
    >>> import scsig
    >>> server = scsig.explorer.launch(block=False)  # doctest: +SKIP
    >>> server.stop()  # doctest: +SKIP
    """
    app = create_app(reference, name=name, compartment_key=compartment_key, key=key, modality=modality)
    server = Server(app, host, port)
    print(f"The explorer is at {server.url}", flush=True)  # noqa: T201
    if open_browser:
        webbrowser.open(server.url)
    if block or (block is None and not _in_event_loop()):
        with server, suppress(KeyboardInterrupt):
            server.wait()
    return server


def _in_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
