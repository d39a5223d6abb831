#!/usr/bin/env bash
# Installs the last commit outside the checkout, from a wheel and then from a git URL, and runs the demo with each.
# Arguments are put before the demo's command: tests/benchmarks/installed.sh "$PWD/.ci/isolate"
set -euo pipefail
root=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH
export GEOSWIFT_CACHE=$scratch/cache

git clone --quiet "$root" source
"${PYTHON:-python3}" -m venv venv
venv/bin/pip wheel --quiet --no-deps --wheel-dir wheels ./source
mv source/constraints.txt .
rm -rf source

for origin in wheels/*.whl "git+file://$root"; do
    venv/bin/pip install --quiet --constraint constraints.txt "$origin"
    SECONDS=0
    "$@" venv/bin/geoswift demo --out demo
    for task in link rank tensor; do
        venv/bin/geoswift evaluate "demo/$task" --json > /dev/null
        venv/bin/geoswift export "demo/$task" --out "demo/exported-$task"
    done
    echo "From $origin: all three tasks ran, in $SECONDS s"
    venv/bin/pip uninstall --quiet --yes geoswift
    rm -rf demo cache
done
