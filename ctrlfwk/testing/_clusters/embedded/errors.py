"""How the embedded cluster fails."""

from ctrlfwk._model.errors import UsageError


class ClusterError(UsageError):
    """The cluster could not be installed or started. The message says all there is, so it needs no traceback."""


def missing_extra(package: str) -> UsageError:
    # Never by ctrlfwk's bare name, which could fetch a stranger's package.
    return UsageError(
        f"The embedded cluster needs {package}. In your project, or in ctrlfwk's checkout, run: pip install -e '.[dev]'"
    )
