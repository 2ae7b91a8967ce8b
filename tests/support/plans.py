"""Objects for the tests of `ctrlfwk plan`, and ways to read its JSON."""

from ctrlfwk.kinds import Secret
from samples.widget import Config, Ref, Widget, WidgetReconciler, WidgetSpec


def manifest(kind, name, api_version="samples.ctrlfwk.com/v1", **fields):
    return {"apiVersion": api_version, "kind": kind, **fields, "metadata": {"name": name, **fields.get("metadata", {})}}


def widget_manifest(name="demo", /, **config):
    return manifest("Widget", name, spec={"secretRef": {"name": "credentials"}, "config": config})


def widget(secret="credentials", **config):
    return Widget(spec=WidgetSpec(secret_ref=Ref(name=secret), config=Config(**config)))


def credentials(username="first-user", password="correct-horse"):
    return Secret(string_data={"username": username, "password": password})


def settle(kube, reconciler, *objects):
    """Run the operator until these are Ready, and stop it."""
    operator = kube.run(reconciler)
    for obj in objects:
        kube.wait_for_ready(obj)
    operator.settle()
    operator.stop()


def ready_widget(kube, **config):
    kube.install(Widget)
    kube.apply(credentials(), "credentials")
    demo = kube.apply(widget(**config), "demo")
    settle(kube, WidgetReconciler(), demo)
    return demo


def entries(form):
    return [entry for each in form["objects"] for step in each["steps"] for entry in step["entries"]]


def states(form):
    return {f"{entry['kind']}/{entry['name']}": entry["state"] for entry in entries(form)}


def step_states(form):
    return [(step["name"], step["state"]) for each in form["objects"] for step in each["steps"]]


def diff_of(entry):
    return {change["path"]: (change["before"], change["after"]) for change in entry["diff"]}
