//! Confines a worker with Landlock and seccomp. docs/security.md says what that protects.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::{Path, PathBuf};

use landlock::{ABI, Access, AccessFs, AccessNet, Ruleset, RulesetAttr, RulesetCreatedAttr, Scope, path_beneath_rules};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

/// Programs, libraries and descriptions of the hardware; of /etc, only what drivers read.
const READABLE: [&str; 20] = [
    "/usr",
    "/lib",
    "/lib32",
    "/lib64",
    "/bin",
    "/sbin",
    "/opt",
    "/nix/store",
    "/gnu/store",
    "/sys",
    "/proc",
    "/etc/ld.so.cache",
    "/etc/OpenCL",
    "/etc/alternatives",
    "/etc/drirc",
    "/etc/localtime",
    "/etc/os-release",
    "/etc/debian_version",
    "/etc/nvidia",
    "/run/opengl-driver",
];

/// The beginnings of the names in /dev that drivers open.
const DEVICES: [&str; 12] =
    ["null", "zero", "random", "urandom", "dri", "kfd", "nvidia", "dxg", "mali", "kgsl", "accel", "galcore"];

/// The version of Landlock that the kernel has; 0 for none.
fn landlock_version() -> i64 {
    // SAFETY: with this flag, the call only reports the version.
    unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, 1u32) as i64 }.max(0)
}

fn has_seccomp() -> bool {
    // SAFETY: a query with no side effect.
    let is_known = unsafe { libc::prctl(libc::PR_GET_SECCOMP) } >= 0;
    is_known && seccompiler::TargetArch::try_from(std::env::consts::ARCH).is_ok()
}

/// What this kernel cannot keep a trace from doing, if anything.
pub fn confinement_gap() -> Option<&'static str> {
    match (landlock_version() > 0, has_seccomp()) {
        (true, true) => None,
        (false, true) => Some("this kernel has no Landlock, so a trace can read and write your files"),
        (true, false) => Some("this kernel has no seccomp, so a trace can use the network"),
        (false, false) => Some("this kernel has neither Landlock nor seccomp, so a trace runs with all your rights"),
    }
}

/// Confines this process, which must still have one thread, and all that it starts.
pub fn confine(scratch: &Path, library: &Path) -> Result<(), Box<dyn Error>> {
    // SAFETY: these only take rights away from this process. The header is that of capset's version 3.
    unsafe {
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
        libc::syscall(libc::SYS_capset, [0x2008_0522u32, 0].as_ptr(), [0u32; 6].as_ptr());
    }
    restrict_files(scratch, library)?;
    if has_seccomp() {
        restrict_calls()?;
    }
    Ok(())
}

/// The folders that a driver outside the system's loads its parts from.
fn driver_folders(library: &Path) -> Vec<PathBuf> {
    let searched = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let mut folders = Vec::new();
    // The library may be a link into the folder that has its parts.
    for path in [library.to_owned(), library.canonicalize().unwrap_or_default()] {
        if path.is_absolute()
            && let Some(folder) = path.parent()
        {
            folders.push(folder.to_owned());
        }
    }
    folders.extend(std::env::split_paths(&searched));
    // A driver that lies among other files does not open those to the trace.
    let holds_libraries = |folder: &PathBuf| {
        folder.is_absolute() && folder.iter().any(|part| part.as_encoded_bytes().starts_with(b"lib"))
    };
    let mut readable = vec![library.to_owned()];
    for folder in folders {
        if holds_libraries(&folder) {
            // What is installed under a prefix keeps its headers and tools beside its libraries.
            readable.extend(["../share/pocl", "../include/oclgrind", "../bin"].map(|part| folder.join(part)));
            readable.push(folder);
        } else {
            let files = folder.read_dir().into_iter().flatten().flatten();
            readable.extend(
                files.map(|entry| entry.path()).filter(|path| path.is_file() && path.to_string_lossy().contains(".so")),
            );
        }
    }
    readable
}

