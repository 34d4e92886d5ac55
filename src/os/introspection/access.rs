//! Explains why a process cannot be inspected, and what to change. See ptrace(2), "Ptrace access
//! mode checking".

use std::fs;
use std::os::unix::fs::MetadataExt;

use super::process::read_status_field;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AccessError {
    #[error("no running process has id {0}")]
    NotFound(u32),
    #[error("process {0} is this clscope process")]
    OwnProcess(u32),
    #[error("process {0} is a kernel thread, and has no user-space stack")]
    KernelThread(u32),
    #[error(
        "process {pid} runs as user id {uid}; run clscope as that user, or as root with \
         CAP_SYS_PTRACE (in a container: --cap-add=SYS_PTRACE)"
    )]
    OtherUser { pid: u32, uid: u32 },
    #[error(
        "process {0} is not dumpable, as after setuid, setcap or prctl(PR_SET_DUMPABLE, 0); run \
         clscope as root"
    )]
    NotDumpable(u32),
    #[error(
        "kernel.yama.ptrace_scope is 1, which allows ptrace only of clscope's own descendants; \
         run `sudo sysctl kernel.yama.ptrace_scope=0`, run clscope as root, or start the program \
         with `clscope trace`"
    )]
    DescendantsOnly,
    #[error(
        "kernel.yama.ptrace_scope is 2, which allows ptrace only with CAP_SYS_PTRACE; run \
         `sudo sysctl kernel.yama.ptrace_scope=0`, or run clscope as root"
    )]
    AdministratorOnly,
    #[error(
        "kernel.yama.ptrace_scope is 3, which disables ptrace until reboot; set it to 0 in \
         /etc/sysctl.d and reboot"
    )]
    PtraceDisabled,
    #[error("process {pid} is already traced by process {tracer_pid}; detach that debugger first")]
    AlreadyTraced { pid: u32, tracer_pid: u32 },
    #[error(
        "ptrace of process {0} is denied by a seccomp filter or a security module; in a container \
         add --cap-add=SYS_PTRACE, and with SELinux run `sudo setsebool deny_ptrace 0`"
    )]
    PtraceDenied(u32),
}

/// The facts that decide whether ptrace is allowed.
struct AccessContext {
    pid: u32,
    target_uid: u32,
    own_uid: u32,
    is_dumpable: bool,
    is_descendant: bool,
    ptrace_scope: u32,
}

impl AccessContext {
    fn explain_denial(&self) -> AccessError {
        let pid = self.pid;
        match self.ptrace_scope {
            3.. => AccessError::PtraceDisabled,
            _ if self.target_uid != self.own_uid => AccessError::OtherUser {
                pid,
                uid: self.target_uid,
            },
            _ if !self.is_dumpable => AccessError::NotDumpable(pid),
            2 => AccessError::AdministratorOnly,
            1 if !self.is_descendant => AccessError::DescendantsOnly,
            _ => AccessError::PtraceDenied(pid),
        }
    }
}

/// Call it after the kernel has refused access to `pid`.
pub(super) fn explain_denial(pid: u32) -> AccessError {
    let Some(target_uid) = read_status_field(pid, "Uid:") else {
        return AccessError::NotFound(pid);
    };
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let context = AccessContext {
        pid,
        target_uid,
        own_uid: rustix::process::geteuid().as_raw(),
        // The files of a process that is not dumpable belong to root.
        is_dumpable: fs::metadata(format!("/proc/{pid}/mem"))
            .is_ok_and(|metadata| metadata.uid() == target_uid),
        is_descendant: crate::os::usage::list_tree_pids(std::process::id())
            .any(|descendant| descendant == pid),
        ptrace_scope: scope.trim().parse().unwrap_or(0),
    };
    context.explain_denial()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_the_setting_that_denies_access() {
        let explain = |ptrace_scope, target_uid, is_dumpable, is_descendant| {
            let context = AccessContext {
                pid: 7,
                target_uid,
                own_uid: 1000,
                is_dumpable,
                is_descendant,
                ptrace_scope,
            };
            context.explain_denial()
        };
        assert_eq!(explain(1, 1000, true, false), AccessError::DescendantsOnly);
        assert_eq!(explain(1, 1000, true, true), AccessError::PtraceDenied(7));
        assert_eq!(explain(2, 1000, true, true), AccessError::AdministratorOnly);
        assert_eq!(explain(3, 0, true, true), AccessError::PtraceDisabled);
        assert_eq!(explain(0, 1000, false, false), AccessError::NotDumpable(7));
        assert_eq!(
            explain(1, 0, true, false),
            AccessError::OtherUser { pid: 7, uid: 0 }
        );
    }
}
