apiVersion: samples.ctrlfwk.com/v1
kind: WebApp
metadata: {name: shop}
spec:
  image: shop:1
  databaseRef: {name: database}
---
apiVersion: v1
kind: Secret
metadata: {name: database}
stringData: {dsn: "postgres://shop@db.example.com/shop"}
