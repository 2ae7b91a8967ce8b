"""A kind in three versions, each of which can say something that its neighbour cannot."""

from typing import Annotated

from pydantic import Field

from ctrlfwk import Conversion, CustomResource, ListMap, Model, Status

GROUP = "conversion.test"


class OldSpec(Model):
    host: str = Field(pattern=r"^[a-z]{1,9}\.example$")
    ports: list[int] = []
    retries: int = 2
    legacy: str | None = None


class RouteV1Alpha1(CustomResource, group=GROUP, version="v1alpha1", kind="Route", deprecated="Use v1."):
    spec: OldSpec


class Target(Model):
    host: str


class BetaPort(Model):
    number: int


class BetaSpec(Model):
    target: Target
    ports: list[BetaPort] = []
    attempts: int = 2


class RouteV1Beta1(CustomResource, group=GROUP, version="v1beta1", kind="Route"):
    spec: BetaSpec


class Port(BetaPort):
    protocol: str | None = None


class RouteSpec(Model):
    target: Target
    ports: Annotated[list[Port], ListMap("number")] = []
    attempts: int = 2
    weight: int = Field(default=1, ge=1)
    notes: str | None = None


class RouteStatus(Status):
    hits: int | None = None


class Route(CustomResource[RouteStatus], group=GROUP, version="v1"):
    spec: RouteSpec


class AlphaToBeta(Conversion[RouteV1Alpha1, RouteV1Beta1]):
    def up(self, old):
        ports = [BetaPort(number=number) for number in old.spec.ports]
        return RouteV1Beta1(spec=BetaSpec(target=Target(host=old.spec.host), ports=ports, attempts=old.spec.retries))

    def down(self, new):
        host = new.spec.target.host
        if host == "unheard-of":
            raise LookupError("no such host")
        ports = [port.number for port in new.spec.ports]
        host = host if host.endswith(".example") else "other.example"
        return RouteV1Alpha1(spec=OldSpec(host=host, ports=ports, retries=new.spec.attempts))


class BetaToV1(Conversion[RouteV1Beta1, Route]):
    """By way of the wire form, so that fields which the other version lacks come along as extras."""

    def up(self, old):
        return Route(spec=RouteSpec.from_wire(old.spec.to_wire()))

    def down(self, new):
        return RouteV1Beta1(spec=BetaSpec.from_wire(new.spec.to_wire()))
