BIN := .venv/bin
CHECK_VERSION := import sys; assert sys.version_info >= (3, 14); print(sys.executable)
# The search is repeated from /, because pyenv's shims fail here if the version in .python-version is not installed.
PYTHON ?= $(shell for directory in . /; do for name in python3.14 python3.15 python3 python; do \
	(cd $$directory && $$name -c '$(CHECK_VERSION)') 2>/dev/null && exit; done; done)
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable

.PHONY: setup demo test test-distributed lint docs constraints

setup: .venv/installed-dev

.venv/installed-core: pyproject.toml constraints.txt
	@$(BIN)/python -c '$(CHECK_VERSION)' >/dev/null 2>&1 || \
		"$(or $(PYTHON),$(error Python 3.14 or later was not found. Install it, or set PYTHON to its path))" -m venv --clear .venv
	$(INSTALL) .
	@touch $@

.venv/installed-%: .venv/installed-core
	$(INSTALL) ".[$*]"
	@touch $@

demo: .venv/installed-core
	$(BIN)/graphrec demo --overwrite

test: setup
	PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 POLARS_MAX_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal --ignore tests/training/test_distributed.py

# These start several processes each, and share one fixture, so they gain nothing from xdist.
test-distributed: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest -q tests/training/test_distributed.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/installed-docs
	$(BIN)/python docs/site/assemble.py build/docs
	$(BIN)/zensical build --strict --clean --config-file build/docs/mkdocs.yml

# Pin the latest versions that pyproject.toml allows. torch pins its own platform-specific GPU packages.
constraints:
	"$(PYTHON)" -m venv --clear build/latest
	build/latest/bin/pip install --quiet ".[dev,docs,experiments,text]"
	(echo '# The versions that `make setup` installs. `make constraints` writes this file.'; \
		build/latest/bin/pip freeze | grep -Ev '^(graphrec|nvidia|cuda|triton)') > constraints.txt
