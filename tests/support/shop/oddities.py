"""A model full of values that the API server drops or rewrites when it stores a CRD."""

from typing import Any

from pydantic import Field

from ctrlfwk import CustomResource, Model, Reconciler


class Nothing(Model):
    pass


class OdditySpec(Model):
    nothing: Nothing = Nothing()
    nothings: list[Nothing] = []
    by_name: dict[str, Nothing] = {}
    properties: dict[str, Any] = {"a": None, "b": {}}
    default: str = Field("", min_length=0, description="")
    off: bool = False
    absent: int | None = None
    ratio: float = Field(1.0, ge=0.0, lt=1e18)
    big: int = Field(0, ge=-(2**62) - 1, le=2**62 + 1)
    odd: int = Field(0, le=2**53 + 1)


class Oddity(CustomResource, group="oddities.ctrlfwk.com", version="v1"):
    spec: OdditySpec = OdditySpec()


class OddityReconciler(Reconciler[Oddity]):
    pass
