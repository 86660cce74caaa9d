#!/bin/bash
# Ends every box, and deletes its namespaces, cgroups and files.
set -euo pipefail
shopt -s nullglob
# shellcheck source=lib.sh
. "$(dirname "$0")/lib.sh"

for log in "$STATE"/*/box.log; do
  box_down "$(basename "$(dirname "$log")")"
done
