"""What lets Prometheus find an operator's metrics."""

from ctrlfwk._deploy.manifest.service import build_service
from ctrlfwk._deploy.manifest.workload import METRICS_PORT, Workload
from ctrlfwk._model.model import Json


def build_monitoring(workload: Workload) -> list[Json]:
    """A PodMonitor, since each replica has figures of its own, and a Service for scrapers that look for those."""
    monitor = {
        "apiVersion": "monitoring.coreos.com/v1",
        "kind": "PodMonitor",
        "metadata": {"name": workload.name, "namespace": workload.namespace, "labels": workload.labels},
        "spec": {
            "selector": {"matchLabels": workload.selector},
            "podMetricsEndpoints": [{"port": "metrics", "path": "/metrics"}],
        },
    }
    return [build_service(workload, "-metrics", {"metrics": METRICS_PORT}), monitor]
