"""Kubernetes operators in Python: declare what a custom resource depends on and what it owns."""

import lazy_loader as _lazy_loader

# Importing all would add a second to `ctrlfwk --help`, and to each start of pytest where our plugin is installed.
_load, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name not in __all__ and name[:1].isupper():
        from ctrlfwk._engine.context.go_names import RENAMED, advice

        if name in RENAMED:  # `from ctrlfwk import X` would replace the text of an AttributeError with its own.
            raise ImportError(advice(name, RENAMED[name]))
    return _load(name)
