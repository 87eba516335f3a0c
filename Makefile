# Without make, docs/scaling.md lists the plain command for each target.
PYTHON ?= python3
RUNS ?= runs
ARGS ?=
BIN := .venv/bin
ifeq ($(OS),Windows_NT)
BIN := .venv/Scripts
endif
INSTALLED := .venv/.installed

.PHONY: install demo tables reproduce test lint bench dashboard upload
install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -e ".[dev]"
	touch $@

demo: $(INSTALLED)
	$(BIN)/dendritic-train -m experiment=demo --quiet $(ARGS)
	$(BIN)/dendritic-tables runs/demo --quiet

tables: $(INSTALLED)
	$(BIN)/dendritic-tables "$(RUNS)"

# A sweep that fails does not keep the others, or the report, from running.
# CIFAR10, VOC2007 and RETINOPATHY may each name a copy of that data set.
reproduce: $(INSTALLED)
	status=0; for sweep in "ddc_classification:$$CIFAR10" "ddc_detection:$$VOC2007" "den:$$RETINOPATHY"; do \
		root=$${sweep#*:}; \
		$(BIN)/dendritic-train -m experiment=$${sweep%%:*} $${root:+"data.root=$$root"} \
			runs_dir="$(RUNS)" $(ARGS); code=$$?; \
		[ $$code = 130 ] && exit 130; [ $$code = 0 ] || status=1; \
	done; $(BIN)/dendritic-tables "$(RUNS)" && exit $$status

test: $(INSTALLED)
	$(BIN)/pytest -n 2 --dist worksteal $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(INSTALLED)
	$(BIN)/python benchmarks/steps.py $(ARGS)
	$(BIN)/python benchmarks/epoch.py

dashboard: $(INSTALLED)
	$(BIN)/dendritic-wandb dashboard $(ARGS)

upload: $(INSTALLED)
	$(BIN)/dendritic-wandb upload "$(RUNS)" $(ARGS)
