# The samples' image. Its context is the repository's root: `make image`.
# Any image with python3 (3.11 or later) and its venv module will do.
ARG BASE_IMAGE=python:3.13-slim

FROM ${BASE_IMAGE} AS libraries
COPY pyproject.toml .
# Of the `test` extra, the samples need only the drivers for PostgreSQL and Redis.
RUN python3 -c "import tomllib; project = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
print(*project['dependencies'], *(each for each in project['optional-dependencies']['test'] if each.startswith(('psycopg', 'redis'))), sep='\n')" > /libraries.txt

FROM ${BASE_IMAGE} AS build
# For a private package index. Neither reaches the final image.
ARG PIP_INDEX_URL
ARG PIP_CERT
ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src
# The libraries come first, so that a change to the source reuses their layer.
COPY --from=libraries /libraries.txt .
# The pod's root is read-only, so what is not compiled here is compiled at every start.
RUN python3 -m venv /opt/venv \
    && pip install --no-compile --requirement libraries.txt \
    && python -m compileall -q -f -j 0 --invalidation-mode unchecked-hash /opt/venv/lib \
    && chmod -R a+rX /opt/venv
COPY . .
# The wheel holds no samples, so they are copied beside it.
RUN pip install --no-compile --no-deps . \
    && pip uninstall --yes pip \
    && cd /opt/venv/lib/python3*/site-packages \
    && cp -R /src/samples . \
    && python -m compileall -q -f -j 0 --invalidation-mode unchecked-hash ctrlfwk samples \
    && chmod -R a+rX ctrlfwk* samples /opt/venv/bin/ctrlfwk

FROM ${BASE_IMAGE}
COPY --from=build /opt/venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH PYTHONUNBUFFERED=1
# This fails the build if the operator cannot load. It also compiles the standard modules that it uses, which slim
# images ship as source only.
RUN python -c "import samples.widget, samples.postgres, samples.redis; from ctrlfwk import Manager" && ctrlfwk crds samples.widget > /dev/null
# A number, or Kubernetes cannot tell that it is not root.
USER 65532:65532
# No shell stands between, so SIGTERM reaches the operator.
ENTRYPOINT ["ctrlfwk"]
CMD ["run", "samples.widget"]
