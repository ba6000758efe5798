# Needs only make and some Python 3: uv finds or fetches Python 3.14.
UV := $(shell command -v uv 2>/dev/null || echo .venv-uv/bin/uv)
INSTALL = $(UV) pip install --quiet --compile-bytecode --constraint constraints.txt --editable .
BIN := .venv/bin

.PHONY: demo install test test-wheel lint acceptance generated calibration benchmark benchmark-features \
	benchmark-goals benchmark-likelihood benchmark-steps benchmark-terms constraints

demo: install
	$(BIN)/mixlang fit examples/heights.mix --seed 1

install: .venv/installed

test: lint
	$(BIN)/pytest --quiet --numprocesses 2 --dist loadfile

# What a user gets: the wheel, outside the checkout, with the newest libraries that it allows.
test-wheel: | $(UV)
	rm -rf dist
	$(UV) build --quiet --wheel --python 3.14
	$(UV) venv --quiet --clear --python 3.14 .venv-wheel
	$(UV) pip install --quiet --upgrade --python .venv-wheel dist/*.whl pytest distributed
	.venv-wheel/bin/pytest --quiet --noconftest --override-ini pythonpath= tests/test_docs.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check --quiet .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Every reference case, twice. `make test` runs a quick share of them.
acceptance: install
	for seed in 1 2; do $(BIN)/python -m tests.reference.run --seed $$seed || failed=1; done; exit $${failed:-0}

# Generated inputs against independent oracles. docs/validation.md lists the R packages that it needs.
generated: install
	$(BIN)/python -m tests.generated.posteriors --count 500
	$(BIN)/python -m tests.generated.mixed_posteriors --count 100
	$(BIN)/python -m tests.generated.graphs --count 5000
	$(BIN)/python -m tests.generated.invariance --count 60
	$(BIN)/python -m tests.generated.formulas --count 1000
	$(BIN)/python -m tests.generated.default_priors
	$(BIN)/python -m tests.generated.effects --count 200
	$(BIN)/python -m tests.generated.r_calls --count 30
	$(BIN)/python -m tests.generated.family_likelihoods
	$(BIN)/python -m tests.generated.rstanarm_priors
	$(BIN)/python -m tests.generated.reaction_times
	$(BIN)/python -m tests.latex.test_fuzz 12000
	$(BIN)/python -m tests.analyses.evidence_oracles
	$(BIN)/python -m tests.generated.mixed_models --count 200

calibration: install
	$(BIN)/python -m tests.calibration.run $(ARGS)

benchmark: $(if $(ARGS),,benchmark-goals) .venv-benchmarks/installed
	.venv-benchmarks/bin/python -m benchmarks.suite $(ARGS)

benchmark-goals: .venv-benchmarks/installed .venv-benchmarks/baseline
	.venv-benchmarks/bin/python -m benchmarks.goals .venv-benchmarks/baseline $(ARGS)

# The source of version 0.1.0.
.venv-benchmarks/baseline: | .venv-benchmarks/installed
	git archive --prefix=$@/ 3b70024f15d9be34f0c9e46e6f1a5a5a067e346c mixlang grammar | tar -x

benchmark-terms: .venv-benchmarks/installed
	.venv-benchmarks/bin/python -m benchmarks.terms $(ARGS)
	.venv-benchmarks/bin/python -m benchmarks.large_terms

benchmark-features: .venv-benchmarks/installed
	.venv-benchmarks/bin/python -m benchmarks.features $(ARGS)

benchmark-steps: .venv-benchmarks/installed
	.venv-benchmarks/bin/python -m benchmarks.steps $(ARGS)

benchmark-likelihood: .venv-benchmarks/installed
	.venv-benchmarks/bin/python -m benchmarks.likelihood $(ARGS)

constraints: $(UV)
	$(UV) pip compile --quiet --universal --no-header --no-annotate --upgrade --python-version 3.14 \
		--group dev --group benchmarks --output-file constraints.txt pyproject.toml

.venv/installed: GROUP := dev
.venv-benchmarks/installed: GROUP := benchmarks
%/installed: pyproject.toml constraints.txt | $(UV)
	$(UV) venv --quiet --allow-existing --python 3.14 $*
	$(INSTALL) --python $* --group $(GROUP)
	touch $@

.venv-uv/bin/uv:
	python3 -m venv .venv-uv
	.venv-uv/bin/pip install --quiet uv
