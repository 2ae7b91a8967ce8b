"""Install, upgrade, downgrade and uninstall as the docs tell them: with kubectl, under the manifest's account."""

import functools
import json

import pytest

from ctrlfwk.testing._clusters.embedded.embedded import EmbeddedCluster
from tests.support.command import ctrlfwk
from tests.support.kubectl import Kubectl
from tests.support.waiting import eventually

MANAGED_BY = "dependencies.ctrlfwk.com/managed-by"
ROLES = "clusterroles,clusterrolebindings,roles,rolebindings"
OURS = "ctrlfwk.com/operator=shop,ctrlfwk.com/operator-namespace=ops"
SPEC = {"owner": "no", "shelves": [{"label": "tea", "size": 3}, {"label": "1e3", "size": 1}]}


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    with EmbeddedCluster() as cluster:
        yield Kubectl(cluster, tmp_path_factory.mktemp("kubectl"))


@functools.cache
def manifest(version, *flags):
    flags = flags or ("--namespace=ops",)
    done = ctrlfwk("manifests", f"tests.support.shop.{version}", f"--image=shop:{version}", "--name=shop", *flags)
    assert done.returncode == 0, done.stderr
    return done.stdout


def open_shop(kubectl, namespace):
    def inside(version, kind, name):
        return {"apiVersion": version, "kind": kind, "metadata": {"name": name, "namespace": namespace}}

    kubectl.apply(
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}},
        inside("v1", "Secret", "till"),
        inside("v1", "LimitRange", "budget"),
        inside("upgrade.ctrlfwk.com/v1", "Shop", "demo") | {"spec": SPEC},
    )


def state(kubectl, namespace):
    """What the Shop has made and annotated, and whether it is Ready."""
    kinds = "shops,secrets,limitranges,configmaps,serviceaccounts,roles,rolebindings"
    found = set()
    for each in kubectl.get(kinds, "-A")["items"]:
        metadata = each["metadata"]
        if metadata["namespace"] != namespace and metadata["name"] != f"sign-{namespace}":
            continue
        if MANAGED_BY in metadata.get("annotations", {}):
            found.add(f"annotated {metadata['name']}")
        if any(label.startswith("owner.ctrlfwk.com/") for label in metadata.get("labels", {})):
            grants = [rule["resources"][0] for rule in each.get("rules", ())]
            found.add(" ".join([each["kind"], metadata["name"].partition("-")[0], *grants]))
        found |= {f"{c['type']}={c['status']}{c['message']}" for c in each.get("status", {}).get("conditions", ())}
    return found


VERSION_1 = {"Ready=True", "annotated till", "ConfigMap stock", "ConfigMap sign", "Role operand pods"}
VERSION_2 = {"Ready=True", "annotated budget", "ServiceAccount clerk", "Role operand jobs", "RoleBinding operand"}


def may(kubectl, *request, account="ops:shop"):
    return kubectl.run("auth", "can-i", *request, f"--as=system:serviceaccount:{account}", check=False).returncode == 0


@pytest.mark.soak
def test_an_operator_is_installed_upgraded_downgraded_and_uninstalled(kubectl):
    def shop():
        return kubectl.get("shop", "demo", "-n", "town")

    kubectl.install(manifest("v1"))
    open_shop(kubectl, "town")
    uid = shop()["metadata"]["uid"]
    with kubectl.pod("ops", "shop") as first:
        eventually(lambda: state(kubectl, "town") == VERSION_1)
        operand = kubectl.get("role", "operand", "-n", "town")["metadata"]["uid"]

    kubectl.install(manifest("v2"))
    eventually(lambda: not may(kubectl, "create", "configmaps", "-n", "town"))
    with kubectl.pod("ops", "shop") as second:
        eventually(lambda: state(kubectl, "town") == VERSION_2)
        assert shop()["spec"] == SPEC
        motto = ("patch", "shop", "demo", "-n", "town", "--type=merge", "-p", '{"spec": {"motto": "hi"}}')
        eventually(lambda: kubectl(*motto) and shop()["spec"] == SPEC | {"motto": "hi"})

    kubectl("apply", "-f-", stdin=manifest("v1", "--namespace=ops", "--no-crds"))
    assert shop()["spec"] == SPEC | {"motto": "hi"}
    kubectl.install(manifest("v1"))
    assert all(line.endswith(" unchanged") for line in kubectl.install(manifest("v1")).splitlines())
    with kubectl.pod("ops", "shop") as third:
        eventually(lambda: state(kubectl, "town") == VERSION_1)
        eventually(lambda: shop()["spec"] == SPEC)  # The docs warn of this loss.
        assert shop()["metadata"]["uid"] == uid
        assert kubectl.get("role", "operand", "-n", "town")["metadata"]["uid"] == operand

        assert may(kubectl, "delete", "serviceaccounts", "-n", "town")
        kubectl("delete", ROLES, "-A", "-l", f"{OURS},ctrlfwk.com/cleanup-rights")
        kubectl.install(manifest("v1"))
        eventually(lambda: not may(kubectl, "delete", "serviceaccounts", "-n", "town"))

        kubectl("delete", "shops.upgrade.ctrlfwk.com", "--all", "-A", "--timeout=60s")
        # This cluster collects no garbage, so what an owner reference takes care of stays.
        assert state(kubectl, "town") == {"ConfigMap stock", "Role operand pods"}
        kubectl("delete", "deployment,serviceaccount", "-n", "ops", "-l", OURS)
    kubectl("delete", ROLES, "-A", "-l", OURS)
    kubectl("delete", "lease", "shop", "-n", "ops")
    kubectl("delete", "crd", "shops.upgrade.ctrlfwk.com", "--timeout=60s")

    assert "The ledger is closed" in third.read_text()
    assert not [log for log in (first, second, third) if "forbidden" in log.read_text().lower()]
    assert "shop" not in kubectl("get", f"{ROLES},leases,deployments,serviceaccounts,crds", "-A", "-o", "name")


