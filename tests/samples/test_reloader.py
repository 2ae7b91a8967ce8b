import pytest

from ctrlfwk.kinds import ConfigMap, Deployment, ObjectMeta, Secret
from samples.reloader import RELOAD, Reloader, sources_of

POD = {
    "volumes": [
        {"name": "a", "configMap": {"name": "volume"}},
        {"name": "b", "secret": {"secretName": "volume"}},
        {
            "name": "c",
            "projected": {"sources": [{"configMap": {"name": "projected"}}, {"secret": {"name": "projected"}}]},
        },
    ],
    "initContainers": [
        {
            "name": "init",
            "image": "app",
            "envFrom": [{"configMapRef": {"name": "whole"}}, {"secretRef": {"name": "whole"}}],
        }
    ],
    "containers": [
        {
            "name": "app",
            "image": "app",
            "env": [
                {"name": "A", "valueFrom": {"configMapKeyRef": {"name": "one", "key": "key"}}},
                {"name": "B", "valueFrom": {"secretKeyRef": {"name": "one", "key": "key"}}},
                {"name": "C", "value": "plain"},
            ],
        }
    ],
}


def deployment(reload="true", pod=POD):
    metadata = {"name": "shop", "annotations": {RELOAD: reload} if reload else {}}
    template = {"metadata": {"labels": {"app": "shop"}}, "spec": pod}
    return Deployment.from_wire(
        {"metadata": metadata, "spec": {"selector": {"matchLabels": {"app": "shop"}}, "template": template}}
    )


def test_it_finds_every_way_to_name_a_source():
    names = ("one", "projected", "volume", "whole")
    assert sources_of(deployment()) == [(kind, name) for kind in ("ConfigMap", "Secret") for name in names]


def test_it_rolls_on_data_alone_and_gives_its_annotation_up(kube):
    def annotations():
        operator.settle()
        return kube.get(Deployment, "shop").spec.template.metadata.annotations

    config = kube.apply(ConfigMap(data={"key": "1"}), "volume")
    kube.apply(deployment())
    operator = kube.run(Reloader())
    first = annotations()
    assert list(first) == ["ctrlfwk.com/rolls-on"]
    kube.patch(config, {"metadata": {"labels": {"a": "b"}}})
    kube.apply(ConfigMap(data={"key": "1"}), "unused")
    kube.roll_out(kube.apply(deployment()))
    assert annotations() == first
    kube.patch(config, {"data": {"key": "2"}})
    second = annotations()
    kube.apply(Secret(string_data={"key": "1"}), "whole")
    assert len({str(each) for each in (first, second, annotations())}) == 3
    shop = kube.apply(deployment(reload=None))
    assert (annotations(), shop.metadata.annotations, shop.metadata.finalizers) == ({}, {}, [])
    assert list(map(str, operator.writes)) == ["update deployments shop"] * 4


@pytest.mark.soak
def test_it_is_safe(kube):
    def config(value):
        return ConfigMap(metadata=ObjectMeta(name="volume"), data={"key": value})

    pod = {"volumes": POD["volumes"][:1], "containers": [{"name": "app", "image": "app"}]}
    trials = kube.check_safety(Reloader, deployment(pod=pod), config("2"), deployment(None, pod), given=[config("1")])
    assert "a crash before `apply deployments shop` in change 2" in trials
