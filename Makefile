# Each target first installs what it needs: Debian packages (through sudo, unless run as root) and .venv.

PYTHON ?= python3
BIN := .venv/bin
PIP_INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt
INSTALLED := .venv/.installed
TEST_PACKAGES := chromium dcmtk dicom3tools firefox-esr openssl orthanc pgbouncer plastimatch poppler-utils postgresql redis-server systemd xz-utils

.PHONY: demo test lint floors reference constraints benchmark install test-packages starter detector

demo: install
	$(BIN)/sctnode demo $(ARGS)

test: install test-packages
	deploy/install-tools.sh .venv/tools
	$(BIN)/pytest --numprocesses 2 --dist worksteal $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# A second environment has the lowest version of each declared library. It finds torch, which takes several GB, and
# pytest in .venv, so torch's own floor is not tried.
FLOORS := build/floors
SITE_PACKAGES := -c 'import site; print(site.getsitepackages()[0])'

floors: install test-packages
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(FLOORS)
	echo torch >$(FLOORS)/shared.txt
	$(BIN)/uv pip install --quiet --python $(FLOORS) --resolution lowest-direct --only-binary :all: \
		--excludes $(FLOORS)/shared.txt --editable '.[onnx,perceptual]'
	$(BIN)/python $(SITE_PACKAGES) >"$$($(FLOORS)/bin/python $(SITE_PACKAGES))/shared.pth"
	PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 $(FLOORS)/bin/python -m pytest --quiet -p no:warnings tests/smoke.py

# Records what .venv has. To move a version: .venv/bin/pip install --upgrade NAME && make constraints test
constraints:
	echo '# The versions that the tests pass with. `make constraints` writes this file.' >constraints.txt
	$(BIN)/pip list --format freeze --exclude sctnode --exclude pip | sed 's/+.*//' >>constraints.txt

reference: install
	$(BIN)/python docs/make_reference.py

# Each beside its peer, on generated data or TEST_DATA. Over 15 minutes on two cores; docs/figures.md has the results.
BENCHMARKS := turnaround conversion inference receiving backlog scheduler status_page many_patients scaling long_course \
	$(if $(TEST_DATA),deformation)

benchmark: install test-packages
	$(PIP_INSTALL) --editable '.[benchmark]'
	set -e; for name in $(BENCHMARKS); do echo "== $$name"; $(BIN)/python tests/benchmarks/$$name.py; done

install: $(INSTALLED)

test-packages: | $(BIN)/pip
	deploy/install-packages.sh $(TEST_PACKAGES)

$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP_INSTALL) --editable '.[test]'
	touch $@

$(BIN)/pip:
	$(PYTHON) -c 'import ensurepip' 2>/dev/null || deploy/install-packages.sh python3 python3-venv
	$(PYTHON) -m venv .venv

# These rebuild the shipped weights from the CTs that the model card lists: make detector starter CTS=folder
KEPT_BACK := pt_002 pt_017 pt_043 pt_055
CREDIT := OpenKBP (Babier et al. 2021, MIT); TCIA NSCLC Radiogenomics and Pelvic Reference Data (CC BY 3.0); \
dcm_qa_ct (BSD-2-Clause); VTK fullHead (BSD-3-Clause). MODEL_CARD.md has the full credits and the limits.

detector: install
	$(BIN)/python -m sctnode.commissioning.detector_set '$(CTS)' build/detector $(KEPT_BACK)

starter: install
	$(BIN)/sctnode prepare '$(CTS)' --out build/starter-set --pairs 220 --validation-pairs 12 \
		$(KEPT_BACK:%=--validate-on %) --credit '$(CREDIT)'
	$(BIN)/sctnode train build/starter-set --recipe starter --out build/starter
	cp build/starter/card.json build/starter/weights.safetensors models/sctmodels/starter/
