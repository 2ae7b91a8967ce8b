apiVersion: samples.ctrlfwk.com/v1
kind: Database
metadata: {name: shop}
spec:
  serverRef: {name: server}
---
# A PostgreSQL that you can throw away.
apiVersion: v1
kind: Secret
metadata: {name: server}
stringData: {host: 127.0.0.1, port: "5432", username: postgres, password: replace-me}
