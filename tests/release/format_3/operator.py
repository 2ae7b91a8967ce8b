"""The operator that made `stored-3.json`, and must stay as it is."""

from datetime import timedelta

from ctrlfwk import (
    CredentialBuilder,
    CustomResource,
    DependencyBuilder,
    EarlyReturn,
    Model,
    OutsideResourceBuilder,
    ProcedureBuilder,
    Reconciler,
    ResourceBuilder,
    steps,
)
from ctrlfwk.kinds import ConfigMap, Job, Secret
from tests.support.systems import Account, Accounts

CENTURY = timedelta(days=36500)
JOB = {
    "ttlSecondsAfterFinished": 0,
    "template": {"spec": {"restartPolicy": "Never", "containers": [{"name": "once", "image": "example.com/once"}]}},
}


class Spec(Model):
    version: int = 1


class Estate(CustomResource, group="stored.ctrlfwk.com", version="v1"):
    spec: Spec = Spec()


class Data:
    server: Secret


class Steward(Reconciler[Estate, Data]):
    """It was stopped in a procedure's second stage, with a Job at work, a hook owed, and a credential's overlap."""

    reads = (Secret,)

    def __init__(self, system, *, is_stuck=True):
        self.accounts = Accounts(system, identity="token")
        self.owns = (self.accounts, ConfigMap, Secret, Job)
        self.is_stuck, self.calls = is_stuck, []

    def get_dependencies(self, ctx):
        return [DependencyBuilder(ctx, Secret).with_name("server").with_output("server").build()]

    def get_steps(self, ctx):
        timer = steps.every("sweep", CENTURY, self.noting("timer"))
        return [timer, steps.finalizer("outside", self.noting("cleanup")), *super().get_steps(ctx)]

    def get_resources(self, ctx):
        def account(name, **fields):
            thing = OutsideResourceBuilder(ctx, self.accounts).with_name(name).with_connection(ctx.data.server)
            return thing.with_mutator(lambda _: Account(**fields))

        login = CredentialBuilder(ctx).with_name("login").with_rotation(CENTURY, overlap=CENTURY)
        login.with_installer(lambda version: account(f"user-{version.number}", password=version.value).build())
        upgrade = ProcedureBuilder(ctx, "upgrade").with_target(ctx.object.spec.version)
        upgrade.with_stage("freeze", self.noting("freeze"), undo=self.noting("thaw"))
        upgrade.with_stage("convert", lambda *_: EarlyReturn() if self.is_stuck else self.calls.append("convert"))
        job = ResourceBuilder(ctx, Job).with_name("once").with_mutator(lambda _: Job(spec=JOB))
        hooked = ResourceBuilder(ctx, ConfigMap).with_name("hooked").with_after_create(self.hook)
        return [
            account("retained", quota=1).with_retain().build(),
            login.build(),
            upgrade.build(),
            job.with_wait_for_ready(False).build(),
            hooked.build(),
        ]

    def hook(self, ctx, _):
        if self.is_stuck:
            raise ConnectionError
        self.calls.append("hook")

    def noting(self, call):
        return lambda *_: self.calls.append(call)


class Visitor(Reconciler[ConfigMap]):
    name = "visitor"
    selector = "visited"

    def __init__(self):
        self.runs = []

    def get_steps(self, ctx):
        return [steps.every("visit", CENTURY, lambda _, due: self.runs.append(due))]
