#!/usr/bin/env bash
# Creates the locked environment in .venv-dev, then runs the linters and the tests.
# Arguments are passed to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
source tests/activate.sh
ruff check .
ruff format --check .
mypy
lint-imports
npm ci --silent
npm run --silent check
# One process per core is faster than one process with a thread per core.
OMP_NUM_THREADS=1 pytest --numprocesses auto --maxprocesses 4 --dist worksteal "$@"
