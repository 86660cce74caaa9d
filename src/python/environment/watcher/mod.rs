//! Spares `exec` a look at every file of a large environment, by asking a process that has watched them all.
//!
//! The watcher only counts changes, and the kernel tells it of each before the writer goes on. So an environment is as
//! it was for as long as the watcher gives the same [`Mark`]. Without a mark, every file is looked at.
//! One kind of write is told late: that through a memory map, which counts once its writer lets go of the file.

#[cfg(target_os = "linux")]
pub mod server;
#[cfg(target_os = "linux")]
mod tree;

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use socket2::{Domain, SockAddr, Socket, Type};

use crate::session::Session;
use crate::store::files;
use crate::system::process;

/// The first argument of a watcher. The environment's prefix and the socket's folder follow it.
pub const ARGUMENT: &str = "--watch-environment";
const SOCKET: &str = "socket";
/// Fewer files are looked at in a few milliseconds.
const WORTH_WATCHING: usize = 10_000;
/// About as long as it takes to look at the files instead.
const PATIENCE: Duration = Duration::from_millis(50);
/// A watcher keeps its place for this long, or a script that takes turns between environments would start one each time.
const SHORTEST_LIFE: Duration = Duration::from_mins(1);

/// A point in one watcher's life.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Mark {
    watcher: String,
    changes: u64,
}

/// A folder, wherever it has been moved.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Identity {
    device: u64,
    inode: u64,
}

impl Identity {
    fn of(folder: &Path) -> io::Result<Self> {
        let own = folder.metadata()?;
        Ok(Self { device: own.dev(), inode: own.ino() })
    }
}

/// What a watcher tells whoever connects.
#[derive(Serialize, Deserialize)]
struct Answer {
    prefix: Identity,
    age: Duration,
    /// Absent if it cannot watch that prefix.
    mark: Option<Mark>,
}

/// A path that is short enough for a socket, however long the folder's own is.
fn short_path(folder: &File, name: &str) -> PathBuf {
    PathBuf::from(format!("/proc/self/fd/{}/{name}", folder.as_raw_fd()))
}

/// The watcher of one prefix, which may not exist. A cache has one watcher at a time.
pub struct Watcher<'a> {
    executable: &'a Path,
    prefix: &'a Path,
    folder: PathBuf,
    is_missing: Cell<bool>,
}

impl<'a> Watcher<'a> {
    pub fn of(session: &'a Session<'_>, prefix: &'a Path) -> Option<Self> {
        // A run may leave no process behind.
        let is_in_run = session.host.variable("MXB_RUN_NAME").is_some();
        if !cfg!(target_os = "linux") || is_in_run || session.host.variable("MXB_NO_WATCHER").is_some() {
            return None;
        }
        let folder = session.store.folder("watcher");
        Some(Self { executable: &session.host.executable, prefix, folder, is_missing: Cell::new(false) })
    }

    pub fn mark(&self) -> Option<Mark> {
        match self.ask() {
            Ok(answer) if Identity::of(self.prefix).ok() == Some(answer.prefix) => answer.mark,
            Ok(answer) if answer.age < SHORTEST_LIFE => None,
            // It is busy, and another would be no quicker.
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => None,
            _ => {
                self.is_missing.set(true);
                None
            }
        }
    }

    fn ask(&self) -> io::Result<Answer> {
        let folder = File::open(&self.folder)?;
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        // This also limits `connect`, which waits when a stopped watcher's queue is full.
        socket.set_write_timeout(Some(PATIENCE))?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.connect(&SockAddr::unix(short_path(&folder, SOCKET))?)?;
        Ok(serde_json::from_str(&io::read_to_string(socket)?)?)
    }

    /// Starts one if [`Self::mark`] has found none. A failure costs only time, and so is not reported.
    pub fn start(&self, file_count: impl FnOnce() -> usize) {
        // The first process of a container adopts every orphan, and its program may wait for all its children.
        if !self.is_missing.get() || rustix::process::getpid().is_init() || file_count() < WORTH_WATCHING {
            return;
        }
        let mut command = Command::new(self.executable);
        command.arg0("mxb").arg(ARGUMENT).arg(self.prefix).arg(&self.folder).env_clear().current_dir("/");
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        as_grandchild(process::in_own_session(&mut command));
        if files::create_folder(&self.folder).is_ok() {
            let _ = command.status();
        }
    }
}

/// The program that takes this process's place must not find a child that it has not started.
fn as_grandchild(command: &mut Command) {
    let fork = || {
        // No watcher is better than one that holds the lock on its environment.
        process::close_files_at_exec()?;
        // SAFETY: this process has one thread.
        match unsafe { libc::fork() } {
            -1 => Err(io::Error::last_os_error()),
            0 => Ok(()),
            // SAFETY: it ends the process, and runs none of its code.
            _ => unsafe { libc::_exit(0) },
        }
    };
    // SAFETY: the closure only makes system calls, and allocates nothing.
    unsafe { command.pre_exec(fork) };
}
