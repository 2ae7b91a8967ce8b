apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: operand}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get]}
