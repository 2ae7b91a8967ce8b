apiVersion: v1
kind: ConfigMap
metadata:
  name: greeter
  labels:
    app.kubernetes.io/name: greeter
data:
  greeting: hello
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: greeter
  labels: {app.kubernetes.io/name: greeter}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: greeter
  labels: {app.kubernetes.io/name: greeter}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [greeter]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: greeter
  labels: {app.kubernetes.io/name: greeter}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: greeter}
subjects:
  - {kind: ServiceAccount, name: greeter}
