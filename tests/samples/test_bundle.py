import pytest

from ctrlfwk import GVK
from ctrlfwk.kinds import (
    ClusterRole,
    ConfigMap,
    CustomResourceDefinition,
    Namespace,
    PersistentVolumeClaim,
    Role,
    Secret,
)
from samples.bundle import Installation, InstallationReconciler
from tests.support.manifests import crd_yaml

SETTINGS = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: settings}\ndata: {level: '%s'}\n"


def release(folder, version, **files):
    folder = folder / version
    folder.mkdir()
    (folder / "VERSION").write_bytes(f"\ufeff{version}\r\nnotes\n".encode())
    for name, text in files.items():
        (folder / f"{name}.yaml").write_bytes(text.encode())
    return InstallationReconciler(folder)


def install(kube):
    return kube.apply(Installation(), "main")


def test_the_shipped_bundle_installs_and_a_restart_writes_nothing(kube):
    operator = kube.run(InstallationReconciler())
    assert kube.wait_for_ready(install(kube)).status.version == "1.0.0"
    assert kube.get(Role, "greeter") and kube.get(ConfigMap, "greeter").data == {"greeting": "hello"}
    operator.stop()
    restarted = kube.run(InstallationReconciler())
    restarted.settle()
    assert restarted.writes == []


def test_another_bundle_upgrades_and_downgrades_and_spares_what_holds_data(kube, tmp_path):
    home, gvk = f"{kube.namespace}-operand", GVK(f"{kube.namespace}.example.com", "v1", "Probe")
    instance = f"{{apiVersion: {gvk.api_version}, kind: Probe, metadata: {{name: probe, namespace: {home}}}, spec: %s}}"
    in_the_worst_order = f"""\ufeff# The instance comes before its CRD and its Namespace.
{instance % "{size: 1}"}
---
---
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Secret
    metadata: {{name: old, labels: &labels {{a: b}}, creationTimestamp: null}}
    stringData: {{k: v}}
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata: {{name: {home}, namespace: ignored, labels: *labels}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {{name: data}}
spec: {{accessModes: [ReadWriteOnce], resources: {{requests: {{storage: 1Gi}}}}}}
---
{{apiVersion: v1, kind: Namespace, metadata: {{name: {home}}}, status: {{phase: Active}}}}
""".replace("\n", "\r\n")

    def schema(*fields):
        return crd_yaml(
            gvk, spec=f"{{type: object, properties: {{{', '.join(f'{name}: {{type: integer}}' for name in fields)}}}}}"
        )

    one = release(tmp_path, "1", a=in_the_worst_order, b=SETTINGS % 1, z=schema("size"))
    two = release(tmp_path, "2", a=instance % "{size: 1, depth: 2}", b=SETTINGS % 2, z=schema("size", "depth"))
    three = release(tmp_path, "3", b=SETTINGS % 3)

    def present():
        wanted = {Secret: "old", ClusterRole: home, PersistentVolumeClaim: "data", Namespace: home}
        wanted[CustomResourceDefinition] = f"probes.{gvk.group}"
        found = [
            kind.__name__
            for kind, name in wanted.items()
            if (obj := kube.get(kind, name)) and not obj.metadata.deletion_timestamp
        ]
        probe = kube.get(gvk, "probe", namespace=home)
        return found, probe and probe.get("spec"), kube.get(ConfigMap, "settings").data["level"]

    kept = ["PersistentVolumeClaim", "Namespace", "CustomResourceDefinition"]
    first = ["Secret", "ClusterRole", *kept], {"size": 1}, "1"
    operator = kube.run(one, rbac=False)
    main = install(kube)
    kube.roll_out(kube.wait_until(lambda: kube.get(PersistentVolumeClaim, "data")))
    for version, expected in (
        (one, first),
        (two, (kept, {"size": 1, "depth": 2}, "2")),
        (three, (kept, None, "3")),
        (one, first),
    ):
        operator.stop()
        operator = kube.run(version, rbac=False)
        kube.wait_for(main, lambda now, version=version: now.status.version == version.folder.name)
        operator.settle()
        assert present() == expected
        operator.clear()
        operator.resync()
        assert operator.writes == []

    kube.delete(main)
    kube.wait_until_gone(main)
    kube.wait_until(lambda: kube.get(ConfigMap, "settings") is None and kube.get(Secret, "old") is None)
    kube.apply(ConfigMap(data={"level": "none"}), "settings")
    assert present() == (kept, None, "none")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a": SETTINGS % 2, "b": "apiVersion: v1\nkind: Secret\nmetadata: {name: x\ndata: {}\n"}, "b.yaml:"),
        ({"a": SETTINGS % 2, "b": "\n\napiVersion: v1\nmetadata: {name: x}\n"}, "b.yaml:3"),
        ({"a": SETTINGS % 2, "b": SETTINGS % 3}, "b.yaml:1: ConfigMap settings is also at"),
        ({"a": "# nothing\n---\n"}, "holds no object"),
        ({}, "holds no object"),
        (None, "cannot be read"),
    ],
    ids=["syntax", "no kind", "twice", "empty file", "empty folder", "no folder"],
)
def test_a_bad_bundle_names_the_place_and_changes_nothing(kube, tmp_path, files, message):
    operator = kube.run(release(tmp_path, "1", a=SETTINGS % 1))
    main = kube.wait_for_ready(install(kube))
    before = kube.get(ConfigMap, "settings")
    operator.stop()
    kube.run(
        InstallationReconciler(tmp_path / "absent") if files is None else release(tmp_path, "2", **files), rbac=False
    )
    assert message in kube.wait_for_condition(main, status=False).message
    assert (kube.get(ConfigMap, "settings"), kube.get(Installation, "main").status.version) == (before, "1")
