PYTHON ?= python3

.PHONY: demo test test-slow lint format

# The quick start, in an environment without torch.
demo: .venv-demo/installed
	.venv-demo/bin/python examples/quickstart.py

test: .venv/installed
	.venv/bin/pytest -n 2 --dist worksteal

test-slow: .venv/installed
	.venv/bin/pytest -n 2 --dist worksteal -m slow

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports --no-cache

format: .venv/installed
	.venv/bin/ruff check --fix .
	.venv/bin/ruff format .

.venv-demo/installed: pyproject.toml
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install --quiet -e ".[numpyro,plot]"
	touch $@

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --group dev -e ".[pyro,numpyro,plot]"
	touch $@
