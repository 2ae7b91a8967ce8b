"""The Widget sample with a validation, and the conversion of the Backup sample."""

from ctrlfwk import AdmissionRequest, Deny, Webhook
from samples.backup import BackupConversion
from samples.widget import Widget, WidgetReconciler

__all__ = ["Awaited", "BackupConversion", "Threaded", "WidgetReconciler"]


def _check(request: AdmissionRequest[Widget]) -> None:
    if request.object.spec.secret_ref.name == "forbidden":
        raise Deny("forbidden")


class Awaited(Webhook[Widget]):
    async def validate(self, request: AdmissionRequest[Widget]) -> None:
        _check(request)


class Threaded(Webhook[Widget]):
    def validate(self, request: AdmissionRequest[Widget]) -> None:
        _check(request)
