//! Reads the memory limits of the process's control group and of each of its ancestors, as Linux's documents
//! `cgroup-v1/memory` and `cgroup-v2` describe them. Containers and batch schedulers limit memory in this way.
//!
//! `sysinfo` reads these limits too, but counts cached files as used. A group that has read large files would then seem
//! full, although the system drops its cache before it kills anything.

use std::fs::read_to_string;
use std::path::{Component, Path, PathBuf};

use super::MemoryLimit;

#[derive(Clone, Copy, PartialEq, Eq)]
enum CgroupVersion {
    One,
    Two,
}

/// Version 1 writes "no limit" as a number just under 2^63.
const NO_LIMIT_FROM: u64 = 1 << 62;

/// A mounted control group hierarchy that may limit memory.
pub struct Mount {
    version: CgroupVersion,
    /// The group that is mounted at `folder`. In a container without a cgroup namespace, this is the container's group.
    root: PathBuf,
    folder: PathBuf,
}

/// The control group mounts that are listed in the text of `/proc/self/mountinfo`.
pub fn mounts(mountinfo: &str) -> Vec<Mount> {
    let mount = |line: &str| {
        let (mount_fields, file_system) = line.split_once(" - ")?;
        let version = match Vec::from_iter(file_system.split(' '))[..] {
            ["cgroup2", ..] => CgroupVersion::Two,
            ["cgroup", _, options] if has_memory(options) => CgroupVersion::One,
            _ => return None,
        };
        let mut paths = mount_fields.split(' ').skip(3).map(unescape_path);
        Some(Mount { version, root: paths.next()?, folder: paths.next()? })
    };
    mountinfo.lines().filter_map(mount).collect()
}

fn has_memory(controllers: &str) -> bool {
    controllers.split(',').any(|name| name == "memory")
}

/// Decodes the octal escapes that `mountinfo` uses in paths.
fn unescape_path(path: &str) -> PathBuf {
    path.replace("\\040", " ").replace("\\011", "\t").replace("\\012", "\n").replace("\\134", "\\").into()
}

/// The folder of each group that the process is in, and of each of their ancestors. `membership` is the text of
/// `/proc/self/cgroup`.
fn group_folders(membership: &str, mounts: &[Mount]) -> Vec<(CgroupVersion, PathBuf)> {
    let mut group_folders = Vec::new();
    for line in membership.lines() {
        let (version, path) = match Vec::from_iter(line.splitn(3, ':'))[..] {
            ["0", "", path] => (CgroupVersion::Two, path),
            [_, controllers, path] if has_memory(controllers) => (CgroupVersion::One, path),
            _ => continue,
        };
        for mount in mounts.iter().filter(|mount| mount.version == version) {
            // A group outside the namespace has `..` in its path, and no folder here.
            let is_inside = |below: &&Path| below.components().all(|part| part != Component::ParentDir);
            let below = Path::new(path).strip_prefix(&mount.root).ok().filter(is_inside);
            group_folders.extend(
                below.into_iter().flat_map(Path::ancestors).map(|ancestor| (version, mount.folder.join(ancestor))),
            );
        }
    }
    group_folders
}

/// The machine's `memory` plus its `swap`, each reduced to the tightest limit among the process's groups.
pub fn effective_limit(
    membership: &str,
    mounts: &[Mount],
    mut memory: MemoryLimit,
    mut swap: MemoryLimit,
) -> MemoryLimit {
    let mut combined = MemoryLimit::UNLIMITED;
    for (version, folder) in group_folders(membership, mounts) {
        let read = |name: &str| read_to_string(folder.join(name)).unwrap_or_default();
        // Version 2 writes "no limit" as `max`.
        let read_bytes = |name: &str| read(name).trim().parse::<u64>().ok().filter(|&bytes| bytes < NO_LIMIT_FROM);
        let limit_of = |limit: Option<u64>, usage: &str, cached: u64| {
            limit.map_or(MemoryLimit::UNLIMITED, |limit| {
                MemoryLimit::new(limit, read_bytes(usage).unwrap_or(0).saturating_sub(cached))
            })
        };
        match version {
            CgroupVersion::One => {
                let statistics = read("memory.stat");
                let cached = sum_of(&statistics, &["total_active_file", "total_inactive_file"]);
                // The hierarchical limits include those of the ancestors, whose folders a container cannot see.
                let limit = |key| Some(sum_of(&statistics, &[key])).filter(|bytes| (1..NO_LIMIT_FROM).contains(bytes));
                memory = memory.min(limit_of(limit("hierarchical_memory_limit"), "memory.usage_in_bytes", cached));
                combined =
                    combined.min(limit_of(limit("hierarchical_memsw_limit"), "memory.memsw.usage_in_bytes", cached));
            }
            CgroupVersion::Two => {
                let limit = read_bytes("memory.max");
                let reclaimable = ["active_file", "inactive_file", "slab_reclaimable"];
                let cached = limit.map_or(0, |_| sum_of(&read("memory.stat"), &reclaimable));
                memory = memory.min(limit_of(limit, "memory.current", cached));
                swap = swap.min(limit_of(read_bytes("memory.swap.max"), "memory.swap.current", 0));
            }
        }
    }
    memory.plus(swap).min(combined)
}

