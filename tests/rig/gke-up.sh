#!/bin/bash
# Readies the rig's cluster to be the one behind the stand-in for Google Cloud, in tests/cloud.
set -euo pipefail
# shellcheck source=lib.sh
. "$(dirname "$0")/lib.sh"

# The images of the controllers, which only sleep. controllers.py does their work.
for version in v0.10.1 v0.10.2 v0.17.1; do in_box docker crane tag "$PLAIN_REGISTRY/pause:1" "$version"; done
# The real JobSet is its own next version.
[ ! -d "$RELEASES" ] || in_box docker crane tag "$PLAIN_REGISTRY/jobset:v0.10.1" v0.10.2
