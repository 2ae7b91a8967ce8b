"""`ctrlfwk release`, on the marks that a real operator left behind."""

import json

import pytest

from tests.support.command import ctrlfwk
from tests.support.kubectl import Kubectl
from tests.support.waiting import eventually

TARGET = "tests.support.shop.v1"
MANAGED_BY = "dependencies.ctrlfwk.com/managed-by"
SHOPS = "shops.upgrade.ctrlfwk.com"  # In full, since other tests put other shops into the same cluster.
INVENTORY = "inventory.ctrlfwk.com/shop"
PLACES = [f"release-{name}" for name in ("plain", "dry", "deleted", "lost", "denied", "running")]
THEIR_ENTRY = {"name": "demo", "namespace": "x", "gvk": {"Group": "example.com", "Version": "v1", "Kind": "Other"}}


@pytest.fixture(scope="module")
def kubectl(embedded, tmp_path_factory):
    """Each of PLACES holds a Shop that was reconciled, by an operator that has since stopped."""
    kubectl = Kubectl(embedded, tmp_path_factory.mktemp("kubectl"))
    kubectl.install(ctrlfwk("crds", TARGET).stdout)
    objects = []
    for place in PLACES:
        shop = {"name": "demo", "namespace": place, "finalizers": ["example.com/theirs"]}
        till = {"name": "till", "namespace": place, "annotations": {MANAGED_BY: json.dumps([THEIR_ENTRY])}}
        objects += [
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": place}},
            {"apiVersion": "v1", "kind": "Secret", "metadata": till},
            {"apiVersion": "upgrade.ctrlfwk.com/v1", "kind": "Shop", "metadata": shop, "spec": {"owner": "me"}},
        ]
    kubectl.apply(*objects)
    with operator(kubectl, *PLACES):
        eventually(lambda: sum("conditions" in s.get("status", {}) for s in kubectl.get(SHOPS, "-A")["items"]) == 6)
    return kubectl


def operator(kubectl, *places):
    env = {"KUBECONFIG": str(kubectl.cluster.kubeconfig)}
    return kubectl.operator("run", TARGET, *(f"--namespace={place}" for place in places), env=env)


def release(kubectl, place, *flags, kubeconfig=None):
    return ctrlfwk("release", TARGET, "--kubeconfig", kubeconfig or kubectl.cluster.kubeconfig, "-n", place, *flags)


def read(kubectl, place):
    """The Shop, and the entries on its Secret."""
    till, *shop = kubectl.get(f"secrets,{SHOPS}", "-n", place)["items"]
    return shop[0] if shop else None, json.loads(till["metadata"]["annotations"][MANAGED_BY])


def edit(kubectl, place, patch, *flags):
    kubectl("patch", SHOPS, "demo", "-n", place, "--type=json", "-p", json.dumps([patch]), *flags)


def test_it_removes_our_marks_alone_and_says_what_it_skipped_and_left(kubectl):
    place = "release-plain"
    theirs = {"type": "Audited", "status": "True", "reason": "Yes", "lastTransitionTime": "2024-01-01T00:00:00Z"}
    edit(kubectl, place, {"op": "add", "path": "/status/conditions/-", "value": theirs}, "--subresource=status")
    done = release(kubectl, place)
    assert done.stdout.splitlines() == [
        f"Shop {place}/demo",
        f"  remove its reference from Secret {place}/till",
        "  remove the condition Ready",
        f"  remove the annotation {INVENTORY}",
        "  remove the finalizer dependencies.ctrlfwk.com/cleanup-dependencies-managed-by",
        "  remove the finalizer resources.ctrlfwk.com/shop",
        "  remove the finalizer upgrade.ctrlfwk.com/ledger",
        "  SKIP the cleanup upgrade.ctrlfwk.com/ledger: what it would undo must be undone by hand",
        f"  leave ConfigMap default/sign-{place}: NOTHING will delete it",
        f"  leave ConfigMap {place}/stock: Kubernetes deletes it with its owner",
        f"  leave Role {place}/operand: Kubernetes deletes it with its owner",
        "Released 1 object and 0 stray references.",
    ]
    shop, entries = read(kubectl, place)
    assert shop["metadata"]["finalizers"] == ["example.com/theirs"]
    assert INVENTORY not in shop["metadata"]["annotations"]
    assert [each["type"] for each in shop["status"]["conditions"]] == ["Audited"]
    assert entries == [THEIR_ENTRY]
    assert kubectl.get("configmap", f"sign-{place}")
    assert release(kubectl, place).stdout == "Released 0 objects and 0 stray references.\n"


def test_a_misspelt_namespace_or_reconciler_gets_a_warning(kubectl):
    done = release(kubectl, "release-dyr", "--dry-run")
    assert done.returncode == 0
    assert "Warning: Found no object to release. Check the spelling of the namespace release-dyr." in done.stderr
    assert "and the reconciler shpo." in release(kubectl, "release-dry", "--reconciler=shpo", "--dry-run").stderr
    assert "Warning" not in release(kubectl, "release-dry", "--dry-run").stderr


