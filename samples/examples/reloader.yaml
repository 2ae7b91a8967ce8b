apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
  annotations: {samples.ctrlfwk.com/reload: "true"}
spec:
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
    spec:
      containers:
        - name: app
          image: shop:1
          envFrom:
            - configMapRef: {name: settings}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data: {SIZE: large}
