import json

import pytest

from ctrlfwk.kinds import ConfigMap, Secret
from samples.widget import Config, Ref, Widget, WidgetReconciler, WidgetSpec

MANAGED_BY = "dependencies.ctrlfwk.com/managed-by"


def widget(secret="credentials", **spec):
    return Widget(spec=WidgetSpec(secret_ref=Ref(name=secret), **spec))


def credentials(username="ada", password="correct-horse"):
    return Secret(string_data={"username": username, "password": password})


def users_of(kube, name="credentials"):
    return {entry["name"] for entry in json.loads(kube.get(Secret, name).metadata.annotations.get(MANAGED_BY, "[]"))}


@pytest.fixture
def operator(kube):
    return kube.run(WidgetReconciler())


def test_a_widget_waits_turns_ready_follows_a_rotation_and_lets_go(kube, operator):
    demo = kube.apply(widget(), "demo")
    waiting = kube.wait_for_condition(demo, status=False, reason="DependencyNotFound")
    assert f"Secret {kube.namespace}/credentials" in waiting.message

    kube.apply(credentials(password=""), "credentials")
    kube.wait_for_condition(demo, status=False, reason="DependencyNotReady")
    assert kube.get(ConfigMap, "demo-config") is None

    kube.apply(credentials(), "credentials")
    kube.wait_for_ready(demo)
    config = kube.get(ConfigMap, "demo-config")
    assert config.data == {"username": "ada"}
    assert [(ref.uid, ref.controller) for ref in config.metadata.owner_references] == [(demo.metadata.uid, True)]
    assert users_of(kube) == {"demo"}

    kube.apply(credentials("grace"), "credentials")
    kube.wait_for(config, lambda live: live.data == {"username": "grace"})

    kube.delete(demo)
    kube.wait_until_gone(demo)
    assert MANAGED_BY not in kube.get(Secret, "credentials").metadata.annotations
    kube.wait_until_gone(config)


def test_later_data_wins_and_the_settings_are_watched_but_not_annotated(kube, operator):
    kube.apply(credentials(), "credentials")
    spec = {"settings_ref": Ref(name="shared"), "config": Config(data={"color": "blue", "username": "mallory"})}
    kube.wait_for_ready(kube.apply(widget(**spec), "demo"))

    shared = kube.apply(ConfigMap(data={"color": "red", "size": "9"}), "shared")
    config = kube.get(ConfigMap, "demo-config")
    kube.wait_for(config, lambda live: live.data == {"color": "blue", "size": "9", "username": "ada"})
    assert kube.get(ConfigMap, "shared").metadata.annotations == {}

    kube.delete(shared)
    kube.wait_for(config, lambda live: "size" not in live.data)


def test_the_config_map_moves_with_its_name_and_goes_when_disabled(kube, operator):
    kube.apply(credentials(), "credentials")
    demo = kube.wait_for_ready(kube.apply(widget(), "demo"))

    kube.wait_for_ready(kube.patch(demo, {"spec": {"config": {"name": "renamed"}}}))
    assert kube.get(ConfigMap, "demo-config") is None
    assert kube.get(ConfigMap, "renamed")

    kube.wait_for_ready(kube.patch(demo, {"spec": {"config": {"enabled": False}}}))
    assert kube.get(ConfigMap, "renamed") is None


def test_the_config_map_is_left_as_it_is_while_the_secret_is_missing(kube, operator):
    secret = kube.apply(credentials(), "credentials")
    demo = kube.wait_for_ready(kube.apply(widget(), "demo"))
    before = kube.get(ConfigMap, "demo-config")

    kube.delete(secret)
    kube.wait_for_condition(demo, status=False)
    kube.wait_for_condition(kube.patch(demo, {"spec": {"config": {"name": "renamed"}}}), status=False)
    assert kube.get(ConfigMap, "demo-config") == before


def test_a_name_too_long_for_the_suffix_is_shortened_with_a_hash(kube, operator):
    kube.apply(credentials(), "credentials")
    for last in "ab":
        kube.wait_for_ready(kube.apply(widget(), "w" * 252 + last))
    names = [each.name for each in kube.list(ConfigMap) if each.name.endswith("-config")]
    assert [len(name) for name in names] == [253, 253]


def test_a_new_widget_costs_four_writes_and_one_read(kube, operator):
    kube.apply(credentials(), "first")
    kube.apply(credentials(), "second")
    kube.wait_for_ready(kube.apply(widget("first"), "first"))
    operator.settle()
    operator.clear()

    kube.wait_for_ready(kube.apply(widget("second"), "demo"))
    operator.settle()
    assert [str(call) for call in operator.calls] == [
        "get secrets second",
        "patch widgets demo",
        "create configmaps demo-config",
        "patch secrets second",
        "patch widgets/status demo",
    ]


def test_fifty_widgets_on_one_secret_each_add_and_remove_their_own_entry(kube):
    kube.install(Widget)
    kube.apply(credentials(), "credentials")
    widgets = [kube.apply(widget(), f"w{index}") for index in range(50)]
    operator = kube.run(WidgetReconciler())
    operator.settle()
    assert users_of(kube) == {each.name for each in widgets}
    assert sum(call.resource == "secrets" for call in operator.writes) < 50
    assert sum(call.resource == "secrets" and call.verb == "get" for call in operator.calls) == 1

    for each in widgets[::2]:
        kube.delete(each)
    for each in widgets[::2]:
        kube.wait_until_gone(each)
    assert users_of(kube) == {each.name for each in widgets[1::2]}


def test_a_settled_operator_sends_nothing_and_a_restarted_one_writes_nothing(kube, operator):
    kube.apply(credentials(), "credentials")
    kube.apply(widget(), "demo")
    kube.apply(widget("absent"), "waiting")
    operator.settle()
    operator.clear()
    operator.advance(3600)
    operator.resync()
    assert operator.calls == []

    operator.stop()
    restarted = kube.run(WidgetReconciler())
    restarted.settle()
    assert {call.verb for call in restarted.calls} == {"get", "list", "watch"}
