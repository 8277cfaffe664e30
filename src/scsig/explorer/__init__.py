"""A web page for browsing a fitted reference. It needs the ``explorer`` extra."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
