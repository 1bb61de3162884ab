# shellcheck shell=bash
# Functions that the set-up and CI scripts share. They write only to standard
# error, so the output of the command that follows them stays clean.

# Tools and drivers are kept outside the checkout.
cache=${VKATTN_SETUP_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/vkattn-dev}

say() { printf '%s\n' "$*" >&2; }

die() {
  say "$@"
  exit 1
}

have() { command -v "$1" >/dev/null; }

have_apt() { have apt-get && have dpkg-query; }

as_root() {
  if [ "$(id -u)" = 0 ]; then
    "$@"
  elif have sudo; then
    sudo "$@"
  else
    die "This needs root, and sudo is missing. Run as root: $*"
  fi
}

# apt_update refreshes the package lists once in a script. A broken third-party
# source fails the update without harming the rest, so only the install decides.
apt_update() {
  [ -z "${apt_updated:-}" ] || return 0
  as_root apt-get update -qq >&2 || say "apt-get update failed; trying the lists at hand."
  apt_updated=yes
}

# apt_install PACKAGE... installs those that are missing, saying so first.
apt_install() {
  local package missing=()
  have_apt || die "This system has no apt. Install its equivalents of the Debian packages: $*"
  for package; do
    dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed || missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  say "Installing with apt-get: ${missing[*]}"
  apt_update
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq -o Dpkg::Use-Pty=0 -o DPkg::Lock::Timeout=120 \
    --no-install-recommends "${missing[@]}" >/dev/null ||
    die "apt-get could not install: ${missing[*]}. Where a release lacks a Vulkan tool, the Vulkan SDK has it."
}

need_micromamba() {
  have micromamba || die "micromamba is missing. Lavapipe 26.2 and the newer shader tools are installed with it, from conda-forge: put it on the PATH."
}

# once NAME FUNCTION has FUNCTION fill the folder $cache/NAME, unless it has
# finished before. An interrupted install starts afresh, and two never overlap.
once() {
  local folder=$cache/$1
  [ ! -e "$folder/.complete" ] || return 0
  mkdir -p "$cache"
  (
    if have flock; then flock 9; fi
    if [ ! -e "$folder/.complete" ]; then
      say "Installing $1 into $folder"
      rm -rf "$folder"
      "$2" "$folder" >&2
      touch "$folder/.complete"
    fi
  ) 9>"$folder.lock"
}

install_new_tools() {
  need_micromamba
  micromamba create --yes --quiet --prefix "$1" --override-channels --channel conda-forge shaderc spirv-tools vulkan-validation-layers
  # Only the shader tools go on the PATH, and the layer is found without changing the library path.
  mkdir "$1/path"
  ln -s ../bin/glslc ../bin/spirv-opt ../bin/spirv-val "$1/path"
  sed -i 's|"libVkLayer_|"../../../lib/libVkLayer_|' "$1"/share/vulkan/explicit_layer.d/*.json
}

# use_new_tools selects conda-forge's shader tools and validation layer, which
# know cooperative matrices, installing them first if they are missing.
use_new_tools() {
  once vulkan-tools install_new_tools
  export PATH=$cache/vulkan-tools/path:$PATH VK_LAYER_PATH=$cache/vulkan-tools/share/vulkan/explicit_layer.d
  # Without this the newer layer sees no hazard between shaders.
  export VK_LAYER_SYNCVAL_SHADER_ACCESSES_HEURISTIC=1
}
