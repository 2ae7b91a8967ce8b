"""A stored status that the model no longer takes."""

from typing import Self

import pytest
from pydantic import field_validator, model_validator

from ctrlfwk import CustomResource, Model, Status, steps
from ctrlfwk._engine.report.misfits import fitting_status
from ctrlfwk._model.objects.kube_object import gvk_of
from tests.support.gadgets import GROUP, reconciler


class Member(Model):
    name: str
    port: int | bool = 0


class CrateStatus(Status):
    size: int = 0
    note: str = ""
    members: list[Member] = []
    ports: dict[str, int] = {}

    @field_validator("size")
    @classmethod
    def _is_even(cls, size: int) -> int:
        assert size % 2 == 0
        return size

    @model_validator(mode="after")
    def _is_polite(self) -> Self:
        assert self.note != "rude"
        return self


class Crate(CustomResource[CrateStatus], group=GROUP, version="v1"):
    pass


DONE = [{"type": "Done", "status": "True"}]


@pytest.mark.parametrize(
    ("stored", "kept"),
    [
        ({"size": "large", "note": "a"}, {"note": "a"}),
        ({"ports": {"a": 1, "b": "http"}}, {"ports": {"a": 1}}),
        ({"members": [1, {"name": "a"}, {}, {"name": 5}]}, {"members": [{"name": "a"}]}),
        ({"members": [{"name": "a", "port": "http"}]}, {"members": [{"name": "a"}]}),
        ({"members": "all", "conditions": [{"type": "Odd"}, *DONE]}, {"conditions": DONE}),
        ({"note": "rude", "conditions": DONE}, {"conditions": DONE}),
    ],
)
def test_just_the_parts_that_do_not_fit_are_dropped(stored, kept):
    assert fitting_status(Crate, {"metadata": {"name": "a"}, "status": stored}) == kept


@pytest.mark.parametrize("is_deleted", [False, True])
def test_the_reconcile_goes_on_with_one_warning(kube, is_deleted):
    cleaned = []
    made = reconciler(kind=Crate, steps=lambda ctx: [steps.finalizer("outside", cleaned.append)])
    operator = kube.run(made)
    crate = kube.wait_for_ready(kube.apply(Crate(), "a"))
    untyped = kube.patch(kube.get(gvk_of(Crate), "a"), {"status": {"size": 3, "note": "kept"}}, status=True)
    if is_deleted:
        kube.delete(untyped)
        kube.wait_until_gone(untyped)
        assert [ctx.custom_resource.status.note for ctx in cleaned] == ["kept"]
    else:
        operator.resync()
        operator.resync()
        status = kube.wait_for_ready(crate).status
        assert (status.size, status.note) == (0, "kept")
    assert len([line for line in kube.log if "status.size" in line]) == 1
