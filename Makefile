# Default: python3, or else a newer python3.N that is installed.
PYTHON ?=
VENV ?= .venv
BIN := $(VENV)/bin
RUNNABLE := $(VENV)/.runnable
INSTALLED := $(VENV)/.installed
PIP_INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check $(PIP_FLAGS)

IMAGE ?= ctrlfwk-samples
# Docker comes last: unlike the others, its command may be there with no engine behind it.
ENGINE ?= $(firstword $(foreach each,podman buildah docker,$(shell command -v $(each))))

.PHONY: docs baseline bench soak e2e demo image test oldest lint kinds

demo: $(RUNNABLE)
	@$(BIN)/python -m tests.tools.demo

image:
	$(if $(ENGINE),,$(error No image builder was found. Install Docker, Podman or Buildah))
	$(ENGINE) build --file samples/Dockerfile --tag $(IMAGE) $(if $(BASE_IMAGE),--build-arg BASE_IMAGE=$(BASE_IMAGE)) $(BUILD_FLAGS) .

# Much of the suite waits on servers and Leases, so it takes more workers than cores well.
WORKERS ?= 3
# Hundreds of tests start a Python, and each would compile the source again where PYTHONDONTWRITEBYTECODE is set.
test: $(INSTALLED)
	@$(BIN)/python -m compileall -q ctrlfwk samples
	$(BIN)/python -m pytest --numprocesses $(WORKERS) --dist loadfile $(ARGS)

# Each `>=` of what users install becomes `==`, in an environment of its own.
oldest:
	@mkdir -p .oldest
	@sed '/^\[dependency-groups]/q' pyproject.toml | grep -o '"[a-z][a-z-]*>=[0-9.]*' | sed 's/"//; s/>=/==/' > .oldest/pins.txt
	@$(MAKE) --no-print-directory test VENV=.oldest/venv PIP_FLAGS='--constraint .oldest/pins.txt'

# A whole safety check takes minutes on a busy machine, so the limit for a hung test is longer here.
SOAK_SECONDS ?= 600
SOAK_SEED ?= 1
soak: $(INSTALLED)
	SOAK_SECONDS=$(SOAK_SECONDS) SOAK_SEED=$(SOAK_SEED) $(BIN)/python -m pytest -m soak --timeout 900 -s $(ARGS)

e2e: $(INSTALLED)
	$(BIN)/python -m tests.e2e $(ARGS)

bench: $(INSTALLED)
	$(BIN)/python -m tests.bench $(ARGS)

docs: $(INSTALLED)
	$(BIN)/mkdocs build --config-file .mkdocs.yml

baseline: $(INSTALLED)
	$(BIN)/python -m tests.release.surface

lint: docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

kinds: $(INSTALLED)
	$(BIN)/python -m tests.tools.generate_kinds

$(RUNNABLE): pyproject.toml
	@PYTHON='$(PYTHON)' sh .ci/venv $(VENV)
	@echo "Installing ctrlfwk and its libraries into $(VENV)..."
	@$(PIP_INSTALL) --editable '.[dev]'
	@touch $@

$(INSTALLED): $(RUNNABLE)
	@echo "Installing the test tools and checkers into $(VENV). This takes a minute or two..."
	@$(PIP_INSTALL) --editable '.[dev,test]' --group contributor
	@touch $@
