#!/usr/bin/env bash
# Installs a built wheel with pip, outside the checkout, and runs smoke_test.py on it: on the latest
# Python, and in an existing OpenMMLab project. Needs python3.15 and micromamba on the PATH.
set -euo pipefail
cd "$(dirname "$0")/.."
source tests/activate.sh
smoke_test="$PWD/.ci/smoke_test.py"
temporary_directory=$(mktemp -d)
trap 'rm -rf "$temporary_directory"' EXIT
uv build --quiet --out-dir "$temporary_directory"
deactivate
cd "$temporary_directory"
wheel=$(echo "$PWD"/mmfish-*.whl)

echo "Smoke test: pip on Python 3.15"
python3.15 -m venv latest
latest/bin/pip install --quiet --no-compile "$wheel[train]"
latest/bin/python "$smoke_test"
rm -rf latest

echo "Smoke test: the original OpenMMLab stack"
micromamba create --quiet --yes --prefix "$PWD/original" --channel conda-forge \
    python=3.10 mmcv=2.1.0 mmdet torchvision "setuptools<81" pip
original/bin/pip install --quiet "numpy<2" chumpy==0.66 mmpose==1.3.2
original/bin/pip list --format freeze | sort >before.txt
original/bin/pip install --quiet "$wheel[plugin]"
if original/bin/pip list --format freeze | sort | comm -23 before.txt - | grep .; then
    echo "Installing mmfish[plugin] replaced the packages above." >&2
    exit 1
fi
original/bin/python "$smoke_test"
