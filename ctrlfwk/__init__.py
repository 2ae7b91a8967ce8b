"""Kubernetes operators in Python: declare what a custom resource depends on and what it owns."""

import lazy_loader as _lazy_loader

# Importing all would add a second to `ctrlfwk --help`, and to each start of pytest where our plugin is installed.
__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
