# Each target first installs what it needs: Debian packages (through sudo, unless run as root) and .venv.

PYTHON ?= python3
TORCH ?= torch==2.13.0
BIN := .venv/bin
INSTALLED := .venv/.installed
TEST_PACKAGES := chromium dcmtk dicom3tools plastimatch postgresql redis-server

.PHONY: demo test lint install

demo: install
	$(BIN)/sctnode demo $(ARGS)

test: install
	deploy/install-packages.sh $(TEST_PACKAGES)
	$(BIN)/pytest $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

install: $(INSTALLED)

$(INSTALLED): pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet '$(TORCH)' --editable '.[test]'
	touch $@

$(BIN)/pip:
	$(PYTHON) -c 'import ensurepip' 2>/dev/null || deploy/install-packages.sh python3 python3-venv
	$(PYTHON) -m venv .venv
