#!/usr/bin/env bash
# Usage: chaos-seeds.sh FIRST LAST [AT_ONCE]
# Runs the chaos test for each seed and each of NATS_SERVERS, on a copy of the build, so that work can go on meanwhile.
set -euo pipefail
cd "$(dirname "$0")/../.."

copy=$(mktemp -d)
cp -a bin commands dist src test package.json oclif.manifest.json tsconfig.json vitest.config.js "$copy"
ln -s "$PWD/node_modules" "$copy"
cd "$copy"
echo "The log of each run is in $copy"

run() {
  local version result=passed
  version=$("$2" --version | cut -d' ' -f2)
  CLUSTER_SEED=$1 NATS_SERVERS=$2 NO_COLOR=1 HUBCTL_REQUIRE_PROGRAMS=1 \
    node_modules/.bin/vitest run test/cluster/chaos.test.ts >"$version-$1.log" 2>&1 || result=FAILED
  echo "$result $version seed $1"
}
export -f run

IFS=: read -ra programs <<<"${NATS_SERVERS:-nats-server}"
for seed in $(seq "$1" "$2"); do
  for program in "${programs[@]}"; do echo "$seed $program"; done
done | xargs -L1 -P "${3:-4}" bash -c 'run "$@"' run | tee results
cut -d' ' -f1,2 results | sort | uniq -c
! grep -q FAILED results
