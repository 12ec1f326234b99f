# Each target first sets up .venv, with a Python that dm_control supports.
PYTHON ?= $(shell for p in python3.12 python3.11 python3 python; do \
	$$p -c 'import sys; sys.exit(sys.version_info[:2] not in ((3, 11), (3, 12)))' 2>/dev/null && echo $$p && break; done)
BIN = .venv/bin
PYTEST = $(BIN)/python -m pytest -n 2 --dist worksteal
# The commit whose digits test-digits compares with the working tree's.
export COMMIT ?= HEAD
# $(call apt,PACKAGES): install those that are missing, when run as root on Debian or Ubuntu.
apt = if [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null && ! dpkg -s $(1) >/dev/null 2>&1; then \
	apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq $(1); fi

export SEED ?= 1

.PHONY: demo demo-pixels install test test-slow test-compiled test-digits test-gpu test-slurm lint

demo: install
	$(BIN)/python algos/simsr_continuous.py --noise-std 4 --total-timesteps 20000 --run-dir runs/demo

# SAC on clean frames, with the task and the flags of the pixels-small study.
demo-pixels: install
	@$(call apt,libosmesa6)
	bash -c 'source benchmark/studies/pixels-small.sh && $(BIN)/python algos/sac_continuous.py "$${flags[@]}" \
		--env-id "$${envs[0]}" --noise none --capture-video --seed "$$SEED" --run-dir "runs/demo-pixels/seed-$$SEED"'

install: .venv/requirements.txt

test: .venv/requirements-dev.txt
	@$(call apt,libosmesa6 procps g++)
	$(PYTEST)

test-slow: .venv/requirements-dev.txt
	@$(call apt,libosmesa6 procps texlive-latex-recommended)
	$(PYTEST) -m slow

test-compiled: .venv/requirements-dev.txt
	@$(call apt,g++)
	$(PYTEST) -m compiled

test-digits: install
	$(BIN)/python tests/same_digits.py --commit "$$COMMIT"

test-gpu: .venv/requirements-dev.txt
	$(BIN)/python tests/gpu_check.py

test-slurm: .venv/requirements-dev.txt
	@$(call apt,slurm-wlm munge procps)
	$(BIN)/python -m pytest -m slurm tests/test_slurm.py

lint: .venv/requirements-dev.txt
	@$(call apt,shellcheck)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	shellcheck -x .ci/run benchmark/*.sh benchmark/_sweep/*.sh benchmark/slurm.sbatch
	shellcheck --shell=bash --exclude=SC2034,SC2154 benchmark/studies/*.sh

$(BIN)/pip:
	@[ -n "$(PYTHON)" ] || { echo "error: found no Python 3.11 or 3.12, which dm_control needs." \
		"Install one, or name it: make PYTHON=/path/to/python3.12" >&2; exit 1; }
	"$(PYTHON)" -m venv .venv

# A copy of each requirements file marks it as installed.
.venv/%.txt: %.txt requirements.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -r $<
	cp $< $@
