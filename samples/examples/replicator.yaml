apiVersion: v1
kind: Secret
metadata:
  name: registry
  annotations: {samples.ctrlfwk.com/replicate-to: team=web}
stringData: {token: pull-only-token}
---
apiVersion: v1
kind: Namespace
metadata:
  name: shop
  labels: {team: web, samples.ctrlfwk.com/accept-copies: ""}
