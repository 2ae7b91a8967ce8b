"""How the embedded cluster fails."""

from ctrlfwk._model.errors import UsageError


class ClusterError(UsageError):
    """The cluster could not be installed or started. The message says all there is, so it needs no traceback."""


def missing_extra(package: str) -> UsageError:
    return UsageError(f"The embedded cluster needs {package}. Install it with: pip install 'ctrlfwk[dev]'")
