"""The generated rules are the least, and a real server finds them enough."""

from itertools import product

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from ctrlfwk import GVK, Bundle, CustomResource, Reconciler, UsageError
from ctrlfwk._deploy.manifest.rbac import lease_rules, operator_rights, operator_rules, to_rules
from ctrlfwk._engine.rights import CLUSTER, SERVED, Right
from ctrlfwk.kinds import ConfigMap, NetworkPolicy, PolicyRule, Secret
from tests.support.command import ctrlfwk
from tests.support.kubectl import Kubectl
from tests.support.shop.chain import ChainReconciler
from tests.support.waiting import eventually


class Goose(CustomResource, group="rbac.example.com", version="v1", plural="gooses"):
    pass


def reconciler(**declarations):
    class GooseReconciler(Reconciler[Goose]):
        pass

    vars(instance := GooseReconciler()).update(declarations)
    return instance


def verbs(rules):
    found = {}
    for rule in rules:
        for resource, name in product(rule.get("resources") or rule["nonResourceURLs"], rule.get("resourceNames", "-")):
            found[resource if name == "-" else f"{resource} {name}"] = " ".join(rule["verbs"])
    return found


def test_each_declaration_gives_just_the_verbs_that_it_needs():
    reads = (NetworkPolicy, GVK("monitoring.coreos.com", "v1", "Prometheus"))
    logs = PolicyRule(api_groups=[""], resources=["pods/log"], verbs=["get"])
    rules = operator_rules([reconciler(reads=reads, annotates=(Secret,), owns=(ConfigMap,), extra_rules=(logs,))])
    assert verbs(rules) == {
        "gooses": "get list patch watch",
        "gooses/status": "patch",
        "gooses/finalizers": "update",
        "events": "create patch",
        "networkpolicies": "get list watch",
        "prometheuses": "get list watch",
        "secrets": "get list patch watch",
        "configmaps": "create delete get list patch watch",
        "pods/log": "get",
    }


def test_deletes_grants_no_other_write():
    class Mouse(CustomResource, group="elsewhere.example.org", version="v1", plural="mice", external=True):
        pass

    usual = verbs(operator_rules([reconciler()]))
    deleting = reconciler(deletes=(Mouse, GVK("networking.k8s.io", "v1", "Ingress")))
    assert verbs(operator_rules([deleting])) == usual | {"mice": "delete get", "ingresses": "delete get"}


def test_an_unwatched_dependency_is_not_listed_and_no_child_means_no_finalizers():
    found = verbs(operator_rules([reconciler(annotates=(Secret,), watch_dependencies=False)]))
    assert found["secrets"] == "get patch"
    assert "gooses/finalizers" not in found


def test_one_lease_is_restricted_by_name_and_shards_are_not():
    assert verbs(lease_rules([], 1, "op")) == {"leases": "create", "leases op": "get update"}
    assert verbs(lease_rules([], 2, "op")) == {"leases": "create delete get list update"}


def test_an_extra_rule_for_what_is_in_no_namespace_stays_cluster_wide():
    rule = PolicyRule(api_groups=[""], resources=["nodes/proxy", "pods"], verbs=["get"])
    rights = operator_rights([reconciler(extra_rules=[rule])], scoped=True)
    assert {Right("get", "", "nodes/proxy", "", CLUSTER), Right("get", "", "pods", "", SERVED)} <= rights


@given(st.sets(st.builds(Right, *map(st.sampled_from, ("uvw", ["", "g"], "abc", ["", "x", "y"], [SERVED], [False])))))
def test_merging_neither_adds_nor_loses_a_right(rights):
    rules = to_rules(rights)
    for verb, group, resource, name in product("uvw", ["", "g"], "abc", "xyz"):
        is_allowed = any(
            verb in rule["verbs"]
            and group in rule["apiGroups"]
            and resource in rule["resources"]
            and name in rule.get("resourceNames", [name])
            for rule in rules
        )
        assert is_allowed == bool({Right(verb, group, resource, name), Right(verb, group, resource)} & rights)
    assert to_rules(sorted(rights, reverse=True)) == rules


