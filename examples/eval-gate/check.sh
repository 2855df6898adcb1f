#!/bin/sh
# A CI step. It exits 1 if a score misses gate.yaml or falls below baseline.json, and writes to ./eval-results.
set -eu
here=$(dirname "$0")
# In a project of your own, this is `npx fermata`.
exec node "$here/../../dist/cli/main.js" eval run \
  --set "$here/set.yaml" --target "$here/target.ts" \
  --gate "$here/gate.yaml" --baseline "$here/baseline.json" \
  --report json --report markdown --report junit "$@"
