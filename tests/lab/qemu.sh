# shellcheck shell=bash disable=SC2154 # cache is set by install.sh
# qemu and a kernel for it, with or without root.

# Packages that the host lacks are unpacked here and not installed, which would need root and can remove others.
vm_packages=$cache/vm-packages

use_vm_packages() { PATH=$vm_packages/usr/bin:$vm_packages/bin:$PATH:$vm_packages/usr/sbin:$vm_packages/sbin; }

with_vm_libraries() { LD_LIBRARY_PATH=$vm_packages/usr/lib/x86_64-linux-gnu:$vm_packages/lib/x86_64-linux-gnu "$@"; }

# Fedora and Arch keep a copy of the running kernel that anyone may read.
vm_kernel() { first_file "$vm_packages"/boot/vmlinuz-* "/lib/modules/$(uname -r)/vmlinuz"; }

vm_modules() { first_file "$vm_packages"{,/usr}/lib/modules/*/kernel "/lib/modules/$(uname -r)/kernel"; }

first_file() {
  local file
  for file; do [[ -r $file ]] && echo "$file" && return; done
}

missing_vm_packages() {
  missing_runtime_packages
  have qemu-system-x86_64 || echo qemu-system-x86
  have mke2fs || echo e2fsprogs
}

# If this fails, vm_obstacle names what is still missing.
unpack_vm_packages() (
  is_complete() { [[ -z $(missing_vm_packages) && -n $(vm_kernel) ]]; }
  ! is_complete && have apt-get || exit 0
  mkdir -p "$cache" && exec 9>"$cache/lock" && flock 9 || exit 0
  ! is_complete || exit 0
  say "unpacking a kernel and what a virtual machine needs into $cache"
  stage=$vm_packages.partial
  trap 'rm -rf "$stage"' EXIT
  rm -rf "$stage" "$vm_packages" && mkdir -p "$stage" && cd "$stage" || exit 0
  private_apt get update >&2 || true
  mapfile -t packages < <(missing_vm_packages)
  private_apt get install -y --download-only --no-install-recommends "${packages[@]}" >&2 || exit 0
  # The first is Debian's name, and the second Ubuntu's. Their other dependencies only serve to boot a real machine.
  mapfile -t packages < <(private_apt cache depends --recurse --important linux-image-amd64 linux-image-virtual |
    grep -E '^linux-(image|binary|modules)-[0-9]' | grep -v unsigned)
  private_apt get download "${packages[@]}" >&2 || exit 0
  find . -name '*.deb' -print0 | xargs -0 -I{} dpkg-deb -x {} root && mv -T root "$vm_packages" || exit 0
)

# Prints why no virtual machine can run, or nothing. It unpacks what one needs.
vm_obstacle() {
  local missing
  if [[ $(uname -m) != x86_64 ]]; then
    echo "a node under qemu needs an x86-64 host"
    return
  fi
  use_vm_packages
  unpack_vm_packages
  hash -r
  missing=$(missing_vm_packages | xargs)
  if [[ -n $missing ]]; then
    echo "a node under qemu needs $missing (Debian's names; docs/development.md has Fedora's)"
  elif [[ -z $(vm_kernel) ]]; then
    echo "a node under qemu needs a kernel from apt, or at /lib/modules/$(uname -r)/vmlinuz"
  fi
}

# Some hosts have a /dev/kvm that is not backed by the processor, and cannot boot an ordinary kernel.
has_kvm() { [[ -r /dev/kvm && -w /dev/kvm ]] && grep -qwE 'vmx|svm' /proc/cpuinfo; }

qemu() {
  QEMU_MODULE_DIR=$vm_packages/usr/lib/x86_64-linux-gnu/qemu with_vm_libraries \
    qemu-system-x86_64 -L "$vm_packages/usr/share/qemu" -L "$vm_packages/usr/share/seabios" -nodefaults -display none "$@"
}

# boot INITRAMFS QEMU_ARGUMENT...: the console is standard output.
boot() {
  local processor=(-accel tcg)
  if has_kvm; then processor=(-accel kvm -cpu host); fi
  qemu "${processor[@]}" -no-reboot -serial file:/dev/stdout -kernel "$(vm_kernel)" -initrd "$1" \
    -append 'console=ttyS0 panic=-1 quiet mitigations=off' "${@:2}"
}

# pack_initramfs FOLDER ARCHIVE MODULE...: adds busybox, and a script /load-modules, to a folder that has an /init.
pack_initramfs() {
  local module
  mkdir -p "$1"/{bin,dev,modules}
  cp "$(type -P busybox)" "$1/bin"
  : >"$1/load-modules"
  for module in "${@:3}"; do add_module "$1" "$module"; done
  (cd "$1" && find . | busybox cpio -o -H newc 2>/dev/null) >"$2"
}

# add_module FOLDER NAME: adds it after those that it depends on. One that has no file is built into the kernel.
add_module() {
  local file dependency copy=$1/modules/${2//-/_}.ko
  [[ ! -e $copy ]] || return 0
  file=$(find "$(vm_modules)" -name "${2//[-_]/[-_]}.ko*" -print -quit)
  case $file in
    '') return ;;
    *.xz) busybox xzcat "$file" >"$copy" ;;
    *.zst) zstd -dc "$file" >"$copy" ;;
    *) cp "$file" "$copy" ;;
  esac
  for dependency in $(grep -azo -m1 '^depends=.*' "$copy" | tr ',\0' '  ' | cut -d= -f2); do
    add_module "$1" "$dependency"
  done
  echo "insmod ${copy#"$1"}" >>"$1/load-modules"
}
