import pytest

from ctrlfwk.kinds import ConfigMap, ObjectMeta, Secret
from samples.bundle import Installation, InstallationReconciler
from samples.ensemble import Ensemble, EnsembleReconciler, EnsembleSpec, _DeltaReconciler
from samples.webapp import DatabaseRef, WebApp, WebAppReconciler, WebAppSpec
from samples.widget import Config, Ref, Widget, WidgetReconciler, WidgetSpec


def secret(name, **data):
    return Secret(metadata=ObjectMeta(name=name), string_data=data)


def ensemble(voices):
    return Ensemble(spec=EnsembleSpec(voices=voices))


@pytest.mark.soak
def test_the_widget_is_safe(kube):
    first = WidgetSpec(secret_ref=Ref(name="first"), settings_ref=Ref(name="settings"))
    second = WidgetSpec(secret_ref=Ref(name="second"), config=Config(name="renamed", data={"color": "blue"}))
    trials = kube.check_safety(
        WidgetReconciler,
        Widget(spec=first),
        Widget(spec=second),
        secret("second", username="hopper", password="rotated-password"),
        given=[
            secret("first", username="lovelace", password="first-password"),
            secret("second", username="liskov", password="second-password"),
            ConfigMap(metadata=ObjectMeta(name="settings"), data={"size": "large"}),
        ],
    )
    assert "a crash after `delete configmaps demo-config` in change 1" in trials
    assert "a lost reply to `patch secrets second` in the deletion" in trials


@pytest.mark.soak
def test_the_ensemble_is_safe(kube, tmp_path):
    trials = kube.check_safety(
        lambda: EnsembleReconciler(tmp_path),
        ensemble(2),
        ensemble(1),
        outside=lambda trial: {key.name for key in tmp_path.glob(f"{trial.namespace}.*")},
    )
    assert "a crash before `apply configmaps demo-voice-1` in the creation" in trials


@pytest.mark.soak
def test_the_ensemble_in_delta_mode_is_not(kube, tmp_path):
    with pytest.raises(AssertionError, match="change 1 while the operator was down") as failure:
        kube.check_safety(lambda: _DeltaReconciler(tmp_path), ensemble(2), ensemble(1))
    assert "configmaps.demo-voice-1\n    clean run:  absent\n    this trial: exists" in str(failure.value)


@pytest.mark.soak
def test_the_bundle_is_safe(kube):
    trials = kube.check_safety(InstallationReconciler, Installation())
    assert "a crash after `apply rolebindings greeter` in the creation" in trials


@pytest.mark.soak
def test_the_webapp_is_safe(kube):
    database = DatabaseRef(name="database")

    def upgrade_and_rotate(trial):
        trial.apply(WebApp(spec=WebAppSpec(image="shop:2", replicas=2, database_ref=database)), "demo")
        trial.apply(secret("database", dsn="postgres://second"))

    trials = kube.check_safety(
        WebAppReconciler,
        WebApp(spec=WebAppSpec(image="shop:1", database_ref=database)),
        upgrade_and_rotate,
        given=[secret("database", dsn="postgres://first")],
    )
    assert "a lost reply to `apply secrets demo-session` in the creation" in trials
