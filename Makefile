PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test

demo: .venv/installed
	mkdir -p demo
	$(BIN)/shardfuse fit sample_data/weather/airport_*.csv --family gmm --exclude origin,year,time_hour -o demo
	$(BIN)/shardfuse combine demo/*.json -o demo/combined.model
	$(BIN)/shardfuse eval demo/combined.model demo/*.json --test sample_data/weather/test.csv

test: .venv/installed-for-tests
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q -n auto

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q "pip>=25.1"
	$(BIN)/pip install -q -e .
	touch $@

.venv/installed-for-tests: .venv/installed
	$(BIN)/pip install -q -e ".[all]" --group test
	touch $@
