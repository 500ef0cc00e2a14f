INSTALL_STAMP := .venv/.installed-$(shell cat .python-version)
TEST_PARTS := test-orchestrator test-libraries test-prediction
KERNEL_TESTS := test-interpreted test-compiled test-vector-width

.PHONY: run install test test-cluster test-wheel test-kernels test-gpu lint benchmark
.PHONY: $(TEST_PARTS) $(KERNEL_TESTS)

run: install
	.venv/bin/torsweep run sweeps/quick.yaml

install: $(INSTALL_STAMP)

# Most tests use one core, so two parts of the suite run at a time. OpenMP's idle threads would
# otherwise spin on the other part's core.
test: install
	OMP_WAIT_POLICY=PASSIVE $(MAKE) --keep-going -j2 $(TEST_PARTS)

test-orchestrator:
	.venv/bin/pytest -q tests/orchestrator --ignore=tests/orchestrator/prediction

test-libraries:
	.venv/bin/pytest -q --ignore=tests/orchestrator

test-prediction:
	.venv/bin/pytest -q tests/orchestrator/prediction

# The slow tests of clusters, with a real `ray up`. Needs root, iproute2, openssh-server and rsync.
test-cluster: install
	.venv/bin/pytest tests/orchestrator/*/slow_*.py

# The built wheel, in an environment of its own. Needs iproute2 and user namespaces.
test-wheel: install
	.venv/bin/pytest tests/slow_wheel.py

# The fused GPU kernels without a GPU, interpreted and compiled for several architectures, and the
# CPU kernels at the vector width of other processors. The three run concurrently.
test-kernels: install
	$(MAKE) -j3 $(KERNEL_TESTS)

test-interpreted:
	TRITON_INTERPRET=1 .venv/bin/pytest tests/trainables/backends/fused/slow_equivalence.py \
		tests/trainables/backends/fused/slow_windows.py

test-compiled:
	.venv/bin/pytest tests/trainables/backends/fused/slow_compilation.py

test-vector-width:
	.venv/bin/pytest tests/trainables/backends/cpu/slow_vector_width.py

# Every check and benchmark that needs a GPU.
test-gpu: install
	.venv/bin/pytest -m gpu tests/trainables tests/orchestrator/prediction \
		-o python_files='test_*.py slow_*.py'
	.venv/bin/python -m tests.benchmarks.bench_gpu

benchmark: install
	.venv/bin/python -m tests.benchmarks $(ARGS)

lint: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

$(INSTALL_STAMP): pyproject.toml constraints.txt .venv/bin/python
	scripts/install.sh --editable '.[dev]'
	touch $@

# A missing interpreter, or a dangling link to one, makes the stamp out of date.
.venv/bin/python:
