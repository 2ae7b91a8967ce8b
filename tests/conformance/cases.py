"""Each feature, as the conformance suite uses it. To add one, add a class.

An owner's label `case` says which it gets, and its label `thing` what to call the one thing that it declares.
"""

import json
import secrets
from collections import Counter
from pathlib import Path

from ctrlfwk import (
    Bundle,
    CredentialBuilder,
    DependencyBuilder,
    ObjectKey,
    OutsideResourceBuilder,
    ProcedureBuilder,
    Reconciler,
    ResourceBuilder,
    steps,
)
from ctrlfwk.kinds import ConfigMap, Job, Secret, ServiceAccount
from tests.conformance.toy import BOARD, Notes, note
from tests.support.gadgets import MANAGED_BY
from tests.support.systems import Account, Accounts, System

THINGS = ("a", "b")
POD = {"spec": {"restartPolicy": "Never", "containers": [{"name": "main", "image": "example.com/job"}]}}
RELEASE = Bundle(Path(__file__).with_name("job.yaml"))
CASES = {}


class Case:
    once = ()
    """The effects that it counts. Only a crash may repeat one."""
    at_the_end = ()
    """Those that a deletion has."""
    outlasts_its_declaration = False
    outlasts_a_release = True
    is_planned = True
    providers = ()

    def __init_subclass__(cls):
        CASES[cls.__name__.lower()] = cls

    def __init__(self, kube):
        self.kube = kube
        self.effects = Counter()

    def steps(self, ctx, thing):
        return []

    def play_the_cluster(self, owner):
        """Do what a controller that does not run here would. True if there was something to do."""

    def traces(self, owner):
        """The things that exist for an owner."""
        return set()

    def count(self, ctx, effect):
        self.effects[ctx.object.name, effect] += 1

    def named(self, kind, owner, namespace=None):
        found = (self.kube.get(kind, f"{owner.name}-{each}", namespace=namespace or owner.namespace) for each in THINGS)
        return {each.name[-1]: each for each in found if each}


def config(ctx, thing):
    builder = ResourceBuilder(ctx, ConfigMap).with_name(f"{ctx.object.name}-{thing}")
    return builder.with_mutator(lambda _: ConfigMap(data={"a": "b"}))


class Child(Case):
    def steps(self, ctx, thing):
        return [config(ctx, thing).build()]

    def traces(self, owner):
        return set(self.named(ConfigMap, owner))


class Distant(Case):
    def steps(self, ctx, thing):
        return [config(ctx, thing).with_namespace(self.kube.namespace).build()]

    def traces(self, owner):
        return set(self.named(ConfigMap, owner, self.kube.namespace))


class Hooks(Child):
    once = ("created",)
    at_the_end = ("deleted", "finalized")

    def steps(self, ctx, thing):
        child = config(ctx, thing).with_require_manual_deletion_for_finalize()
        child.with_after_create(lambda ctx, _: self.count(ctx, "created"))
        child.with_after_delete(lambda ctx, _: self.count(ctx, "deleted"))
        return [child.with_after_finalize(lambda ctx, _: self.count(ctx, "finalized")).build()]


class Fields(Case):
    outlasts_a_release = False

    def steps(self, ctx, thing):
        shared = ResourceBuilder(ctx, Secret).with_key(ObjectKey(thing, self.kube.namespace)).with_fields_only()
        return [shared.with_mutator(lambda _: Secret(string_data={ctx.object.name: "here"})).build()]

    def traces(self, owner):
        return {each for each in THINGS if owner.name in (self.kube.get(Secret, each).data or ())}


class Dependency(Case):
    outlasts_a_release = is_planned = False

    def steps(self, ctx, thing):
        secret = DependencyBuilder(ctx, Secret).with_key(ObjectKey(thing, self.kube.namespace))
        return [secret.with_add_managed_by_annotation().build()]

    def traces(self, owner):
        texts = {each: self.kube.get(Secret, each).metadata.annotations.get(MANAGED_BY, "[]") for each in THINGS}
        return {each for each, text in texts.items() if owner.name in [entry["name"] for entry in json.loads(text)]}


class Finalizer(Case):
    at_the_end = ("cleaned",)
    outlasts_its_declaration = True
    is_planned = False

    def steps(self, ctx, thing):
        return [steps.finalizer("cleanup", lambda ctx: self.count(ctx, "cleaned"))]


