PYTHON ?= python3
BIN := .venv/bin
SOURCE := agents cli commands daemon engine git handlers history layouts model schemas storage systemd
# The editable install links each source file, so it is redone when the set of files changes.
STAMP := .venv/installed-$(shell (cat pyproject.toml; find $(SOURCE) -type f ! -name '*.pyc' | sort) | cksum | cut -d' ' -f1)
# The tests start runclerk thousands of times, and without bytecode each start compiles it again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: test check demo torture mutate agent-trials guest-trials git-trials vm-test bench schemas install

# Many tests wait on a daemon, so there are more workers than a small machine has cores.
test: $(STAMP)
	$(BIN)/pytest -n 4 --dist worksteal

check: $(STAMP)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict $(SOURCE)
	$(BIN)/lint-imports --no-cache

demo: $(STAMP)
	$(BIN)/python docs/demo.py

torture: $(STAMP)
	$(BIN)/python tests/torture $(ARGS)

mutate: $(STAMP)
	$(BIN)/python tests/mutation $(ARGS)

vm-test: $(STAMP)
	$(BIN)/python -u tests/vm $(ARGS)

guest-trials: $(STAMP)
	$(BIN)/python tests/guest_trials.py $(ARGS)

agent-trials: $(STAMP)
	$(BIN)/python tests/agent_trials $(ARGS)

git-trials: $(STAMP)
	RUNCLERK_TEST_SEEDS=50 $(BIN)/pytest -n 2 tests/git/test_random_commands.py

bench: $(STAMP)
	$(BIN)/python benchmarks $(ARGS)

schemas: $(STAMP)
	$(BIN)/python -m runclerk.schemas.publish schemas

install: $(STAMP)

$(STAMP):
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]' --config-settings editable_mode=strict
	rm -f .venv/installed-*
	touch $@
