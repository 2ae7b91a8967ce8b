apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: cacti.chain.ctrlfwk.com}
spec:
  group: chain.ctrlfwk.com
  scope: Cluster
  names: {kind: Cactus, plural: cacti}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
---
apiVersion: chain.ctrlfwk.com/v1
kind: Cactus
metadata: {name: mascot}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: chain-plain}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  - {nonResourceURLs: [/metrics], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: chain-sum}
aggregationRule: {clusterRoleSelectors: [{matchLabels: {chain: part}}]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: chain-plain}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: chain-plain}
subjects: [{kind: ServiceAccount, name: clerk, namespace: depot}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: wild, namespace: depot}
rules:
  - {apiGroups: [apps], resources: ["*"], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: wild, namespace: depot}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: wild}
subjects: [{kind: ServiceAccount, name: clerk}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: outside, namespace: depot}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:auth-delegator"}
subjects: [{kind: ServiceAccount, name: clerk}]
