# shellcheck shell=bash
# Packages from Debian's real archive, as dpkg, apt and the programs themselves see them in a real Docker engine.

# shellcheck source=../lib.sh
. "$(dirname "$0")/../lib.sh"

# What MaxText's images add, and a compiler.
PACKAGES=(numactl curl git iproute2 procps lsof ethtool net-tools ca-certificates gcc libc6-dev apt)
read -r SUITE MIRROR < <(debian_mirror)
# The base in the registry is this machine's release. A base from packages is the example's.
RELEASE=trixie
# Everything must come from the mirror, so the snapshot archive has no address.
export MXB_DEBIAN_MIRROR=$MIRROR MXB_DEBIAN_SNAPSHOT=none

# own_apt IMAGE STATUS ARGUMENT...: this machine's apt-get, with the sources of `debian` or `registry`, and a status file.
own_apt() {
  local folder=$WORK/apt_lists
  apt-get -o Dir::Etc::SourceList="$folder/$1.list" -o Dir::Etc::SourceParts=- -o Dir::Etc::PreferencesParts=- \
    -o Dir::State="$folder" -o Dir::State::status="$2" -o Dir::Cache="$folder" -o APT::Sandbox::User=root "${@:3}"
}

make_apt_lists() {
  mkdir -p lists/partial archives/partial
  local line='deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg target=Packages] %s main\n'
  # shellcheck disable=SC2059 # The line is a format.
  printf "$line" "$MIRROR $SUITE" >registry.list
  # shellcheck disable=SC2059
  printf "$line" "$MIRROR $RELEASE" "$MIRROR $RELEASE-updates" "${MIRROR%/}-security $RELEASE-security" >debian.list
  own_apt registry /dev/null update
  own_apt debian /dev/null update --no-list-cleanup
  own_apt registry /dev/null download hello
}

# The archive can be reached only outside the box, and the registry and the engine only inside.
make_apt_images() {
  need servers
  local apt
  apt="apt = $(jq -cn '$ARGS.positional' --args "${PACKAGES[@]}")"
  cat >maxtext.toml <<TOML
[image.registry-base]
base = "$PLAIN_REGISTRY/debian:base"
load = "apt-registry-base"
TOML
  boxed "$MXB" apply
  cat >>maxtext.toml <<TOML
[image.debian-base]
base = { debian = "$RELEASE" }
load = "apt-debian-base"
[image.debian]
base = { debian = "$RELEASE" }
$apt
load = "apt-debian"
[image.registry]
base = { image = "registry-base" }
$apt
load = "apt-registry"
[image.registry-scripts]
extends = "registry"
apt-scripts = true
load = "apt-registry-scripts"
TOML
  "$MXB" lock
  "$MXB" fetch --locked
}

# inside IMAGE: runs the script on standard input in the image.
inside() {
  need apt_images
  boxed "$MXB" -f "$WORK/apt_images/maxtext.toml" apply --locked "image.$1" >&2 </dev/null
  rig_docker run --rm -i --network none -v "$WORK/apt_lists:/mnt:ro" "apt-$1" bash -euxo pipefail
}

dpkg_finds_nothing_wrong() {
  need apt_lists
  inside "$1" <<'SCRIPT'
dpkg --audit >/tmp/faults
dpkg --verify >>/tmp/faults
cat /tmp/faults
test ! -s /tmp/faults
if command -v apt-get; then apt-get check; fi
dpkg -i /mnt/hello_*.deb
hello
dpkg --purge hello
test -z "$(dpkg --audit)"
SCRIPT
}

the_programs_run() {
  need apt_lists
  inside "$1" <<'SCRIPT'
cd /tmp
test "$(echo a b | awk '{ print $2 }')" = b
test "$(whoami)" = root
which which pager
update-alternatives --query cc
echo 'int main(void) { return 0; }' >main.c
cc main.c
./a.out
git init -q repository
git -C repository -c user.name=a -c user.email=a@b commit --allow-empty -m first
curl -fs file:///etc/passwd
ip link
ps ax
ifconfig -a
lsof -v
ethtool --version
test -z "$(ldd /usr/bin/numactl | grep 'not found')"
getent passwd _apt
# A root verifies against the bundle, which Debian's own tool then leaves as it is.
root=/usr/share/ca-certificates/mozilla/ISRG_Root_X1.crt
openssl verify -no-CApath -no-CAstore "$root"
test "$(grep -c BEGIN /etc/ssl/certs/ca-certificates.crt)" = "$(ls /usr/share/ca-certificates/mozilla | wc -l)"
cp /etc/ssl/certs/ca-certificates.crt bundle
update-ca-certificates
diff <(sort bundle) <(sort /etc/ssl/certs/ca-certificates.crt)
SCRIPT
}

scripts_write_what_is_not_reproduced() {
  need apt_lists
  inside "$1-scripts" <<'SCRIPT'
ldconfig -p | grep libnuma
openssl verify -no-CAfile -no-CAstore /usr/share/ca-certificates/mozilla/ISRG_Root_X1.crt
SCRIPT
}

apt_chooses_the_same() {
  need apt_lists
  inside "$1-base" <<<'cat /var/lib/dpkg/status' >status
  own_apt "$1" "$PWD/status" --simulate --no-install-recommends install "${PACKAGES[@]}" |
    sed -n 's/^Inst \([^ ]*\) [^(]*(\([^ ]*\) .*/\1 \2/p' | sort >expected
  awk -F'"' -v table="[[image.$1.apt]]" '/^\[/ { inside = $0 == table }
    inside && $1 == "name = " { name = $2 } inside && $1 == "version = " { print name, $2 }' \
    "$WORK/apt_images/lockfiles/maxtext.lock" | sort >found
  test -s expected
  diff expected found
}

apt_would_upgrade_nothing_in_a_new_base() {
  need apt_images
  need apt_lists
  inside debian-base <<<'cat /var/lib/dpkg/status' >status
  own_apt debian "$PWD/status" --simulate dist-upgrade | tee said
  grep '^0 upgraded, .* 0 not upgraded' said
}

a_machine_without_debians_keys_locks_a_base() {
  echo "image.i.base = { debian = '$RELEASE' }" >maxtext.toml
  # shellcheck disable=SC2016 # The inner shell expands it.
  unshare --mount bash -ec 'mount -t tmpfs empty /usr/share/keyrings; "$MXB" lock'
  grep -Fx 'name = "libstdc++6"' lockfiles/maxtext.lock
}

check a_machine_without_debians_keys_locks_a_base
check apt_would_upgrade_nothing_in_a_new_base
check dpkg_finds_nothing_wrong debian-base
for image in debian registry; do
  check apt_chooses_the_same "$image"
  check dpkg_finds_nothing_wrong "$image"
  check the_programs_run "$image"
done
# docker.sh runs scripts on a base from packages.
check dpkg_finds_nothing_wrong registry-scripts
check the_programs_run registry-scripts
check scripts_write_what_is_not_reproduced registry
