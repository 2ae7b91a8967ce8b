ARG BASE_IMAGE=python:3.13-slim

# What holds a pod's namespaces open on the suite's own node.
FROM ${BASE_IMAGE} AS pause
USER 65535
ENTRYPOINT ["sleep", "infinity"]

FROM ${BASE_IMAGE} AS app
COPY app.py /app.py
USER 65532
ENTRYPOINT ["python3", "-u", "/app.py"]
