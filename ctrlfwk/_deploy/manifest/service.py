"""A Service in front of an operator's pods."""

from ctrlfwk._deploy.manifest.workload import Workload
from ctrlfwk._model.identity import child_name
from ctrlfwk._model.model import Json


def service_name(workload: Workload, suffix: str) -> str:
    # Unlike a Deployment's name, a Service's must start with a letter.
    return child_name(workload.name if workload.name[0].isalpha() else f"operator-{workload.name}", suffix, limit=63)


def build_service(workload: Workload, suffix: str, ports: dict[str, int]) -> Json:
    """`ports` gives the Service's number for each of the container's ports, by that port's name."""
    metadata = {"name": service_name(workload, suffix), "namespace": workload.namespace, "labels": workload.labels}
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": metadata,
        "spec": {
            "selector": workload.selector,
            "ports": [{"name": name, "port": port, "targetPort": name} for name, port in ports.items()],
        },
    }
