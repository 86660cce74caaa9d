# shellcheck shell=sh disable=SC2154
# What a host's sh reads first, as one line. $root, $bare and $loader are set before it.
# The next line has the agent. A host without an interpreter says so, and may then be sent one.
if [ ! -x "$root/python/bin/python" ]; then
  read -r _;
  echo;
  echo "$bare $(uname -m) $(getconf GNU_LIBC_VERSION 2>/dev/null)";
  read -r hash size || exit 0;
  set -e;
  mkdir -p "$(dirname "$root")";
  mkdir -m 700 "$root" 2>/dev/null || [ -d "$root" ];
  mkdir -p "$root/pieces";
  new=$(mktemp -d "$root/pieces/.new.XXXXXX");
  head -c "$size" >"$new/archive";
  [ "$(sha256sum <"$new/archive" | cut -c -64)" = "$hash" ] || { echo "the interpreter has arrived damaged" >&2; exit 1; };
  tar -xzof "$new/archive" -C "$new";
  mv "$new/archive" "$root/pieces/$hash.archive";
  [ -x "$root/python/bin/python" ] || { rm -rf "$root/python"; mv "$new/opt/python" "$root/"; };
  rm -rf "$new";
  echo "$bare";
fi;
cd "$root" && exec python/bin/python -I -S -c "$loader"
