//! `--detach` on `local` and `docker`: a second `mxb`, in a session of its own, follows the run.

use std::ffi::OsString;
use std::io::{Read, Seek};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use super::job::Job;
use super::record::{History, Record, State};
use crate::base::error::{Context, Error, Result};
use crate::base::process;
use crate::error;
use crate::project::Project;

/// `arguments` make that `mxb` read the same manifest. It takes the run's lock, so the caller must not hold it.
pub fn start(project: &Project<'_>, job: &Job<'_>, arguments: &[OsString], rerun: bool) -> Result<Record> {
    let (history, mut said) = (History::of(project.manifest, job.id), tempfile::tempfile_in(project.state_folder()?)?);
    let before = history.next_attempt()?;
    let mut command = Command::new(std::env::current_exe()?);
    command.args(arguments).args(["--quiet", "apply", "--background", "--on"]).arg(job.spec.cluster.to_string());
    command.args(rerun.then_some("--rerun")).arg(job.id.to_string());
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(said.try_clone()?);
    // SAFETY: the closure makes one system call and allocates nothing.
    unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
    let mut child = command.spawn().context(|| "cannot start a second mxb")?;
    loop {
        let ended = child.try_wait()?;
        let is_followed = |record: &Record| record.state == State::Running && history.is_active();
        match (history.newest(|_| true)?, ended) {
            (Some(record), _) if record.attempt >= before || is_followed(&record) => return record.into_result(job.id),
            (Some(record), Some(status)) if status.success() => return Ok(record),
            (_, None) => process::pause(Duration::from_millis(20))?,
            (_, Some(status)) => {
                let mut text = String::new();
                said.rewind().and_then(|()| said.read_to_string(&mut text))?;
                let silent = || error!("the second mxb {}", process::describe_exit(status));
                return Err(if text.is_empty() { silent() } else { Error::new(text.trim()) });
            }
        }
    }
}