@pytest.mark.soak
def test_a_scoped_and_sharded_operator_works_with_roles_alone_and_is_not_released_while_it_runs(kubectl):
    kubectl("create", "namespace", "mall")
    flags = ("-n", "scoped", "--watch-namespace=mall", "--shards=2")
    assert "clusterrole" not in kubectl.install(manifest("v2", *flags))
    open_shop(kubectl, "mall")
    release = ("release", "tests.support.shop.v2", "--kubeconfig", kubectl.cluster.kubeconfig)
    with kubectl.pod("scoped", "shop") as log:
        eventually(lambda: state(kubectl, "mall") == VERSION_2)
        refused = ctrlfwk(*release)
        assert refused.returncode == 2
        assert "still running: it renews the Lease scoped/shop" in refused.stderr
        assert ctrlfwk(*release, "-n", "elsewhere").returncode == 0
        assert state(kubectl, "mall") == VERSION_2
    assert "forbidden" not in log.read_text().lower()
    assert not may(kubectl, "list", "shops.upgrade.ctrlfwk.com", "-n", "default", account="scoped:shop")

    # The wrong order: with the operator gone, the CRD's deletion hangs until the objects are released.
    kubectl("delete", "deployment", "shop", "-n", "scoped")
    kubectl("delete", "crd", "shops.upgrade.ctrlfwk.com", "--wait=false")
    eventually(lambda: kubectl.get("shop", "demo", "-n", "mall")["metadata"].get("deletionTimestamp"))
    done = ctrlfwk(*release)
    assert done.returncode == 0, done.stderr
    assert "SKIP the cleanup upgrade.ctrlfwk.com/ledger" in done.stdout
    assert "leave ServiceAccount mall/clerk: Kubernetes deletes it with its owner" in done.stdout
    assert "its deletion ends" in done.stdout
    eventually(lambda: kubectl.get("crd", "shops.upgrade.ctrlfwk.com") is None)
    assert MANAGED_BY not in json.dumps(kubectl.get("limitrange", "budget", "-n", "mall"))


@pytest.mark.soak
def test_a_renamed_reconciler_takes_over_once_the_old_name_is_released(kubectl):
    kubectl.install(manifest("v1"))
    open_shop(kubectl, "fair")
    admin = {"KUBECONFIG": str(kubectl.cluster.kubeconfig)}
    with kubectl.pod("ops", "shop"):
        eventually(lambda: state(kubectl, "fair") == VERSION_1)
    kubectl.install(manifest("renamed"))
    with kubectl.pod("ops", "shop"):
        eventually(lambda: any("belongs to the reconciler shop" in each for each in state(kubectl, "fair")))
        done = ctrlfwk("release", "tests.support.shop.renamed", "--reconciler=shop", env=admin)
        assert done.returncode == 0, done.stderr
        assert "SKIP" not in done.stdout
        eventually(lambda: state(kubectl, "fair") == VERSION_1 | {"KeeperReady=True"})
        metadata = kubectl.get("shop", "demo", "-n", "fair")["metadata"]
        assert "inventory.ctrlfwk.com/shop" not in metadata["annotations"]
        assert "upgrade.ctrlfwk.com/ledger" in metadata["finalizers"]
        kubectl("delete", "shop", "demo", "-n", "fair", "--timeout=60s")
    assert state(kubectl, "fair") == {"ConfigMap stock", "Role operand pods"}
