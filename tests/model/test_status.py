"""What a status keeps in the cluster."""

from uuid import UUID, uuid4

from pydantic import Field

from ctrlfwk import CustomResource, Model, Status, Step
from tests.support.gadgets import GROUP, reconciler


class TicketSpec(Model):
    verdict: str


class TicketStatus(Status):
    id: UUID = Field(default_factory=uuid4)


class Ticket(CustomResource[TicketStatus], group=GROUP, version="v1"):
    spec: TicketSpec


def test_a_condition_is_stored_as_false_or_unknown(kube):
    def judge(ctx):
        ctx.object.status.set_condition("Valid", ctx.object.spec.verdict, "Judged")

    kube.run(reconciler(kind=Ticket, steps=lambda ctx: [Step("judge", judge)]))
    for verdict in ("False", "Unknown"):
        ticket = kube.wait_for_ready(kube.apply(Ticket(spec=TicketSpec(verdict=verdict)), "demo"))
        assert kube.wait_for_condition(ticket, "Valid", verdict, timeout=2).reason == "Judged"


def test_a_generated_default_keeps_its_first_value_through_an_edit(kube):
    seen = set()
    kube.run(reconciler(kind=Ticket, steps=lambda ctx: [Step("note", lambda ctx: seen.add(ctx.object.status.id))]))
    for verdict in ("first", "second"):
        ticket = kube.wait_for_ready(kube.apply(Ticket(spec=TicketSpec(verdict=verdict)), "demo"))
    assert seen == {ticket.status.id}
