# shellcheck shell=bash
# The example's wheels on a Debian base, as other people's tools see them.

# shellcheck source=../lib.sh
. "$(dirname "$0")/../lib.sh"

the_lock_gains_only_the_base() {
  need debian_project
  local lock=$WORK/debian_project/lockfiles/maxtext.lock
  grep -F "$(boxed crane digest "$PLAIN_REGISTRY/debian:base")" "$lock"
  same "$(sed -n '/^\[wheels/,$p' "$LOCK")" "$(awk '/^\[/ { keep = /^\[+wheels/ } keep' "$lock")"
}

crane_validates_it() {
  need published
  same "$(layout_digest "$WORK/debian_image/layout")" "$(boxed crane digest "$PLAIN_REGISTRY/cpu:debian")"
  boxed crane validate --remote "$PLAIN_REGISTRY/cpu:debian"
}

umoci_unpacks_it() {
  need unpacked
  local root=$WORK/unpacked/bundle/rootfs
  test -s "$root/etc/debian_version"
  holds "$root/../config.json" 'any(.process.env[]; startswith("PATH=/opt/python/bin:"))'
  same /opt/python "$(unshare --net chroot "$root" /opt/python/bin/python -B -c 'import ssl, sys; print(sys.prefix)')"
}

# The example's `maxtext` table, as the trainer's arguments.
trainer_arguments() {
  awk -F' = ' '/^\[/ { inside = $0 == "[run.train.maxtext]" } inside && NF == 2 { print $1 "=" $2 }' \
    "$REPOSITORY/maxtext.toml.example" | tr -d '"' | sed 's/^steps=.*/steps=3/'
}

# Python says where each module's code comes from, and quotes the path if that is bytecode.
docker_trains_with_the_local_losses_and_compiles_next_to_nothing() {
  need published
  local arguments compiled loaded
  mapfile -t arguments < <(trainer_arguments)
  rig_docker pull --quiet "$PLAIN_REGISTRY/cpu:debian"
  rig_docker run --rm --network none -e JAX_PLATFORMS=cpu -e PYTHONVERBOSE=1 "$PLAIN_REGISTRY/cpu:debian" \
    python -m maxtext.trainers.pre_train.train /opt/python/lib/python3.12/site-packages/maxtext/configs/base.yml \
    "${arguments[@]}" run_name=train base_output_directory=/tmp/output >log 2>&1 || fail "$(grep -v -e '^#' -e '^import ' log)"
  rig_docker rmi "$PLAIN_REGISTRY/cpu:debian"
  same "$(losses "$WORK/example/stderr")" "$(losses log)"
  loaded=$(grep -c "^# code object from '/opt/python/" log)
  compiled=$(grep -c '^# code object from /opt/python/' log || true)
  echo "$loaded modules had bytecode, and $compiled did not"
  [ $((compiled * 100)) -lt "$loaded" ] || fail 'the list misses over 1% of the imports; see trainer_imports.py'
}

# `root/opt/python`: the image's interpreter layer, with the wheels installed by uv.
make_uv_tree() {
  need debian_image
  local layout=$WORK/debian_image/layout hash file
  mkdir root wheels
  # The base has one layer, and the interpreter's comes next.
  tar -C root -xzf "$(layout_blob "$layout" "$(layout_layers "$layout" | sed -n 2p)")"
  locked_files | grep '\.whl$' | while read -r hash file; do
    ln "$MXB_CACHE_DIR/v1/blobs/$hash" "wheels/$file"
    echo "$file" | awk -F- '{ print $1 "==" $2 }'
  done >requirements.txt
  # Scripts hold their interpreter's path, so uv must see it where the image has it. The mount hides the host's /opt.
  cp "$(command -v uv)" uv
  PYTHONDONTWRITEBYTECODE=1 unshare --mount --net sh -c 'mount --bind root/opt /opt && exec "$@"' - \
    ./uv pip install --quiet --no-config --cache-dir uv-cache --python /opt/python/bin/python \
    --no-deps --no-index --find-links wheels --requirements requirements.txt
}

# compare_trees.py lists what may differ.
equals_what_uv_installs() {
  need unpacked
  need uv_tree
  local prefix=$WORK/uv_tree/root/opt/python
  "$prefix/bin/python" -B "$REAL/compare_trees.py" "$WORK/unpacked/bundle/rootfs/opt/python" "$prefix" \
    "$(wc -l <"$WORK/uv_tree/requirements.txt")"
}

check the_lock_gains_only_the_base
audit crane_validates_it
audit umoci_unpacks_it
audit equals_what_uv_installs
discard unpacked uv_tree
audit docker_trains_with_the_local_losses_and_compiles_next_to_nothing
discard debian_image published
