"""A program of 1.0 that has each name of a later release, for something else. `make lint` checks its types."""

from dataclasses import dataclass

from ctrlfwk import Context, CustomResource, Reconciler, Step


class Plain(CustomResource, group="stored.ctrlfwk.com", version="v1"):
    pass


class Counting(Step[Context[Plain]]):
    def __init__(self) -> None:
        super().__init__("count", self.count)
        self.kind, self.period, self.concurrency, self.runs = "counter", -1, "none", 0

    def count(self, ctx: Context[Plain]) -> None:
        self.runs += 1
        ctx.custom_resource.status.set_condition("Counted", True, "Counted")


class Mixin:
    def deletes(self) -> int:
        return 7


@dataclass
class Namesake(Reconciler[Plain], Mixin):
    patches: list[dict[str, str]]
    step: Counting
    kind: str = "plain"
    lifespan: int = 3600
    max_concurrent_reconciles: str = "many"
    former_field_managers: int = 2
    delete_children_on_release: str = "never"

    def get_watched_fields(self, ctx: Context[Plain]) -> list[str]:
        return ["spec"]

    def get_steps(self, ctx: Context[Plain]) -> list[Step[Context[Plain]]]:
        return [self.step] if self.deletes() == 7 else []
