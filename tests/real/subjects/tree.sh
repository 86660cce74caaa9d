# shellcheck shell=bash
# The image's /opt/python against what uv installs from the same wheels. compare_trees.py lists what may differ.

# shellcheck source=../lib.sh
. "$(dirname "$0")/../lib.sh"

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

equals_what_uv_installs() {
  need unpacked
  need uv_tree
  local prefix=$WORK/uv_tree/root/opt/python
  "$prefix/bin/python" -B "$REAL/compare_trees.py" "$WORK/unpacked/bundle/rootfs/opt/python" "$prefix" \
    "$(wc -l <"$WORK/uv_tree/requirements.txt")"
}

check equals_what_uv_installs
