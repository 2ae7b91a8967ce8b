"""The objects and waits that the tests of faults share."""

from contextlib import contextmanager

from ctrlfwk.kinds import ConfigMap, Secret
from ctrlfwk.testing._clusters.cluster import Cluster
from samples.widget import Ref, Widget, WidgetSpec
from tests.support.chores import Chore, ChoreSpec, read_journal
from tests.support.clusters import OwnCluster


def widget(secret="credentials", **spec):
    return Widget(spec=WidgetSpec(secret_ref=Ref(name=secret), **spec))


def credentials(username="ada", password="correct-horse"):
    return Secret(string_data={"username": username, "password": password})


def chore(folder, **spec):
    return Chore(spec=ChoreSpec(folder=str(folder), **spec))


def noted(folder, what, name=None):
    return [note for note in read_journal(folder) if note.what == what and name in (None, note.name)]


def data_of(kube, name):
    found = kube.get(ConfigMap, name)
    return found and found.data


def wait_for_username(kube, username, timeout=None):
    def shown():
        return (data_of(kube, "demo-config") or {}).get("username") == username

    kube.wait_until(shown, f"the ConfigMap to name {username}", timeout=timeout)


def ready_widget(kube):
    kube.apply(credentials(), "credentials")
    return kube.wait_for_ready(kube.apply(widget(), "demo"))


def logged(kube, text):
    return [line for line in kube.log if text in line]


@contextmanager
def own_cluster():
    """One whose API server may be killed."""
    with OwnCluster() as embedded, Cluster(embedded.kubeconfig, embedded=embedded) as cluster:
        yield cluster
