ARG BASE_IMAGE=python:3.13-slim

# What holds a pod's namespaces open on the suite's own node.
FROM ${BASE_IMAGE} AS pause
USER 65535
ENTRYPOINT ["sleep", "infinity"]

FROM ${BASE_IMAGE} AS app
COPY app.py /app.py
USER 65532
ENTRYPOINT ["python3", "-u", "/app.py"]

FROM ${BASE_IMAGE} AS redis
RUN apt-get update \
    && apt-get install --yes --no-install-recommends redis-server python3-redis \
    && rm -r /var/lib/apt/lists/*
COPY writer.py /writer.py

# Another image with the same Redis, to upgrade to.
FROM redis AS redis-next
ENV RELEASE=next

FROM redis AS redis-broken
RUN ln --symbolic --force /bin/false /usr/bin/redis-server
