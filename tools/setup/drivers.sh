# shellcheck shell=bash
# How with-driver gets each driver. An install_ function fills the folder $1, and is called through once.

install_lavapipe26() {
  need_micromamba
  micromamba create --yes --quiet --prefix "$1" --override-channels --channel conda-forge 'mesa-lavapipe=26.2'
}

# Unpacking leaves out the package's desktop dependencies, which the driver does not need.
install_swiftshader() {
  have_apt || die "SwiftShader comes from Debian's chromium-common package, and this system has no apt."
  apt_update
  mkdir -p "$1"
  (cd "$1" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" chromium-common) ||
    die "apt-get could not download chromium-common. Debian has it; Ubuntu does not."
  unpack_packages "$1"
}

unpack_packages() {
  local package
  for package in "$1"/*.deb; do dpkg -x "$package" "$1"; done
  rm "$1"/*.deb
}

# apt_fetch FOLDER TYPE SUITE ARGUMENT... runs apt-get in FOLDER on the packages (deb) or
# sources (deb-src) of another Debian suite, from the system's own mirror. The suite gets
# package lists of its own, so the system's Mesa stays as it is.
apt_fetch() {
  local folder=$1 type=$2 suite=$3 mirror
  local apt=(-qq -o APT::Sandbox::User="$(id -un)" -o Dir::Etc::SourceList="$folder/sources.list"
    -o Dir::Etc::SourceParts=- -o Dir::State::Lists="$folder/lists" -o Dir::Cache="$folder/archives")
  shift 3
  # shellcheck disable=SC2016 # apt expands it
  mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' 'Release: bookworm' | sed -n 1p)
  [ -n "$mirror" ] || die "This driver is fetched from $suite for Debian 12, and this system is not Debian 12."
  mkdir -p "$folder/lists/partial" "$folder/archives"
  echo "$type [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" >"$folder/sources.list"
  (cd "$folder" && apt-get "${apt[@]}" update && apt-get "${apt[@]}" -t "$suite" "$@") ||
    die "apt-get could not fetch from $suite: $*"
  rm -r "$folder"/{sources.list,lists,archives}
}

install_mesa25() {
  apt_install mesa-vulkan-drivers gcc libc6-dev
  apt_fetch "$1" deb bookworm-backports download mesa-vulkan-drivers libdrm2 libdrm-amdgpu1 libdrm-dev
  unpack_packages "$1"
}

install_nvk() { fetch_nvk "$1" trixie; }
install_nvk26() { fetch_nvk "$1" trixie-backports; }

# Debian 13's drivers need its C library, so $1/start runs a binary under that release's
# dynamic loader, with Mesa's stand-in for the kernel driver preloaded. Mesa comes from the suite $2.
fetch_nvk() {
  local libraries=$1/usr/lib/x86_64-linux-gnu
  [ "$(uname -m)" = x86_64 ] || die "The nvk drivers are set up for x86-64 only."
  apt_install mesa-vulkan-drivers # for the libraries that both releases share
  apt_fetch "$1" deb "$2" download mesa-vulkan-drivers mesa-drm-shim
  apt_fetch "$1" deb trixie download libc6 libstdc++6 libgcc-s1 libdrm2 libwayland-client0 libdisplay-info2
  unpack_packages "$1"
  sed "s|\"libvulkan_nouveau|\"$libraries/libvulkan_nouveau|" "$1"/usr/share/vulkan/icd.d/nouveau_icd*.json >"$1/nouveau_icd.json"
  printf '#!/usr/bin/env bash\nexec %q --library-path %q --preload %q "$@"\n' \
    "$libraries/ld-linux-x86-64.so.2" "$libraries" "$libraries/libnouveau_noop_drm_shim.so" >"$1/start"
  chmod +x "$1/start"
}

# replace_in FILE OLD NEW fails if FILE lacks OLD, as another release of it may.
replace_in() {
  grep -q "$2" "$1" || die "$1 no longer has '$2'."
  sed -i "s|$2|$3|" "$1"
}

# Stock Lavapipe runs 16 lanes at most, whatever it reports. This one has the cap lifted.
install_wide_lavapipe() {
  local file source=$1/source library=src/gallium/targets/lavapipe/libvulkan_lvp.so
  apt_install g++ ninja-build llvm-15-dev bison flex libdrm-dev zlib1g-dev glslang-tools pkg-config python3-venv xz-utils
  apt_fetch "$source" deb-src trixie source --tar-only mesa
  cd "$source" || return
  tar -xf mesa_*.orig.tar.xz --strip-components 1
  for file in src/gallium/drivers/llvmpipe/lp_{state_cs,texture_handle}.c; do
    replace_in "$file" 'MIN2(lp_native_vector_width / 32, 16)' 'MIN2(lp_native_vector_width / 32, 64)'
  done
  replace_in src/gallium/auxiliary/gallivm/lp_bld_type.h 'LP_MAX_VECTOR_WIDTH 512' 'LP_MAX_VECTOR_WIDTH 2048'

  python3 -m venv python
  python/bin/pip install --quiet --disable-pip-version-check meson mako pyyaml packaging
  PATH=$source/python/bin:/usr/lib/llvm-15/bin:$PATH
  # -O1 builds sooner, and the kernels' speed is that of the code which LLVM makes at run time.
  meson setup build -Dbuildtype=plain -Db_ndebug=true -Dc_args=-O1 -Dcpp_args=-O1 -Dplatforms= \
    -Dgallium-drivers=llvmpipe -Dvulkan-drivers=swrast -Dopengl=false \
    -D{gles1,gles2,glx,egl,gbm,zstd,valgrind,libunwind,xmlconfig}=disabled -D{llvm,shared-llvm}=enabled
  ninja -C build -j "${VKATTN_SETUP_JOBS:-$(nproc)}" "$library"

  cp "build/$library" "$1"
  echo '{"file_format_version": "1.0.0", "ICD": {"api_version": "1.4.305", "library_path": "./libvulkan_lvp.so"}}' >"$1/lvp_icd.json"
  rm -r "$source"
}