fn restrict_files(scratch: &Path, library: &Path) -> Result<(), Box<dyn Error>> {
    const NEWEST: ABI = ABI::V6;
    let is_device = |name: &str| DEVICES.iter().any(|prefix| name.starts_with(prefix));
    let devices =
        std::fs::read_dir("/dev")?.flatten().filter(|entry| entry.file_name().to_str().is_some_and(is_device));
    let readable = READABLE.iter().map(PathBuf::from).chain(driver_folders(library));
    Ruleset::default()
        .handle_access(AccessFs::from_all(NEWEST))?
        .handle_access(AccessNet::from_all(NEWEST))?
        .scope(Scope::from_all(NEWEST))?
        .create()?
        .add_rules(path_beneath_rules(readable, AccessFs::from_read(NEWEST)))?
        .add_rules(path_beneath_rules(
            devices.map(|entry| entry.path()),
            AccessFs::from_read(NEWEST) | AccessFs::WriteFile | AccessFs::IoctlDev,
        ))?
        // Drivers name their threads there.
        .add_rules(path_beneath_rules(["/proc/self/task"], AccessFs::WriteFile | AccessFs::Truncate))?
        .add_rules(path_beneath_rules([scratch], AccessFs::from_all(NEWEST)))?
        .restrict_self()?;
    Ok(())
}

/// Refuses what Landlock leaves open: sockets, other processes, the metadata of files, and leaving
/// the process group.
fn restrict_calls() -> Result<(), Box<dyn Error>> {
    use libc::*;
    const FCHMODAT2: c_long = 452;
    const SETXATTRAT: c_long = 463;
    const REMOVEXATTRAT: c_long = 466;
    let mut refused = vec![
        SYS_socket,
        SYS_connect,
        SYS_bind,
        SYS_io_uring_setup,
        SYS_ptrace,
        SYS_process_vm_readv,
        SYS_process_vm_writev,
        SYS_pidfd_getfd,
        SYS_pidfd_send_signal,
        SYS_setsid,
        SYS_setpgid,
        SYS_unshare,
        SYS_setns,
        SYS_mount,
        SYS_bpf,
        SYS_perf_event_open,
        SYS_keyctl,
        SYS_add_key,
        SYS_request_key,
        SYS_open_by_handle_at,
        SYS_shmget,
        SYS_shmat,
        SYS_msgget,
        SYS_msgsnd,
        SYS_msgrcv,
        SYS_mq_open,
        SYS_fchmod,
        SYS_fchmodat,
        FCHMODAT2,
        SYS_fchown,
        SYS_fchownat,
        SYS_utimensat,
        SYS_setxattr,
        SYS_lsetxattr,
        SYS_fsetxattr,
        SETXATTRAT,
        SYS_removexattr,
        SYS_lremovexattr,
        SYS_fremovexattr,
        REMOVEXATTRAT,
        SYS_truncate,
    ];
    #[cfg(target_arch = "x86_64")]
    refused.extend([SYS_chmod, SYS_chown, SYS_lchown, SYS_utime, SYS_utimes, SYS_futimesat]);
    #[allow(clippy::useless_conversion)]
    let mut rules: BTreeMap<i64, Vec<SeccompRule>> =
        refused.into_iter().map(|call| (call.into(), Vec::new())).collect();
    if landlock_version() < 6 {
        // Landlock does not yet keep signals in, so only those to this very process are allowed.
        let other = SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Ne, std::process::id().into())?;
        for call in [SYS_kill, SYS_tgkill, SYS_tkill, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo] {
            #[allow(clippy::useless_conversion)]
            rules.insert(call.into(), vec![SeccompRule::new(vec![other.clone()])?]);
        }
    }
    if cfg!(target_arch = "x86_64") {
        // The x32 interface has the same calls under other numbers.
        rules.extend(rules.clone().into_keys().chain(512..548).map(|call| (call | 0x4000_0000, Vec::new())));
    }
    let filter = SeccompFilter::new(
        rules,
        SeccompAction::Allow,
        SeccompAction::Errno(EACCES as u32),
        std::env::consts::ARCH.try_into()?,
    )?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}
