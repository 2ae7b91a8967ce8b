apiVersion: samples.ctrlfwk.com/v1
kind: Widget
metadata: {name: demo}
spec:
  secretRef: {name: demo-credentials}
  settingsRef: {name: shared-settings}
  config:
    data: {color: blue}
---
apiVersion: v1
kind: Secret
metadata: {name: demo-credentials}
stringData: {username: lovelace, password: analytical-engine}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: shared-settings}
data: {size: large}
