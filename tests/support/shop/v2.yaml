apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: operand}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: operand}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: operand}
subjects: [{kind: ServiceAccount, name: clerk}]
