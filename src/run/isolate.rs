//! `network = false`: a network namespace that has a loopback interface and nothing else.

use std::process::{Command, Stdio};

use crate::error::{Error, Result};
use crate::system::process::Running;

/// Why a process cannot start in one.
pub const NEEDS: &str = "needs network namespaces, which containers and some distributions deny; \
    on Ubuntu, allow them with `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`";

pub fn help() -> String {
    format!("`network = false` {NEEDS}, or else remove the setting")
}

/// Whether an isolated process failed to start because it could not be isolated.
pub fn was_denied(error: &Error) -> bool {
    error.os_code() == Some(libc::EPERM)
}

#[cfg(not(target_os = "linux"))]
pub fn without_network(_: &mut Command) -> Result<()> {
    Err(crate::error!("only Linux can isolate a run").help("remove `network = false`"))
}

/// One isolated network for several processes.
pub struct Shared {
    /// In the order in which they are entered.
    namespaces: Vec<std::fs::File>,
}

impl Shared {
    pub fn new() -> Result<Self> {
        // The namespaces outlive their first process for as long as they are open here.
        let mut first = Command::new("cat");
        without_network(first.stdin(Stdio::piped()))?;
        let first = Running::start(&mut first)?;
        let mut namespaces = Vec::new();
        for kind in ["user", "net", "uts"] {
            let path = format!("/proc/{}/ns/{kind}", first.child.id());
            if std::fs::read_link(&path).ok() != std::fs::read_link(format!("/proc/self/ns/{kind}")).ok() {
                namespaces.push(std::fs::File::open(path)?);
            }
        }
        Ok(Self { namespaces })
    }

    pub fn admit(&self, command: &mut Command) -> Result<()> {
        let namespaces = self.namespaces.iter().map(std::fs::File::try_clone).collect::<Result<Vec<_>, _>>()?;
        #[cfg(target_os = "linux")]
        // SAFETY: between fork and exec the closure only makes system calls, on files that were opened before.
        unsafe {
            use std::os::fd::AsFd;
            use std::os::unix::process::CommandExt;
            let enter = |file: &std::fs::File| rustix::thread::move_into_link_name_space(file.as_fd(), None);
            command.pre_exec(move || Ok(namespaces.iter().try_for_each(enter)?));
        }
        Ok(())
    }
}

#[cfg(target_os = "linux")]
pub fn without_network(command: &mut Command) -> Result<()> {
    use std::ffi::CStr;
    use std::io;
    use std::os::unix::process::CommandExt;

    use rustix::fs::{Mode, OFlags};
    use rustix::thread::{UnshareFlags, unshare_unsafe};

    let users = format!("{0} {0} 1", rustix::process::geteuid().as_raw());
    let groups = format!("{0} {0} 1", rustix::process::getegid().as_raw());
    let write = |path: &CStr, text: &str| {
        rustix::io::write(rustix::fs::open(path, OFlags::WRONLY, Mode::empty())?, text.as_bytes())
    };
    // SAFETY: between fork and exec the closure only makes system calls, on memory that was prepared before.
    // The child has one thread, so unsharing affects no other.
    unsafe {
        command.pre_exec(move || {
            let own = UnshareFlags::NEWNET | UnshareFlags::NEWUTS;
            if unshare_unsafe(own).is_err() {
                // An ordinary user gets the right from a user namespace, in which they stay themselves.
                // Each way of denying one has its own step and error number, and all deserve the same advice.
                unshare_unsafe(UnshareFlags::NEWUSER | own)
                    .and_then(|()| write(c"/proc/self/setgroups", "deny"))
                    .and_then(|_| write(c"/proc/self/uid_map", &users))
                    .and_then(|_| write(c"/proc/self/gid_map", &groups))
                    .map_err(|_| io::Error::from_raw_os_error(libc::EPERM))?;
            }
            // The machine's own name may stand for an address that is out of reach now, and JAX would listen there.
            let name = c"localhost";
            libc::sethostname(name.as_ptr(), name.count_bytes());
            let socket = libc::socket(libc::AF_INET, libc::SOCK_DGRAM | libc::SOCK_CLOEXEC, 0);
            let mut request: libc::ifreq = std::mem::zeroed();
            request.ifr_name[..2].copy_from_slice(&[b'l' as libc::c_char, b'o' as libc::c_char]);
            request.ifr_ifru.ifru_flags = libc::IFF_UP as libc::c_short;
            if libc::ioctl(socket, libc::SIOCSIFFLAGS as _, &request) == 0 {
                Ok(())
            } else {
                Err(io::Error::last_os_error())
            }
        });
    }
    Ok(())
}
