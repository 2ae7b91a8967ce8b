"""An operator that installs the manifest that it ships with, or the one in the folder `BUNDLE_DIR`."""

import os
from pathlib import Path

from ctrlfwk import Bundle, Context, CustomResource, Model, Reconciler, Resource, Status, Step, UsageError, steps


class InstallationSpec(Model):
    """There is nothing to choose: the operator's version decides what is installed."""


class InstallationStatus(Status):
    version: str = ""
    """The version that is installed and ready."""


class Installation(CustomResource[InstallationStatus], group="samples.ctrlfwk.com", version="v1"):
    """Installs the operator's bundle."""

    spec: InstallationSpec = InstallationSpec()


class InstallationReconciler(Reconciler[Installation]):
    def __init__(self, folder: Path | None = None) -> None:
        self.folder = Path(folder or os.environ.get("BUNDLE_DIR") or Path(__file__).parent / "release")
        self.bundle = Bundle(self.folder)
        self.owns = (self.bundle,)

    def get_resources(self, ctx: Context[Installation]) -> list[Resource]:
        return self.bundle.resources(ctx)

    def get_steps(self, ctx: Context[Installation]) -> list[Step[Context[Installation]]]:
        return [steps.reconcile_resources(), Step("version", self.report_version, dry_run_safe=True)]

    def report_version(self, ctx: Context[Installation]) -> None:
        file = self.folder / "VERSION"
        if not file.is_file():
            raise UsageError(f"There is no file {file}. Put the bundle's version on its first line.")
        ctx.object.status.version = file.read_text(encoding="utf-8-sig").partition("\n")[0].strip()
