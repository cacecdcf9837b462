# Source this in the repository root. It installs requirements.lock and mmfish into .venv-dev, on
# the Python that .python-version names, and activates that environment. uv downloads the
# interpreter if the machine has none of that version.
if [ ! -x .venv-uv/bin/uv ]; then
    python3 -m venv .venv-uv
    .venv-uv/bin/pip install --quiet uv
fi
export PATH="$PATH:$PWD/.venv-uv/bin"
uv venv --quiet --allow-existing .venv-dev
source .venv-dev/bin/activate
uv pip sync --quiet --compile-bytecode requirements.lock
uv pip install --quiet --no-deps --no-build-isolation --editable .
