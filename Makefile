# Each target first installs what it needs: Debian packages (through sudo, unless run as root) and .venv.

PYTHON ?= python3
TORCH ?= torch==2.13.0
# Installed alone: what it needs to compute is here already, and the rest would bring a desktop build of OpenCV.
DOSE_ENGINE := pydosert==1.5.0
BIN := .venv/bin
INSTALLED := .venv/.installed
TEST_PACKAGES := chromium dcmtk dicom3tools openssl orthanc pgbouncer plastimatch postgresql redis-server systemd

.PHONY: demo test lint reference benchmark install starter detector

demo: install
	$(BIN)/sctnode demo $(ARGS)

test: install
	deploy/install-packages.sh $(TEST_PACKAGES)
	deploy/install-tools.sh .venv/tools
	$(BIN)/pytest --numprocesses 2 --dist worksteal $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: install
	$(BIN)/python docs/make_reference.py

# Each beside its peer, on generated data or TEST_DATA. About 30 minutes on two cores; docs/figures.md has the results.
BENCHMARKS := turnaround conversion inference receiving backlog scheduler status_page scaling $(if $(TEST_DATA),deformation)

benchmark: install
	deploy/install-packages.sh $(TEST_PACKAGES)
	$(BIN)/pip install --quiet --editable '.[benchmark]'
	set -e; for name in $(BENCHMARKS); do echo "== $$name"; $(BIN)/python tests/benchmarks/$$name.py; done

install: $(INSTALLED)

$(INSTALLED): pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet '$(TORCH)' --editable '.[test]'
	$(BIN)/pip install --quiet --no-deps '$(DOSE_ENGINE)'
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
