PYTHON ?= python3

# The tests start thousands of interpreters, and each would compile queuety again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: test quick lint chaos demo docs bench clean

test: lint
	.venv/bin/pytest -n 5 --dist worksteal $(ARGS)

quick: .venv/ready
	.venv/bin/pytest -n 3 --dist worksteal -m quick $(ARGS)

lint: .venv/ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

chaos: .venv/ready
	PYTHONPATH=$(CURDIR)/tests .venv/bin/python -m soak $(ARGS)
	PYTHONPATH=$(CURDIR)/tests .venv/bin/python -m soak --upgrade $(ARGS)
	.venv/bin/pytest -m scale -rP

demo: .venv-run/ready
	.venv-run/bin/python examples/demo.py

docs: .venv-docs/ready
	.venv-docs/bin/sphinx-build --fail-on-warning --fresh-env --quiet --conf-dir docs . build/docs
	@echo "Open build/docs/index.html"

bench: .venv-bench/ready
	.venv-bench/bin/python -m compileall -q src
	PYTHONPATH=$(CURDIR)/benchmarks:$(CURDIR)/tests .venv-bench/bin/python -m compare $(ARGS)

clean:
	rm -rf .venv .venv-run .venv-docs .venv-bench build dist

# The tests of Sentry also run against the previous major version of its SDK.
.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --editable '.[dev]'
	.venv/bin/pip install --quiet --upgrade --no-deps --target .venv/previous-sentry 'sentry-sdk==2.*'
	touch $@

.venv-run/ready: pyproject.toml
	$(PYTHON) -m venv .venv-run
	.venv-run/bin/pip install --quiet --editable '.[web]'
	touch $@

.venv-docs/ready: pyproject.toml
	$(PYTHON) -m venv .venv-docs
	.venv-docs/bin/pip install --quiet --editable '.[docs]'
	touch $@

.venv-bench/ready: pyproject.toml benchmarks/requirements.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install --quiet --editable '.[postgres,mysql,encryption,web]' -r benchmarks/requirements.txt
	touch $@
