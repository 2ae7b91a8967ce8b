"""Runs those of the manual's examples that have no test on their page."""

import pytest

from ctrlfwk import ApiError
from ctrlfwk.kinds import (
    ConfigMap,
    Container,
    Deployment,
    LabelSelector,
    Namespace,
    ObjectMeta,
    PersistentVolumeClaim,
    Pod,
    PodSpec,
    Secret,
    Service,
    StatefulSet,
)
from samples.widget import Ref, Widget, WidgetReconciler, WidgetSpec
from tests.test_docs import MODULES

controllers = MODULES["controllers"]
conversion = MODULES["conversion"]
credentials = MODULES["credentials"]
dependencies = MODULES["dependencies"]
migrating = MODULES["migrating"]
models = MODULES["models"]
procedures = MODULES["procedures"]
production = MODULES["production"]
readme = MODULES["readme"]
resources = MODULES["resources"]
steps = MODULES["steps"]
webhooks = MODULES["webhooks"]


@pytest.fixture
def _ctrlfwk_rbac():
    return True


def test_the_readmes_team_gets_its_bucket_and_takes_it_along(kube):
    kube.run(readme.TeamReconciler())
    team = kube.wait_for_ready(kube.apply(readme.Team(), "web"))
    assert readme.STORE[kube.get(ConfigMap, "web").data["bucket"]].quota == 10
    kube.delete(team)
    kube.wait_until_gone(team)
    assert readme.STORE == {}


def test_each_reconciler_has_its_own_condition(kube):
    kube.run(controllers.FastReconciler(), controllers.BackupReconciler())
    volume = controllers.Volume()
    volume.metadata.labels["tier"] = "ssd"
    status = kube.wait_for_ready(kube.apply(volume, "data")).status
    assert {condition.type for condition in status.conditions} == {"FastReady", "BackupReady", "Ready"}


def test_it_serves_objects_through_its_own_queue(kube):
    kube.run(controllers.PollingReconciler())
    kube.wait_for_ready(kube.apply(controllers.Volume(), "data"))


def test_the_config_map_follows_the_label(kube):
    operator = kube.run(controllers.TeamInfo())
    namespace = kube.patch(
        Namespace(metadata=ObjectMeta(name=kube.namespace)), {"metadata": {"labels": {"team": "web"}}}
    )
    operator.settle()
    assert kube.get(ConfigMap, "team").data == {"team": "web"}
    kube.patch(namespace, {"metadata": {"labels": {"team": None}}})
    operator.settle()
    assert kube.get(ConfigMap, "team") is None


def test_the_label_comes_and_goes_with_the_annotation(kube):
    wanted = {"metadata": {"annotations": {"docs.example.com/count": "true"}}, "spec": {"ports": [{"port": 80}]}}
    service = kube.apply(Service.from_wire(wanted), "web")
    kube.run(controllers.PortCounter())
    kube.wait_for(service, lambda now: now.metadata.labels == {controllers.PORTS: "1"})
    kube.patch(service, {"metadata": {"annotations": None}})
    kube.wait_for(service, lambda now: now.metadata.labels == {})


def test_it_goes_after_a_day(kube):
    operator = kube.run(*controllers.janitors)
    kube.apply(ConfigMap(metadata=ObjectMeta(labels={"temporary": "yes"})), "scratch")
    operator.advance(23 * 3600)
    assert kube.get(ConfigMap, "scratch")
    operator.advance(3600)
    assert not kube.get(ConfigMap, "scratch")


def test_a_write_through_the_old_version_keeps_the_port(kube):
    kube.run(conversion.PrinterConversion())
    kube.apply(conversion.Printer(spec=conversion.PrinterSpec(address=conversion.Address(host="a", port=9100))), "hall")
    kube.apply(conversion.PrinterV1Alpha1(spec=conversion.OldSpec(host="b")), "hall")
    assert kube.get(conversion.Printer, "hall").spec.address == conversion.Address(host="b", port=9100)


def test_a_deleted_secret_comes_back_the_same(kube):
    operator = kube.run(credentials.ShopReconciler())
    kube.wait_for_ready(kube.apply(credentials.Shop(), "shop"))
    kube.delete(first := kube.get(Secret, "shop-admin"))
    operator.settle()
    assert kube.get(Secret, "shop-admin").data == first.data


def test_it_says_what_it_waits_for(kube):
    kube.run(dependencies.MailerReconciler())
    mailer = kube.apply(dependencies.Mailer(), "mailer")
    assert "Waiting for the SMTP login" in kube.wait_for_condition(mailer, status=False).message
    kube.apply(Secret(string_data={"password": "correct-horse"}), "smtp")
    kube.wait_for_ready(mailer)


def test_the_book_follows_the_rules(kube):
    kube.run(dependencies.RuleBookReconciler())
    spec = dependencies.RuleBookSpec(rule_selector=LabelSelector(match_labels={"rule": "yes"}))
    kube.wait_for_ready(kube.apply(dependencies.RuleBook(spec=spec), "demo"))
    rule = kube.apply(ConfigMap(metadata=ObjectMeta(labels={"rule": "yes"}), data={"first": "be kind"}), "first")
    book = kube.wait_for(kube.get(ConfigMap, "book"), lambda now: now.data == {"first": "be kind"})
    kube.patch(rule, {"metadata": {"labels": None}})
    kube.wait_for(book, lambda now: not now.data)


