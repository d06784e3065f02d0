# Sourced by scripts/test, scripts/demo and .ci/run. Moves to the checkout's root and activates
# .venv, which it first creates or brings up to date with pyproject.toml.

cd "$(dirname "${BASH_SOURCE[0]}")/.."

if [ ! -x .venv/bin/pip ]; then
    python3 -c 'import sys; sys.exit("jaxsurr needs Python 3.11 or later" if sys.version_info < (3, 11) else 0)'
    python3 -m venv .venv
fi
export PATH="$PWD/.venv/bin:$PATH"

if ! cmp -s pyproject.toml .venv/installed-pyproject.toml; then
    echo "Installing jaxsurr and its dependencies into .venv" >&2
    python -m pip install --quiet --disable-pip-version-check --editable ".[dev]"
    cp pyproject.toml .venv/installed-pyproject.toml
fi
