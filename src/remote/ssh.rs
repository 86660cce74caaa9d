//! A connection to a host's `sh`, through OpenSSH itself, so that the user's config, agent and jump hosts apply.

use std::io::{BufReader, BufWriter, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tempfile::NamedTempFile;

use crate::error;
use crate::error::{Class, Context, Error, Result};
use crate::system::process;
use crate::text;

/// It is all that a command line on either machine shows. Every login shell reads it the same way.
const COMMAND: &str = r#"exec sh -c 'IFS= read -r script && eval "$script"'"#;
/// What ssh itself exits with.
const FAILED: i32 = 255;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Destination {
    /// What the user calls it.
    pub name: String,
    /// The arguments of ssh, with the host last.
    pub arguments: Vec<String>,
    /// `mxb` has made it, and it may refuse a key for a while after it has been given that.
    pub is_managed: bool,
}

/// The one connection to a host that an invocation shares.
pub type Slot = Arc<Mutex<Option<Link>>>;

pub struct Link {
    pub input: BufWriter<ChildStdin>,
    pub output: BufReader<ChildStdout>,
    /// What the host has said of itself, once that has been read.
    pub greeting: Option<String>,
    pub process: Process,
}

/// Dropping it ends the connection.
pub struct Process {
    child: Child,
    errors: NamedTempFile,
    destination: Destination,
}

impl Link {
    /// Has `sh` evaluate `script`, which is one line. It does not wait for the host.
    ///
    /// The connection counts as broken after `patience` without an answer.
    pub fn open(destination: &Destination, script: &str, patience: Duration) -> Result<Self> {
        let errors = NamedTempFile::new()?;
        let seconds = (patience.as_secs() / 3).max(1);
        let options = [
            "BatchMode=yes".to_owned(),
            "StrictHostKeyChecking=yes".to_owned(),
            "ClearAllForwardings=yes".to_owned(),
            "RemoteCommand=none".to_owned(),
            format!("ConnectTimeout={}", seconds.max(5)),
            format!("ServerAliveInterval={seconds}"),
            "ServerAliveCountMax=2".to_owned(),
        ];
        let mut command = Command::new("ssh");
        command.args(["-T", "-a", "-x"]);
        for option in &options {
            command.args(["-o", option]);
        }
        command.args(&destination.arguments).arg(COMMAND);
        // It outlives the thread that starts it, and ends with its input when `mxb` does.
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(errors.reopen()?);
        let mut child =
            command.spawn().context(|| "cannot start `ssh`").map_err(|error| error.help("install OpenSSH's client"))?;
        let (Some(input), Some(output)) = (child.stdin.take(), child.stdout.take()) else {
            return Err(error!("ssh has no pipes"));
        };
        let mut input = BufWriter::with_capacity(256 << 10, input);
        writeln!(input, "{script}")?;
        let process = Process { child, errors, destination: destination.clone() };
        Ok(Self { input, output: BufReader::new(output), greeting: None, process })
    }
}

impl Process {
    /// Why the connection has ended.
    pub fn failure(&mut self) -> Error {
        let code = self.child.wait().ok().and_then(|status| status.code());
        if process::interrupted() {
            return Error::interrupted();
        }
        let said = String::from_utf8_lossy(&std::fs::read(self.errors.path()).unwrap_or_default()).into_owned();
        let lines: Vec<&str> = said.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        let last = text::shorten(&lines[lines.len().saturating_sub(3)..].join(" "), 600);
        let Destination { name, is_managed, .. } = &self.destination;
        // ssh has one exit code for all its troubles, so only its words tell those that last.
        if said.contains("Host key verification failed") {
            let help = if *is_managed {
                "the machine is not the one that Google names; run the command again, in case it has just been replaced"
            } else {
                "log in once with `ssh` itself, and compare the key that it shows"
            };
            let error = error!("the host key of {name} is not known, or has changed: {last}").help(help);
            return if *is_managed { error.class(Class::Outage) } else { error };
        }
        let is_lasting = ["Permission denied", "Bad configuration", "Can't open user config", "Bad owner"];
        if code == Some(FAILED) && !is_managed && is_lasting.iter().any(|words| said.contains(words)) {
            let help = "`ssh` has to log in there without a question; put your key into an agent with `ssh-add`";
            return error!("cannot log in to {name}: {last}").help(help);
        }
        if code.is_some_and(|code| code != FAILED && code < 128) && !last.is_empty() {
            let help =
                "a host needs Linux with glibc, `sh`, `tar`, `gzip` and coreutils, and room in the cluster's `folder`";
            return error!("on {name}: {last}").help(help);
        }
        let cause = if last.is_empty() { "the connection has ended" } else { &last };
        error!("cannot reach {name}: {cause}").help("see that `ssh` reaches it").class(Class::Outage)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only if it has ended.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