class Timer(Case):
    once = ("ran",)
    is_planned = False

    def steps(self, ctx, thing):
        return [steps.every(thing, 86400, lambda ctx, _: self.count(ctx, "ran"))]


class DeclaredJob(Case):
    once = ("completed",)

    def steps(self, ctx, thing):
        job = Job.from_wire({"spec": {"ttlSecondsAfterFinished": 0, "template": POD}})
        return [ResourceBuilder(ctx, Job).with_name(f"{ctx.object.name}-{thing}").with_mutator(lambda _: job).build()]

    def play_the_cluster(self, owner):
        running = [job for job in self.named(Job, owner).values() if not job.metadata.deletion_timestamp]
        for job in running:
            self.effects[owner.name, "completed"] += 1
            self.kube.delete(self.kube.roll_out(job))
        return bool(running)

    def traces(self, owner):
        assert not self.named(Job, owner), "a finished Job is still held"
        return set()


class BundledJob(DeclaredJob):
    def steps(self, ctx, thing):
        return RELEASE.resources(ctx, lambda _, job: setattr(job.metadata, "name", f"{ctx.object.name}-{thing}"))


class NamedThing(Case):
    identity = "name"

    def __init__(self, kube):
        super().__init__(kube)
        self.connection = kube.get(Secret, "a")
        waits = {"visible_within": 0.1, "timeout": 0.1}  # Its calls never yield, so none can time out.
        self.providers = (Accounts(System(), name=self.identity, identity=self.identity, **waits),)

    def steps(self, ctx, thing):
        builder = OutsideResourceBuilder(ctx, self.providers[0]).with_name(f"{ctx.object.name}-{thing}")
        builder.with_mutator(lambda _: Account(quota=1, password="correct-horse"))
        return [builder.with_connection(self.connection).build()]

    def traces(self, owner):
        names = self.providers[0].system.names()
        assert len(set(names)) == len(names), "a thing was made twice"
        return {each for each in THINGS if f"{owner.name}-{each}" in names}


class TokenThing(NamedThing):
    identity = "token"


class MarkedThing(NamedThing):
    identity = "mark"


class Credential(NamedThing):
    once = ("drawn",)

    def __init__(self, kube):
        super().__init__(kube)
        self.providers[0].name = "users"

    def steps(self, ctx, thing):
        def draw():
            self.effects[ctx.object.name, "drawn"] += not ctx.dry_run
            self.effects += Counter()  # Drops a zero.
            return secrets.token_hex()

        def user(version):
            builder = OutsideResourceBuilder(ctx, self.providers[0]).with_name(f"{ctx.object.name}-{thing}")
            return builder.with_mutator(lambda _: Account(password=version.value)).build()

        return [
            CredentialBuilder(ctx)
            .with_name(f"{ctx.object.name}-{thing}")
            .with_generator(draw)
            .with_installer(user)
            .build()
        ]

    def traces(self, owner):
        published = self.named(Secret, owner)
        for name, secret in published.items():
            row = self.providers[0].system.rows.get(f"{owner.name}-{name}")
            assert not row or row["password"] == secret.text("password")
        return set(published) | super().traces(owner)


class Procedure(Case):
    once = ("staged",)

    def steps(self, ctx, thing):
        procedure = ProcedureBuilder(ctx, thing).with_target(1).with_initial(0)
        child = config(ctx, thing).build()
        procedure.with_stage("work", lambda ctx, _: self.count(ctx, "staged")).with_stage("wait", child)
        return [child, procedure.build()]

    def traces(self, owner):
        return set(self.named(ConfigMap, owner))


class Toy(Case):
    def steps(self, ctx, thing):
        return [note(thing)]

    def traces(self, owner):
        return {name for key, name in BOARD if key == (owner.name, owner.namespace)}


def make_reconciler(kind, cases):
    class Conformist(Reconciler[kind]):
        name = "conformist"
        selector = "case"
        max_concurrent_reconciles = 1  # Or a crash in one reconcile would hide the crash points of another.
        owns = (ConfigMap, Secret, Job, RELEASE, *(each for case in cases.values() for each in case.providers))
        annotates = (Secret,)
        patches = (Secret, ServiceAccount)
        _features = (*Reconciler._features, Notes)

        def get_steps(self, ctx):
            case, thing = cases[ctx.object.metadata.labels["case"]], ctx.object.metadata.labels.get("thing")
            is_declared = thing or case.outlasts_its_declaration
            return [*(case.steps(ctx, thing) if is_declared else ()), steps.reconcile_resources()]

    return Conformist()
