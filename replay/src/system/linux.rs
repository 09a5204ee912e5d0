//! Confines a worker with Landlock and seccomp. docs/security.md says what that protects.

use std::collections::BTreeMap;
use std::error::Error;

use landlock::{ABI, Access, AccessFs, AccessNet, Ruleset, RulesetAttr, RulesetCreatedAttr, Scope, path_beneath_rules};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

use super::{readable, renaming};
use crate::job::Confinement;

/// The beginnings of the names in /dev that drivers open.
const DEVICES: [&str; 12] =
    ["null", "zero", "random", "urandom", "dri", "kfd", "nvidia", "dxg", "mali", "kgsl", "accel", "galcore"];

/// With this, a newer kernel is used as one with an older Landlock would be, which is how those are tested.
const VERSION_VARIABLE: &str = "CLTRACE_LANDLOCK_VERSION";
const NEWEST_VERSION: i32 = 6;

/// The version of Landlock that is used; 0 for none.
pub fn landlock_version() -> i32 {
    // SAFETY: with this flag, the call only reports the version.
    let of_kernel = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, 1u32) } as i32;
    let wanted = std::env::var(VERSION_VARIABLE).ok().and_then(|version| version.parse().ok());
    of_kernel.min(wanted.unwrap_or(NEWEST_VERSION)).clamp(0, NEWEST_VERSION)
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
pub fn confine(confinement: &Confinement) -> Result<(), Box<dyn Error>> {
    // SAFETY: these only take rights away from this process. The header is that of capset's version 3.
    unsafe {
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
        libc::syscall(libc::SYS_capset, [0x2008_0522u32, 0].as_ptr(), [0u32; 6].as_ptr());
    }
    if confinement.landlock_version > 0 {
        restrict_files(confinement)?;
    }
    if confinement.landlock_version == 1 {
        renaming::copy_where_rename_is_refused();
    }
    if has_seccomp() {
        restrict_calls(confinement.landlock_version)?;
    }
    Ok(())
}

fn restrict_files(confinement: &Confinement) -> Result<(), Box<dyn Error>> {
    let version = ABI::from(confinement.landlock_version);
    let all = AccessFs::from_all(version);
    let read = AccessFs::from_read(version);
    let is_device = |name: &str| DEVICES.iter().any(|prefix| name.starts_with(prefix));
    let devices =
        std::fs::read_dir("/dev")?.flatten().filter(|entry| entry.file_name().to_str().is_some_and(is_device));
    let mut ruleset = Ruleset::default().handle_access(all)?;
    if !AccessNet::from_all(version).is_empty() {
        ruleset = ruleset.handle_access(AccessNet::from_all(version))?;
    }
    if !Scope::from_all(version).is_empty() {
        ruleset = ruleset.scope(Scope::from_all(version))?;
    }
    ruleset
        .create()?
        .add_rules(path_beneath_rules(readable::for_driver(&confinement.loaded), read))?
        .add_rules(path_beneath_rules(&confinement.readable, read))?
        .add_rules(path_beneath_rules(
            devices.map(|entry| entry.path()),
            all & (read | AccessFs::WriteFile | AccessFs::IoctlDev),
        ))?
        // Drivers name their threads there.
        .add_rules(path_beneath_rules(["/proc/self/task"], all & (AccessFs::WriteFile | AccessFs::Truncate)))?
        .add_rules(path_beneath_rules(&confinement.writable, all))?
        .restrict_self()?;
    Ok(())
}

/// A rule for calls whose argument has these bits under the mask.
fn with_bits(argument: u8, mask: libc::c_int, bits: libc::c_int) -> Result<SeccompRule, Box<dyn Error>> {
    let test = SeccompCmpOp::MaskedEq(mask as u64);
    Ok(SeccompRule::new(vec![SeccompCondition::new(argument, SeccompCmpArgLen::Dword, test, bits as u64)?])?)
}

/// Refuses what Landlock leaves open: sockets, other processes, the metadata of files, and leaving
/// the process group.
fn restrict_calls(landlock_version: i32) -> Result<(), Box<dyn Error>> {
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
    let mut rules: Vec<(c_long, Vec<SeccompRule>)> = refused.into_iter().map(|call| (call, Vec::new())).collect();
    // One of a pair of datagram sockets can send to any socket that has a path. SOCK_RAW gives the same.
    const SOCKET_TYPES: c_int = 0xf;
    rules.push((SYS_socketpair, vec![with_bits(1, SOCKET_TYPES, SOCK_DGRAM)?, with_bits(1, SOCKET_TYPES, SOCK_RAW)?]));
    if landlock_version < 3 {
        // Landlock does not yet see that opening a file, even if not for writing, can empty it.
        let empties = |flags: u8| -> Result<_, Box<dyn Error>> {
            let mask = O_ACCMODE | O_TRUNC;
            Ok(vec![with_bits(flags, mask, O_RDONLY | O_TRUNC)?, with_bits(flags, mask, mask)?])
        };
        rules.extend([(SYS_openat, empties(2)?), (SYS_openat2, Vec::new())]);
        #[cfg(target_arch = "x86_64")]
        rules.push((SYS_open, empties(1)?));
    }
    if landlock_version < 6 {
        // Landlock does not yet keep signals in, so only those to this very process are allowed.
        let other = SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Ne, std::process::id().into())?;
        for call in [SYS_kill, SYS_tgkill, SYS_tkill, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo] {
            rules.push((call, vec![SeccompRule::new(vec![other.clone()])?]));
        }
    }
    // The type is narrower on some systems.
    #[allow(clippy::useless_conversion)]
    let mut rules: BTreeMap<i64, _> = rules.into_iter().map(|(call, rules)| (call.into(), rules)).collect();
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