/// The sum of these `keys` in the text of a `memory.stat`.
fn sum_of(statistics: &str, keys: &[&str]) -> u64 {
    let matching = statistics.lines().filter_map(|line| line.split_once(' ')).filter(|(key, _)| keys.contains(key));
    matching.filter_map(|(_, bytes)| bytes.parse::<u64>().ok()).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    const UNLIMITED: &str = "9223372036854771712";

    /// The total and the free bytes on a machine with 1000 bytes of memory and 100 of swap. A hierarchy that holds
    /// these `files` is mounted from the group `root`, and `file_system` is the end of its line in `mountinfo`.
    fn total_and_free(membership: &str, [root, file_system]: [&str; 2], files: &[(&str, &str)]) -> [u64; 2] {
        let folder = tempfile::Builder::new().prefix("with space").tempdir().unwrap();
        for (name, text) in files {
            let path = folder.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, format!("{text}\n")).unwrap();
        }
        let mount_point = folder.path().to_str().unwrap().replace(' ', "\\040");
        let mountinfo = format!(
            "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n\
             30 22 0:25 / {mount_point}/cpu rw - cgroup cgroup rw,cpu,cpuacct\n\
             31 22 0:26 {root} {mount_point} rw,nosuid shared:9 - {file_system}\n"
        );
        let MemoryLimit { total, free } =
            effective_limit(membership, &mounts(&mountinfo), MemoryLimit::new(1000, 0), MemoryLimit::new(100, 0));
        [total, free]
    }

    const VERSION_TWO: [&str; 2] = ["/", "cgroup2 cgroup2 rw,nsdelegate"];

    #[test]
    fn a_slurm_job_limits_the_tasks_under_it_and_its_cached_files_are_free() {
        let files = [
            ("slurm/job_7/memory.max", "500"),
            ("slurm/job_7/memory.current", "490"),
            ("slurm/job_7/memory.stat", "anon 150\nfile 330\nshmem 30\nactive_file 100\ninactive_file 200"),
            ("slurm/job_7/memory.swap.max", "0"),
            ("slurm/job_7/step_0/memory.max", "max"),
            ("slurm/job_7/step_0/memory.current", "20"),
            ("slurm/job_8/memory.max", "10"),
        ];
        assert_eq!(total_and_free("0::/slurm/job_7/step_0/task_0\n", VERSION_TWO, &files), [500, 310]);
        assert_eq!(total_and_free("0::/user.slice\n", VERSION_TWO, &files), [1100, 1100]);
    }

    #[test]
    fn a_slice_that_others_have_filled_leaves_less_than_a_services_own_limit() {
        let files = [
            ("a.slice/memory.max", "800"),
            ("a.slice/memory.current", "750"),
            ("a.slice/b:c.service/memory.max", "300"),
            ("a.slice/b:c.service/memory.current", "10"),
            ("a.slice/b:c.service/memory.swap.max", "40"),
            ("a.slice/b:c.service/memory.swap.current", "15"),
        ];
        assert_eq!(total_and_free("0::/a.slice/b:c.service\n", VERSION_TWO, &files), [340, 75]);
    }

    #[test]
    fn a_container_sees_its_own_group_at_the_top() {
        let files = [("memory.max", "400"), ("memory.current", "100")];
        assert_eq!(total_and_free("0::/\n", VERSION_TWO, &files), [500, 400]);
        assert_eq!(total_and_free("0::/docker/1f\n", ["/docker/1f", VERSION_TWO[1]], &files), [500, 400]);
        assert_eq!(total_and_free("0::/../other\n", VERSION_TWO, &files), [1100, 1100]);
    }

    #[test]
    fn version_one_limits_memory_and_swap_together() {
        let statistics = |memory: &str, combined: &str| {
            format!(
                "inactive_file 1\nhierarchical_memory_limit {memory}\nhierarchical_memsw_limit {combined}\n\
                 total_inactive_file 60\ntotal_active_file 40"
            )
        };
        let (top, limited) = (statistics(UNLIMITED, UNLIMITED), statistics("500", "520"));
        let files = [
            ("memory.stat", &*top),
            ("memory.usage_in_bytes", "900"),
            ("job/memory.stat", &limited),
            ("job/memory.usage_in_bytes", "400"),
            ("job/memory.memsw.usage_in_bytes", "410"),
            ("job/task/memory.stat", &limited),
            ("job/task/memory.usage_in_bytes", "110"),
        ];
        let membership = "5:cpu,cpuacct:/\n4:memory:/job/task\n1:name=systemd:/\n0::/\n";
        assert_eq!(total_and_free(membership, ["/", "cgroup cgroup rw,memory"], &files), [520, 210]);
    }
}
