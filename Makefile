PYTHON ?= python3
# The release that the project is tested with. Any from 2.11 works: make demo TORCH=torch
TORCH ?= torch==2.13.0
BIN := .venv/bin

.PHONY: demo test lint benchmarks

demo: .venv/installed
	$(BIN)/torchssa simulate hog1 --t-end 2000 --points 101 --cells 50000 --seed 1 \
		--record STL1 --out cohort.nc --plot hog1.png

test: .venv/installed-dev
	$(BIN)/pytest -q -n auto --maxprocesses 4

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# GillesPy2 looks for its build tool on the PATH.
benchmarks: .venv/installed-benchmarks
	for script in cohorts overheads startup large_networks scale fitting snapshots filters \
		regulator features; do \
		PATH="$(CURDIR)/$(BIN):$$PATH" python experiments/benchmarks/$$script.py || exit 1; \
	done

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q '$(TORCH)'
	$(BIN)/pip install -q -e .
	touch $@

# The CUDA kernel is tested without a card too, so the tests need that extra.
.venv/installed-dev: .venv/installed
	$(BIN)/pip install -q -e '.[dev,cuda,dask]'
	touch $@

.venv/installed-benchmarks: .venv/installed
	$(BIN)/pip install -q -e '.[benchmarks,dask]'
	touch $@
