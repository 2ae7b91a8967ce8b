"""Small objects that several tests need."""

from ctrlfwk.kinds import Deployment, Job, StatefulSet


def pod_template(**container):
    return {
        "metadata": {"labels": {"app": "web"}},
        "spec": {"containers": [{"name": "web", "image": "example.com/web:1", **container}]},
    }


def deployment(**container):
    return Deployment(spec={"selector": {"matchLabels": {"app": "web"}}, "template": pod_template(**container)})


def crd_yaml(gvk, *, status=True, spec="{type: object, x-kubernetes-preserve-unknown-fields: true}"):
    plural = f"{gvk.kind.lower()}s"
    return f"""
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {{name: {plural}.{gvk.group}}}
spec:
  group: {gvk.group}
  scope: Namespaced
  names: {{kind: {gvk.kind}, plural: {plural}}}
  versions:
    - name: {gvk.version}
      served: true
      storage: true
      subresources: {"{status: {}}" if status else "{}"}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {spec}
            status: {{type: object, x-kubernetes-preserve-unknown-fields: true}}
"""


def job(image="example.com/job:1"):
    template = pod_template(image=image)
    template["spec"]["restartPolicy"] = "Never"
    return Job(spec={"template": template})


def stateful_set(storage="1024Mi"):
    claim = {
        "metadata": {"name": "data"},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": storage}}},
    }
    return StatefulSet(spec={**deployment().spec.to_wire(), "serviceName": "web", "volumeClaimTemplates": [claim]})
