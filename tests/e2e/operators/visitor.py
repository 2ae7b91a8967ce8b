"""An operator that goes into a pod through kr8s, and reports what it saw there."""

import httpx
from kr8s.asyncio.objects import Pod

from ctrlfwk import CustomResource, Reconciler, Status, Step
from ctrlfwk.kinds import PolicyRule


class VisitStatus(Status):
    executed: str = ""
    logged: str = ""
    answered: str = ""


class Visit(CustomResource[VisitStatus], group="rigs.ctrlfwk.com", version="v1"):
    """It has the name of the pod."""


class VisitReconciler(Reconciler[Visit]):
    extra_rules = (
        PolicyRule(api_groups=[""], resources=["pods", "pods/log"], verbs=["get", "list"]),
        PolicyRule(api_groups=[""], resources=["pods/exec", "pods/portforward"], verbs=["get", "create"]),
    )

    def get_steps(self, ctx):
        return [Step("visit", self.visit)]

    async def visit(self, ctx):
        visit = ctx.custom_resource
        pod = await Pod.get(visit.name, namespace=visit.namespace, api=await ctx.kr8s())
        visit.status.executed = (await pod.exec(["id", "-u"])).stdout.decode().strip()
        visit.status.logged = next(iter([line async for line in pod.logs()]))
        async with pod.portforward(8080, local_port="auto") as port, httpx.AsyncClient() as http:
            visit.status.answered = (await http.get(f"http://127.0.0.1:{port}/")).text
