# shellcheck shell=bash disable=SC2154 # dir is set by the other files
# The cgroups that hold a native node, on a host with cgroup v1 or v2.

is_cgroup_v2() { [[ -e /sys/fs/cgroup/cgroup.controllers ]]; }

# Prints why a node cannot have cgroups of its own, or nothing.
cgroup_obstacle() {
  local name own
  if is_cgroup_v2; then
    # This fails in most containers, where the top cgroup is read-only or has processes in it.
    { echo '+cpu +cpuset +memory +pids' >/sys/fs/cgroup/cgroup.subtree_control; } 2>/dev/null ||
      echo "a native node needs to enable the cpu, cpuset, memory and pids controllers in /sys/fs/cgroup"
  elif [[ ! -e /sys/fs/cgroup/memory/memory.limit_in_bytes ]]; then
    echo "a native node needs the memory cgroup"
  else
    while read -r name own; do
      [[ -w /sys/fs/cgroup/$name$own ]] && continue
      echo "a native node needs to write to /sys/fs/cgroup/$name$own"
      return
    done < <(hierarchies)
  fi
}

# Prints "MOUNT_NAME OWN_CGROUP" for each cgroup v1 hierarchy that is mounted.
hierarchies() {
  local name own
  while IFS=: read -r _ name own; do
    name=${name#name=}
    name=${name:-unified}
    if [[ -d /sys/fs/cgroup/$name ]]; then echo "$name $own"; fi
  done </proc/self/cgroup
}

# On v1 the cluster's cgroups nest under the caller's, so the caller's limits still hold. On v2 a cgroup that has
# processes cannot give controllers to its children, so the cluster's stands at the top.
enter_new_cgroups() {
  local name own
  if is_cgroup_v2; then
    enter_new_cgroup /sys/fs/cgroup
    return
  fi
  while read -r name own; do enter_new_cgroup "/sys/fs/cgroup/$name$own"; done <<<"$(hierarchies)"
}

# enter_new_cgroup PARENT
enter_new_cgroup() {
  local child
  child=$1/podfit-lab-$(<"$dir/podfit-lab.id")
  echo "$child" >>"$dir/cgroups"
  mkdir "$child"
  if [[ $1 == /sys/fs/cgroup/cpuset/* ]]; then
    cat "$1/cpuset.cpus" >"$child/cpuset.cpus"
    cat "$1/cpuset.mems" >"$child/cpuset.mems"
  fi
  echo $$ >"$child/cgroup.procs"
}

# The kubelet takes the root of the cgroup namespace for the machine's. On v2 that can hand out controllers only once
# it has no process left.
vacate_root_cgroup() {
  is_cgroup_v2 || return 0
  local root
  root=$(<"$dir/cgroups")
  mkdir "$root/components"
  echo $$ >"$root/components/cgroup.procs"
  sed -E 's/[^ ]+/+&/g' "$root/cgroup.controllers" >"$root/cgroup.subtree_control"
}

# Shows the sandbox its own network devices and its own cgroups.
mount_sys() {
  local mounted=v2 name
  is_cgroup_v2 || mounted=$(hierarchies)
  umount -R /sys/fs/cgroup
  mount -t sysfs sysfs /sys
  if [[ $mounted == v2 ]]; then
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    return
  fi
  mount -t tmpfs tmpfs /sys/fs/cgroup
  # containerd reports OOMKilled only if every hierarchy is mounted, "systemd" included.
  while read -r name _; do
    mkdir "/sys/fs/cgroup/$name"
    case $name in
      unified) mount -t cgroup2 cgroup2 /sys/fs/cgroup/unified ;;
      systemd) mount -t cgroup -o none,name=systemd cgroup /sys/fs/cgroup/systemd ;;
      *) mount -t cgroup -o "$name" cgroup "/sys/fs/cgroup/$name" ;;
    esac
  done <<<"$mounted"
}

# A cgroup stays busy until the kernel has finished ending its processes.
remove_cgroups() {
  [[ -e $dir/cgroups ]] || return 0
  local cgroup deadline=$((SECONDS + 60))
  while read -r cgroup; do
    while [[ -d $cgroup ]]; do
      ((SECONDS < deadline)) || die "could not remove $cgroup; run 'down' again with LAB_DIR=$dir"
      find "$cgroup" -depth -type d -exec rmdir {} + 2>/dev/null || sleep 0.1
    done
  done <"$dir/cgroups"
}