@pytest.mark.parametrize(
    ("declarations", "words"),
    [
        ({"owns": ConfigMap}, r"owns is no tuple"),
        ({"reads": GVK("", "v1", "Pod")}, r"reads is no tuple"),
        ({"reads": ("secrets",)}, r"reads holds 'secrets', which is no kind"),
        ({"owns": (GVK("apps", "v1", "*"),)}, r"which is no kind"),
        ({"reads": (GVK("example.com/v1", "v1", "Budget"),)}, r"which is no kind"),
        ({"reads": (GVK("v1", "example.com", "Budget"),)}, r"which is no kind"),
        ({"annotates": (GVK("Budget", "example.com", "v1"),)}, r"which is no kind"),
        ({"owns": (GVK("v1", "Secret", ""),)}, r"which is no kind"),
        ({"extra_rules": (PolicyRule(resources=["pods"], verbs=["get"]),)}, r"extra_rules: a rule is incomplete"),
    ],
)
def test_a_bad_declaration_is_named(declarations, words):
    with pytest.raises(UsageError, match=words):
        operator_rules([reconciler(**declarations)])


def test_a_bundle_that_makes_its_own_namespace_cannot_be_scoped(tmp_path):
    (tmp_path / "all.yaml").write_text(
        "{apiVersion: v1, kind: Namespace, metadata: {name: own}}\n---\n"
        "{apiVersion: v1, kind: Service, metadata: {name: web, namespace: own}}\n"
    )
    owner = reconciler(owns=(Bundle(tmp_path),))
    assert "services" in verbs(operator_rules([owner]))
    with pytest.raises(UsageError, match="itself creates the namespace own"):
        operator_rights([owner], scoped=True)


def test_a_bundles_roles_are_held_or_else_allowed_by_name():
    found = verbs(operator_rules([ChainReconciler()]))
    assert {name: each for name, each in found.items() if " " in name} == {
        "clusterroles chain-sum": "escalate",
        "clusterroles system:auth-delegator": "bind",
        "roles wild": "bind escalate",
    }
    assert (found["nodes"], found["/metrics"]) == ("get", "get")
    assert "cacti" in found
    assert "*" not in str(found)


def test_the_server_lets_a_scoped_operator_install_that_bundle_and_send_its_events(embedded, tmp_path):
    kubectl = Kubectl(embedded, tmp_path)
    flags = ("--image=chain:1", "--name=chain", "--namespace=chain", "--watch-namespace=chain")
    manifest = ctrlfwk("manifests", "tests.support.shop.chain", *flags).stdout
    roles = [each["metadata"]["namespace"] for each in yaml.safe_load_all(manifest) if each["kind"] == "Role"]
    assert set(roles) == {"chain", "default", "depot"}
    kubectl("create", "namespace", "depot")
    kubectl.install(manifest)
    kubectl.apply({"apiVersion": "chain.ctrlfwk.com/v1", "kind": "Chain", "metadata": {"name": "demo"}})
    # A server that has been in use takes up to 30 s to map a new kind for its check of blockOwnerDeletion, and this
    # rule skips that check. test_lifecycle.py does without it.
    rules = [{"apiGroups": ["*"], "resources": ["*/finalizers"], "verbs": ["update"]}]
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "chain-early"}}
    kubectl.apply(role | {"rules": rules})
    kubectl("create", "clusterrolebinding", "chain-early", "--clusterrole=chain-early", "--serviceaccount=chain:chain")
    with kubectl.pod("chain", "chain") as log:
        kubectl("wait", "--for=condition=Ready", "chains.chain.ctrlfwk.com/demo", "--timeout=60s")
        eventually(lambda: kubectl("get", "events", "--field-selector=reason=Opened", "-o", "name"))
    assert "forbidden" not in log.read_text().lower()