def test_a_dry_run_changes_nothing_and_says_what_the_real_run_then_does(kubectl):
    before = read(kubectl, "release-dry")
    assert len(before[1]) == 2
    dry = release(kubectl, "release-dry", "--dry-run").stdout.splitlines()
    assert read(kubectl, "release-dry") == before
    assert dry[-1] == "Would release 1 object and 0 stray references. Nothing was changed."
    assert release(kubectl, "release-dry").stdout.splitlines()[:-1] == dry[:-1]


def test_a_deleted_paused_object_is_released_by_code_whose_model_refuses_it(kubectl, tmp_path):
    place, target = "release-deleted", tmp_path / "stricter_shop.py"
    target.write_text(
        "from ctrlfwk import CustomResource, Model\n"
        "class Spec(Model):\n    owner: int\n"
        "class Shop(CustomResource, group='upgrade.ctrlfwk.com', version='v9'):\n    spec: Spec\n"
    )
    kubectl("label", SHOPS, "demo", "-n", place, "ctrlfwk.com/pause=yes")
    kubectl("delete", SHOPS, "demo", "-n", place, "--wait=false")
    done = ctrlfwk("release", target, "--kubeconfig", kubectl.cluster.kubeconfig, "-n", place, "--reconciler=shop")
    assert "its deletion still waits for example.com/theirs\n" in done.stdout, done.stderr
    shop, entries = read(kubectl, place)
    assert (shop["metadata"]["finalizers"], entries) == (["example.com/theirs"], [THEIR_ENTRY])


def test_a_reference_is_found_though_the_inventory_is_garbage(kubectl):
    place = "release-lost"
    kubectl("annotate", "--overwrite", SHOPS, "demo", "-n", place, f"{INVENTORY}={{oops")
    found = f"remove its reference from Secret {place}/till\n"
    assert found in release(kubectl, place, "--dry-run").stdout
    assert len(read(kubectl, place)[1]) == 2
    assert found in release(kubectl, place).stdout
    shop, entries = read(kubectl, place)
    assert entries == [THEIR_ENTRY]
    assert shop["metadata"]["finalizers"] == ["example.com/theirs"]


def test_a_reference_whose_owner_is_gone_is_removed_as_a_stray(kubectl):
    place = "release-stray"
    gone = {
        "name": "gone",
        "namespace": place,
        "gvk": {"Group": "upgrade.ctrlfwk.com", "Version": "v1", "Kind": "Shop"},
    }
    till = {"name": "till", "namespace": place, "annotations": {MANAGED_BY: json.dumps([THEIR_ENTRY, gone])}}
    kubectl.ensure_namespace(place)
    kubectl.apply({"apiVersion": "v1", "kind": "Secret", "metadata": till})
    assert "and 1 stray reference." in release(kubectl, place, "--dry-run").stdout
    assert len(read(kubectl, place)[1]) == 2
    assert f"remove the stray reference to Shop {place}/gone" in release(kubectl, place).stdout
    assert read(kubectl, place)[1] == [THEIR_ENTRY]


def test_a_reference_that_cannot_be_removed_keeps_the_finalizers_that_lead_to_it(kubectl):
    place = "release-denied"
    kubectl("create", "serviceaccount", "weak", "-n", place)
    kubectl("create", "role", "weak", "-n", place, "--verb=get,list,patch", f"--resource={SHOPS},{SHOPS}/status")
    kubectl("create", "rolebinding", "weak", "-n", place, "--role=weak", f"--serviceaccount={place}:weak")
    before = read(kubectl, place)
    done = release(kubectl, place, kubeconfig=kubectl.kubeconfig_of(place, "weak"))
    assert done.returncode == 1
    assert "Cannot tell whether the operator still runs" in done.stdout
    assert f"FAILED: Its finalizers stay: the managed-by annotation of Secret {place}/till" in done.stdout
    assert "cannot get secrets" in done.stdout
    assert read(kubectl, place) == before


def test_an_operator_that_holds_no_lease_is_noticed_when_it_marks_the_object_again(kubectl, monkeypatch):
    place = "release-running"

    async def until_marked():
        eventually(lambda: INVENTORY in read(kubectl, place)[0]["metadata"]["annotations"])

    monkeypatch.setattr("ctrlfwk._deploy.release.marks._settle", until_marked)
    kubectl("delete", "configmap", "stock", "-n", place)
    with operator(kubectl, place):
        eventually(lambda: kubectl.get("configmap", "stock", "-n", place))
        done = release(kubectl, place)
        eventually(lambda: len(read(kubectl, place)[1]) == 2)
    assert done.returncode == 1
    assert f"Shop {place}/demo is marked again, so the operator still runs" in done.stdout


def test_a_bad_reconciler_name_is_refused_before_any_login():
    done = ctrlfwk("release", TARGET, "--reconciler=ShopReconciler")
    assert done.returncode == 2
    assert "'ShopReconciler' is no reconciler's name" in done.stderr
