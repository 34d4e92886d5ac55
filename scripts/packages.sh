# shellcheck shell=bash
# Functions that the scripts share to install distribution packages.

require_cargo() {
  command -v cargo >/dev/null && return
  echo "clscope needs Rust 1.100 or later to build. See https://rustup.rs" >&2
  exit 2
}

run_as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Takes package lists for apt, dnf and pacman, and prints the chosen one before it installs.
install_packages() {
  local command package_names
  if command -v apt-get >/dev/null; then
    command=(env DEBIAN_FRONTEND=noninteractive apt-get install -y -q)
    read -ra package_names <<<"$1"
  elif command -v dnf >/dev/null; then
    command=(dnf install -y)
    read -ra package_names <<<"$2"
  elif command -v pacman >/dev/null; then
    command=(pacman -S --needed --noconfirm)
    read -ra package_names <<<"$3"
  else
    echo "Found none of apt, dnf and pacman. Install your distribution's equivalents of: $1" >&2
    return 1
  fi
  echo "Installing, as root: ${package_names[*]}" >&2
  if [[ ${command[*]} == *apt-get* ]]; then
    run_as_root apt-get update -q >&2 || true
  fi
  run_as_root "${command[@]}" "${package_names[@]}" >&2
}
