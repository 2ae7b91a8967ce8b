"""A cluster that lacks what the harness waits for."""

import pytest

from ctrlfwk import UsageError, Webhook
from ctrlfwk.kinds import ConfigMap
from ctrlfwk.testing._clusters import accounts
from ctrlfwk.testing._harness import webhooks
from tests.support.gadgets import reconciler


def test_a_role_binding_that_never_takes_effect_is_named_with_its_cure(kube, monkeypatch):
    monkeypatch.setattr(accounts, "_BINDING_SECONDS", 0)
    monkeypatch.setattr(kube._cluster.accounts, "_kubeconfigs", {})
    with pytest.raises(UsageError, match=r"role binding.*rbac=False"):
        kube.run(reconciler(), rbac=True)


def test_webhooks_that_are_never_called_are_named_with_their_cure(kube, monkeypatch):
    class Rules(Webhook[ConfigMap]):
        selector = "unfit"

    monkeypatch.setattr(webhooks, "_PATIENCE_SECONDS", 0)
    with pytest.raises(UsageError, match=r"calls no admission webhooks.*plugins"):
        kube.run(Rules())
