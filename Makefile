PYTHON ?= python3

.PHONY: demo test test-slow test-lowest lint format

# The quick start, in an environment without torch.
demo: .venv-demo/installed
	.venv-demo/bin/python examples/quickstart.py

test: .venv/installed
	.venv/bin/pytest -n 2 --dist worksteal

test-slow: .venv/installed
	.venv/bin/pytest -n 2 --dist worksteal -m slow

# The quick tests, on the oldest versions that pyproject.toml allows. Their warnings are not ours,
# and that jax gives NaN gradients unless it compiles as it does by default.
test-lowest: .venv-lowest/installed
	JAX_DISABLE_MOST_OPTIMIZATIONS=0 .venv-lowest/bin/pytest -n 2 --dist worksteal \
		-W ignore::DeprecationWarning -W ignore::FutureWarning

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

.venv-lowest/installed: .venv/installed
	.venv/bin/uv venv --quiet --clear --python .venv/bin/python .venv-lowest
	.venv/bin/uv pip compile --quiet --python .venv-lowest --resolution lowest-direct --all-extras \
		--no-deps pyproject.toml --output-file .venv-lowest/lowest.txt
	.venv/bin/uv pip install --quiet --python .venv-lowest --constraint .venv-lowest/lowest.txt \
		--group test -e ".[pyro,numpyro,plot]"
	touch $@

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet "pip>=25.1"
	.venv/bin/pip install --quiet --group dev -e ".[pyro,numpyro,plot]"
	touch $@
