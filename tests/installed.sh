#!/usr/bin/env bash
# Installs the last commit outside the checkout, from a wheel and from a git URL, and runs the README's
# examples with each. Then runs `make demo` in a clone. Usage: tests/installed.sh python3.11 python3.12
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export TORCHSSA_CACHE=$scratch/cache MPLBACKEND=agg
git clone -q "$root" "$scratch/clone"

blocks() { sed -n "/^\`\`\`$1\$/,/^\`\`\`\$/p" "$root/README.md" | grep -v '^```' | grep -v '^make '; }

for python in "${@:-python3}"; do
  rm -rf "$scratch/clone/.venv"
  make -s -C "$scratch/clone" demo PYTHON="$python"
  test -s "$scratch/clone/hog1.png"
  bin=$scratch/clone/.venv/bin
  "$bin/pip" wheel -q --no-deps -w "$scratch/wheel" "$scratch/clone"
  for source in "$scratch"/wheel/*.whl "git+file://$root"; do
    "$bin/pip" uninstall -q -y torchssa
    "$bin/pip" install -q "$source"
    cd "$(mktemp -d "$scratch/run.XXXX")"
    "$bin/python" -c "import torchssa; assert 'site-packages' in torchssa.__file__"
    blocks sh | PATH=$bin:$PATH bash -e > /dev/null
    blocks python | "$bin/python" - > /dev/null
    test -s hog1.png
    echo "ok: $("$bin/python" --version), $source"
  done
done
