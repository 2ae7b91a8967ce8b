"""A pytest plugin for testing operators against a real API server. Ask for the fixture `kube`."""

import lazy_loader as _lazy_loader

# pytest imports this package in every run, and an operator that marks crash points imports it in production.
__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
