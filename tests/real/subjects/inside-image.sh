# shellcheck shell=bash
# The example's own image, from inside. A local run uses this machine's libraries and certificates, and so would not
# notice that the image lacks them.

# shellcheck source=../lib.sh
. "$(dirname "$0")/../lib.sh"

BUNDLE=/etc/ssl/certs/ca-certificates.crt
ROOT=$WORK/example_root/root

# The image's files in `root`, and its environment in `variables`. No layer deletes a file, so tar is enough.
make_example_root() {
  need example
  local manifest layer
  "$MXB" -f "$WORK/example/maxtext.toml.example" export --locked image.cpu --oci layout
  mkdir root
  for layer in $(layout_layers layout); do
    tar -C root -xzf "$(layout_blob layout "$layer")"
  done
  manifest=$(layout_blob layout "$(layout_digest layout)")
  jq -r '.config.Env[]' "$(layout_blob layout "$(jq -r .config.digest "$manifest")")" >variables
  rm -r layout
}

# inside COMMAND...: runs in the image with its variables alone, and with the check's folder at /mnt. A file
# `bundle` in that folder takes the place of the image's.
inside() {
  local variables
  mapfile -t variables <"$WORK/example_root/variables"
  cp "$REAL/inside_image.py" .
  # shellcheck disable=SC2016 # The inner shell expands these.
  isolated bash -ec '
    root=$1 bundle=$2
    shift 2
    ip link set lo up
    mount -t proc proc "$root/proc"
    mount --rbind /dev "$root/dev"
    mount --bind . "$root/mnt"
    if [ -e bundle ]; then mount --bind bundle "$root$bundle"; fi
    exec chroot "$root" env -i -C /mnt HOME=/mnt "$@"
  ' inside "$ROOT" "$BUNDLE" "${variables[@]}" "$@"
}

# Each of these imports a package that it does not declare, or that is an extra. No image could mend that.
own_failures() {
  cat <<'LIST'
adbc_driver_duckdb: ModuleNotFoundError: No module named 'adbc_driver_manager'
flaxlib_src.src.flaxlib: ModuleNotFoundError: No module named 'flaxlib_src.src.flaxlib.flaxlib_cpp'
google.cloud.bigquery: ModuleNotFoundError: No module named 'pkg_resources'
keras: ModuleNotFoundError: No module named 'tensorflow'
vertex_ray: ModuleNotFoundError: No module named 'pkg_resources'
LIST
}

every_package_imports_first() {
  need example_root
  inside python inside_image.py import-all >failures
  inside python inside_image.py import jaxlib.xla_client pyarrow.parquet >>failures
  diff <(own_failures) <(LC_ALL=C sort failures)
}

no_wheel_lacks_a_library() {
  need example_root
  inside python inside_image.py libraries | tee missing
  test ! -s missing
}

it_has_protocols_and_time_zones() {
  need example_root
  same 6 "$(inside python -c 'import socket; print(socket.getprotobyname("tcp"))')"
  same JST "$(inside TZ=Asia/Tokyo date +%Z)"
}

openssl_finds_each_of_debians_authorities() {
  need example_root
  local folder=/usr/share/ca-certificates/mozilla
  diff <(awk 1 "$ROOT$folder"/*.crt | sort) <(sort "$ROOT$BUNDLE")
  # The interpreter brings an OpenSSL and a bundle of its own, which come first on the path.
  inside /usr/bin/openssl verify -no-CApath -no-CAstore "$folder/ISRG_Root_X1.crt"
  inside bash -c "/usr/bin/openssl verify -no-CAfile -no-CAstore -no_check_time $folder/*.crt"
  inside python -c 'import ssl; assert "ISRG Root X1" in str(ssl.create_default_context().get_ca_certs())'
}

tensorstore_trusts_the_images_bundle() {
  need example_root
  local new=(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1)
  "${new[@]}" -subj /CN=authority -keyout authority.key -out authority.crt
  "${new[@]}" -subj /CN=server -keyout server.key -out server.crt -CA authority.crt -CAkey authority.key \
    -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE
  refuses 'unable to get local issuer certificate' inside python inside_image.py read server.crt server.key
  cat "$ROOT$BUNDLE" authority.crt >bundle
  same trusted "$(inside python inside_image.py read server.crt server.key)"
}

audit no_wheel_lacks_a_library
audit it_has_protocols_and_time_zones
audit openssl_finds_each_of_debians_authorities
audit tensorstore_trusts_the_images_bundle
audit every_package_imports_first
discard example_root
