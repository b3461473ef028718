PYTHON ?= python3

.PHONY: demo test lint format

# The quick start, in an environment without torch.
demo: .venv-demo/installed
	.venv-demo/bin/python examples/quickstart.py

test: .venv/installed
	.venv/bin/pytest -n 2 --dist worksteal

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

format: .venv/installed
	.venv/bin/ruff check --fix .
	.venv/bin/ruff format .

.venv-demo/installed: pyproject.toml
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install --quiet -e ".[numpyro,plot]"
	touch $@

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet "pip>=25.1"
	.venv/bin/pip install --quiet --group dev -e ".[pyro,numpyro,plot]"
	touch $@