def test_what_only_the_old_operator_set_is_removed(kube):
    old = kube.apply(ConfigMap(data={"theme": "light", "legacy": "on"}), "home")
    entry = {"manager": "kopf", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1"}
    kube.patch(old, {"metadata": {"managedFields": [entry | {"fieldsV1": {"f:data": {"f:legacy": {}}}}]}})
    kube.patch(old, {"data": {"note": "by hand"}})

    kube.run(migrating.SiteReconciler())
    kube.wait_for_ready(kube.apply(migrating.Site(), "home"))
    assert kube.get(ConfigMap, "home").data == {"theme": "dark", "note": "by hand"}


def test_fields_are_camel_case_on_the_wire():
    cache = models.Cache.from_wire({"metadata": {"name": "demo"}, "spec": {"maxEntries": 10}})
    assert cache.spec.max_entries == 10
    assert cache.spec.to_wire() == {"engine": "memory", "replicas": 1, "maxEntries": 10, "listeners": []}


def test_what_the_model_does_not_know_is_kept():
    spec = {"secretName": "tls", "algorithm": "Ed25519", "duration": "2160h"}
    certificate = models.Certificate.from_wire({"spec": spec})
    assert certificate.spec.to_wire() == spec
    assert certificate.status is None


def test_the_primary_goes_last(kube):
    operator = kube.run(procedures.DatabaseReconciler())
    app = kube.apply(procedures.App(spec=procedures.AppSpec(version=1)), "db")
    members = kube.roll_out(kube.wait_until(lambda: kube.get(StatefulSet, "db")))
    kube.patch(kube.get(Pod, "db-2"), {"metadata": {"labels": {"role": "primary"}}})
    kube.patch(app, {"spec": {"version": 2}})
    for name in ("db-1", "db-0", "db-2"):
        operator.settle()
        kube.roll_out(members)  # Plays Kubernetes: makes what is missing, and has it be ready.
        kube.wait_until(lambda name=name: kube.get(Pod, name) is None)
    kube.roll_out(members)
    kube.wait_for_ready(app)


def test_it_serves_its_own_region(kube):
    operator = kube.run(
        WidgetReconciler(), leadership=production.Region("eu")
    )  # Or Manager(..., leadership=Region("eu")).run()
    for name in ("eu-shop", "us-shop"):
        kube.apply(Widget(spec=WidgetSpec(secret_ref=Ref(name="credentials"))), name)
    operator.settle()
    assert {call.name for call in operator.writes} == {"eu-shop"}


def test_the_pooler_comes_last_and_goes_first(kube):
    operator = kube.run(resources.StoreReconciler())
    store = kube.apply(resources.Store(), "orders")
    operator.settle()
    assert kube.get(ConfigMap, "orders") and not kube.get(Deployment, "orders")

    kube.roll_out(kube.get(StatefulSet, "orders"))
    kube.roll_out(kube.wait_until(lambda: kube.get(Deployment, "orders")))
    kube.delete(kube.wait_for_ready(store))
    kube.wait_until_gone(store)
    assert [call.resource for call in operator.writes if call.verb == "delete"] == ["deployments", "statefulsets"]


def test_the_claims_and_the_template_grow(kube):
    kube.apply_yaml(
        "{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: growing},"
        " provisioner: example.com/disk, allowVolumeExpansion: true}"
    )
    kube.run(resources.GrowingStoreReconciler())
    store = kube.apply(resources.Store(), "orders")
    before = kube.wait_until(lambda: kube.get(StatefulSet, "orders"))
    spec = before.spec.volume_claim_templates[0].spec.to_wire() | {"storageClassName": "growing"}
    claim = kube.apply(PersistentVolumeClaim(metadata={"labels": {"app": "orders"}}, spec=spec), "data-orders-0")
    kube.patch(claim, {"status": {"phase": "Bound"}}, status=True)

    kube.patch(store, {"spec": {"storage": "2Gi"}})
    kube.wait_for(before, lambda now: now.spec.volume_claim_templates[0].spec.resources.requests["storage"] == "2Gi")
    assert kube.get(PersistentVolumeClaim, claim.name).spec.resources.requests["storage"] == "2Gi"


def test_a_bundle_is_installed(kube, tmp_path):
    (tmp_path / "addon.yaml").write_text("{apiVersion: v1, kind: ConfigMap, metadata: {name: addon}}")
    kube.run(resources.AddonReconciler(tmp_path))
    kube.wait_for_ready(kube.apply(resources.Addon(), "addon"))
    assert kube.get(ConfigMap, "addon")


def test_the_account_lives_as_long_as_the_tenant(kube):
    kube.run(steps.TenantReconciler())
    tenant = kube.wait_for_ready(kube.apply(steps.Tenant(), "acme"))
    assert (tenant.status.account, steps.ACCOUNTS) == ("acme", {"acme"})
    kube.delete(tenant)
    kube.wait_until_gone(tenant)
    assert not steps.ACCOUNTS


def test_a_room_is_booked_once(kube):
    kube.run(webhooks.BookingWebhook())
    assert kube.apply(webhooks.Booking(spec=webhooks.BookingSpec(room="a")), "first").metadata.annotations[
        webhooks.BOOKED_BY
    ]
    with pytest.raises(ApiError, match="the Booking first has that room"):
        kube.apply(webhooks.Booking(spec=webhooks.BookingSpec(room="a")), "second")


def test_a_labelled_pod_gets_the_proxy(kube):
    kube.run(webhooks.Sidecar())
    metadata = ObjectMeta(name="web", labels={"docs.example.com/proxy": "true"})
    pod = kube.apply(Pod(metadata=metadata, spec=PodSpec(containers=[Container(name="web", image="web:1")])))
    assert [container.name for container in pod.spec.containers] == ["web", "proxy"]


@pytest.mark.soak
def test_counting_is_safe(kube):
    metadata = ObjectMeta(annotations={"docs.example.com/count": "true"})
    assert kube.check_safety(controllers.PortCounter, Service(metadata=metadata, spec={"ports": [{"port": 80}]}))
