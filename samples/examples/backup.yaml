apiVersion: samples.ctrlfwk.com/v1
kind: Backup
metadata: {name: nightly}
spec:
  sourceRef: {name: settings}
  periodSeconds: 86400
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data: {size: large}
