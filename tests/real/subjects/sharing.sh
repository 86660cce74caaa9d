# shellcheck shell=bash
# The example as a bundle and as files for uv, and the guides as manifests.

# shellcheck source=../lib.sh
. "$(dirname "$0")/../lib.sh"

# One lock gives one image, whatever surrounds the build: the folder, the cache, the umask, the time zone and the cores.
the_examples_bundle_builds_its_digest_elsewhere_with_no_network() {
  need example
  need servers
  local manifest=$WORK/example/maxtext.toml.example opened="$PWD/änother folder"
  "$MXB" -f "$manifest" fetch --locked
  mxb -f "$manifest" bundle --locked --push "$PLAIN_REGISTRY/bundles/example:1"
  export MXB_CACHE_DIR="$PWD/other cache"
  umask 077
  mxb unbundle "$PLAIN_REGISTRY/bundles/example:1" "$opened"
  touch -d 2001-02-03 "$opened"/{maxtext.toml.example,lockfiles/maxtext.lock}
  TZ=XYZ-13:45 LC_ALL=C unshare --net "$MXB" -f "$opened/maxtext.toml.example" apply --locked --json -j 1 image.cpu >second.json
  holds second.json '.nodes[] | select(.id == "image.cpu") | .action == "build" and .status == "ok"'
  same "$(<"$WORK/example/digest")" "$(image_digest second.json)"
}

# uv_installs OPTION FILE ARGUMENT...: uv installs the exported file, and gets the locked version of each package.
uv_installs() {
  need example
  local project=(-f "$WORK/example/maxtext.toml.example") python
  "$MXB" "${project[@]}" export --locked wheels.cpu "$1" "$2"
  python=$("$MXB" "${project[@]}" exec wheels.cpu -- python -c 'import sys; print(sys.executable)')
  export UV_CACHE_DIR=$WORK/uv-cache
  uv venv --quiet --python "$python" venv
  uv pip install --quiet --python venv --requirements "$2" "${@:3}"
  same "$(uv pip freeze --python "$python" | sort)" "$(uv pip freeze --python venv | sort)"
  same "$(grep -c -x -F '[[wheels.cpu.package]]' "$LOCK")" "$(uv pip freeze --python venv | wc -l)"
}

the_guides_import_and_render() {
  need_reference
  local vars=(project=p zone=us-central1-c cluster-name=c region=us-central1 ip-range=10.0.0.0/24 network-name=n
    subnet-name=s storage-name=l accelerator-type=tpu7x-4x4x4 container-registry=gcr.io
    exclusion-start-time=2027-01-01 exclusion-end-time=2027-01-31)
  "$MXB" import --offline "$MXB_REFERENCE/guides/ironwood-lustre.txt" --out maxtext.toml
  unshare --net "$MXB" render --offline 'run.*' cluster.main storage.lustre "${vars[@]/#/--var=}" >rendered.json
  holds rendered.json '[.[] | select(.kind == "JobSet")] | length == 3'
  holds rendered.json 'any(.[]; .body.capacityGib == "18000") and any(.[]; .body.mtu == 8896)'

  # The guide quotes its own definition. Only the flag groups are stand-ins.
  mkdir -p maxtext/benchmarks
  sed -n '/^MaxTextModel(/,/^This equivalent/p' "$MXB_REFERENCE/guides/mixtral.txt" |
    sed '1s/^/mixtral = /; $d' >maxtext/benchmarks/maxtext_trillium_model_configs.py
  printf '%s = " --xla_tpu_stand_in"\n' MOE_VMEM_LIMIT_FLAG CF_FOR_ALL_GATHER DATA_PARALLEL_OVERLAP \
    >maxtext/benchmarks/xla_flags_library.py
  "$MXB" import --offline "$MXB_REFERENCE/guides/mixtral.txt" --maxtext maxtext --out mixtral.toml
  settings() { sed -n '/^\[run.*maxtext\]/,$p' "$1" | grep -v '^\[\|vars\.\|^steps' | tr '[:upper:]' '[:lower:]' | tr -d '"' | grep '^[a-z]'; }
  same "$(settings "$REPOSITORY/recipes/mixtral-8x7b.toml")" "$(settings mixtral.toml)"
  grep -F 'value = 302.311' mixtral.toml
}

check the_examples_bundle_builds_its_digest_elsewhere_with_no_network
check uv_installs --pylock pylock.toml
check uv_installs --requirements requirements.txt --no-deps --require-hashes
discard uv-cache
check the_guides_import_and_render
