import base64
import hashlib

from ctrlfwk.kinds import Deployment, Secret, Service
from samples.webapp import SERVICE_MONITOR, DatabaseRef, WebApp, WebAppReconciler, WebAppSpec
from tests.support.manifests import crd_yaml

DSN = "postgres://app:hunter2@db/app"


def start(kube):
    database = kube.apply(Secret(string_data={"dsn": DSN}), "db")
    operator = kube.run(WebAppReconciler())
    app = kube.apply(WebApp(spec=WebAppSpec(image="example.com/shop:1", database_ref=DatabaseRef(name="db"))), "shop")
    assert "Deployment" in kube.wait_for_condition(app, status=False, reason="ResourceNotReady").message
    kube.roll_out(kube.get(Deployment, "shop"))
    return operator, kube.wait_for_ready(app), database


def test_the_session_key_is_made_once_and_a_restart_writes_nothing(kube):
    operator, app, _ = start(kube)
    key = kube.get(Secret, "shop-session").text("key")
    kube.patch(app, {"spec": {"replicas": 3}})
    workload = kube.wait_for(kube.get(Deployment, "shop"), lambda now: now.spec.replicas == 3)
    kube.roll_out(workload)
    kube.wait_for_ready(app)
    operator.stop()
    restarted = kube.run(WebAppReconciler())
    restarted.settle()
    assert restarted.writes == []
    assert len(key) > 30 and kube.get(Secret, "shop-session").text("key") == key
    assert kube.get(Service, "shop").spec.selector == workload.spec.template.metadata.labels


def test_pods_roll_when_the_databases_data_changes_and_only_then_and_the_data_stays_hidden(kube):
    operator, app, database = start(kube)
    before = kube.get(Deployment, "shop")
    kube.patch(database, {"metadata": {"labels": {"only": "metadata"}}})
    operator.settle()
    assert kube.get(Deployment, "shop") == before

    kube.apply(Secret(string_data={"dsn": DSN + "2"}), "db")
    kube.wait_for(before, lambda now: now.spec.template != before.spec.template)
    kube.wait_for_condition(app, status=False)

    # The same data under another UID gives another digest, so a guess cannot be tested without the Secret.
    kube.delete(database)
    kube.apply(Secret(string_data={"dsn": DSN}), "db")
    operator.settle()
    assert kube.get(Deployment, "shop").spec.template != before.spec.template
    for form in (DSN, base64.b64encode(DSN.encode()).decode(), hashlib.sha256(DSN.encode()).hexdigest()[:16]):
        assert form not in str(before.to_wire())


def test_monitoring_follows_a_service_monitor_whose_crd_comes_later(kube):
    _, app, _ = start(kube)
    assert (app.status.monitored, "monitored" in app.status.model_fields_set) == (False, True)
    kube.apply_yaml(crd_yaml(SERVICE_MONITOR))
    [monitor] = kube.apply_yaml(
        "{apiVersion: monitoring.coreos.com/v1, kind: ServiceMonitor, metadata: {name: shop-metrics}}"
    )
    kube.wait_for(app, lambda now: now.status.monitored)
    kube.delete(monitor)
    kube.wait_for(app, lambda now: not now.status.monitored)


def test_overrides_are_merged_into_the_pod_template_and_a_bad_one_is_reported_by_its_path(kube):
    operator, app, _ = start(kube)
    plain = kube.get(Deployment, "shop")
    kube.patch(app, {"spec": {"podTemplate": {}}})
    operator.settle()
    assert kube.get(Deployment, "shop") == plain

    labels = {"team": "shop", "samples.ctrlfwk.com/webapp": "other"}
    container = {"name": "app", "ports": None, "env": [{"name": "SESSION_KEY", "$patch": "delete"}]}
    kube.patch(app, {"spec": {"podTemplate": {"metadata": {"labels": labels}, "spec": {"containers": [container]}}}})
    changed = kube.wait_for(plain, lambda now: now.spec.template != plain.spec.template)
    assert changed.spec.template.metadata.labels == {"team": "shop"} | plain.spec.selector.match_labels
    [merged] = changed.spec.template.spec.containers
    assert (merged.image, [each.name for each in merged.env]) == ("example.com/shop:1", ["DATABASE_DSN"])

    kube.patch(app, {"spec": {"podTemplate": {"spec": {"containers": [{"name": "app", "resource": {}}]}}}})
    message = kube.wait_for_condition(app, status=False, reason="TerminalError").message
    assert "spec.containers[0].resource: a Container has no such field" in message
    assert kube.get(Deployment, "shop").spec == changed.spec

    kube.patch(app, {"spec": {"podTemplate": None}})
    kube.wait_for(plain, lambda now: now.spec == plain.spec)


def test_no_pod_starts_on_a_session_secret_that_is_someone_elses(kube):
    kube.apply(Secret(string_data={"dsn": DSN}), "db")
    kube.apply(Secret(), "shop-session")
    kube.run(WebAppReconciler())
    app = kube.apply(WebApp(spec=WebAppSpec(image="example.com/shop:1", database_ref=DatabaseRef(name="db"))), "shop")
    kube.wait_for_condition(app, status=False, reason="ResourceInTheWay")
    assert kube.get(Service, "shop") and not kube.get(Deployment, "shop")
