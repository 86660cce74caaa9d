//! Talking to the agent: the Python program in `agent/`, which each connection brings to its host.
//!
//! It runs on the first interpreter that the host was sent. A host that has none is bare, and holds no record.

use std::io::{BufRead, Read, Write};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::error;
use crate::error::{Class, Error, Result};
use crate::remote::ssh::{Destination, Link, Slot};
use crate::report::Progress;
use crate::run::backend::programs;
use crate::session::Session;
use crate::shell::quote;
use crate::store::Blob;
use crate::system::mutex::locked;

const BOOTSTRAP: &str = include_str!("agent/bootstrap.sh");
const LOADER: &str = include_str!("agent/loader.py");
/// Each imports only those before it.
const MODULES: [(&str, &str); 13] = [
    ("files", programs::FILES),
    ("disk", include_str!("agent/disk.py")),
    ("stock", include_str!("agent/stock.py")),
    ("work", include_str!("agent/work.py")),
    ("share", include_str!("agent/share.py")),
    ("machine", include_str!("agent/machine.py")),
    ("program", include_str!("agent/program.py")),
    ("peer", include_str!("agent/peer.py")),
    ("member", include_str!("agent/member.py")),
    ("leader", include_str!("agent/leader.py")),
    ("keeper", include_str!("agent/keeper.py")),
    ("live", include_str!("agent/live.py")),
    ("agent", include_str!("agent/agent.py")),
];
/// What a host's first line starts with. A login may print others before it.
const READY: &str = "mxb-agent";
const BARE: &str = "mxb-bare";

/// What a host says of itself.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Facts {
    /// The whole path of the cluster's `folder`.
    pub root: String,
    pub home: String,
    pub name: String,
    /// It differs between machines, and between two boots of one.
    pub boot: String,
    pub address: String,
    /// Such as `x86_64 glibc 2.36`.
    pub system: String,
    pub pci_ids: Vec<String>,
    pub has_gpu: bool,
}

pub(super) enum Greeting {
    /// With its [`Facts::system`].
    Bare(String),
    Ready(Facts),
}

#[derive(Deserialize)]
struct Answer {
    #[serde(default)]
    value: Value,
    error: Option<String>,
    size: usize,
}

/// Writes the bytes that follow a request.
pub(super) type Body<'a> = dyn Fn(&mut dyn Write) -> Result<()> + 'a;

pub(super) struct Agent<'a> {
    session: &'a Session<'a>,
    pub destination: Destination,
    folder: &'a str,
    slot: Slot,
}

fn send_modules(link: &mut Link) -> std::io::Result<()> {
    writeln!(link.input, "{}", json!(MODULES))?;
    link.input.flush()
}

fn read_greeting(link: &mut Link) -> Result<String> {
    loop {
        let mut line = Vec::new();
        if link.output.read_until(b'\n', &mut line).unwrap_or(0) == 0 {
            return Err(link.process.failure());
        }
        let line = String::from_utf8_lossy(&line);
        if line.starts_with(READY) || line.starts_with(BARE) {
            return Ok(link.greeting.insert(line.trim_end().to_owned()).clone());
        }
    }
}

fn read_answer(link: &mut Link) -> Result<(Answer, Vec<u8>)> {
    let mut line = String::new();
    if link.output.read_line(&mut line).is_err() || !line.ends_with('\n') {
        return Err(link.process.failure());
    }
    let answer: Answer = serde_json::from_str(&line)?;
    let mut body = vec![0; answer.size];
    match link.output.read_exact(&mut body) {
        Ok(()) => Ok((answer, body)),
        Err(_) => Err(link.process.failure()),
    }
}

/// A host that has stopped reading says why in its answer, or else ssh does.
fn unless_broken_pipe(sent: Result<()>) -> Result<()> {
    match sent {
        Err(error) if error.io_kind() == Some(std::io::ErrorKind::BrokenPipe) => Ok(()),
        other => other,
    }
}

impl<'a> Agent<'a> {
    pub fn new(session: &'a Session<'a>, destination: Destination, folder: &'a str) -> Self {
        let slot = session.ssh(&destination, folder);
        Self { session, destination, folder, slot }
    }

    /// The same host, over a connection of its own.
    pub fn apart(&self) -> Self {
        Self { destination: self.destination.clone(), slot: Slot::default(), ..*self }
    }

    pub fn name(&self) -> &str {
        &self.destination.name
    }

    fn open(&self) -> Result<Link> {
        let home = if self.folder.starts_with('/') { "" } else { "\"$HOME\"/" };
        let code: Vec<&str> = BOOTSTRAP.lines().filter(|line| !line.starts_with('#')).collect();
        // JSON's string is Python's too, and has no line break.
        let loader = quote(&format!("exec({})", json!(LOADER)));
        let script = format!("root={home}{}; bare={BARE}; loader={loader}; {}", quote(self.folder), code.join(" "));
        let mut link = Link::open(&self.destination, &script, self.session.http.timeout)?;
        // A failure shows when its greeting is read.
        let _ = send_modules(&mut link);
        Ok(link)
    }

    /// Starts to connect, and does not wait.
    pub fn dial(&self) -> Result<()> {
        let mut slot = locked(&self.slot);
        if slot.is_none() {
            *slot = Some(self.open()?);
        }
        Ok(())
    }

    /// Does `work` with a connection that has greeted. One that has failed is not used again.
    fn with_link<T>(&self, work: impl Fn(&mut Link, &str) -> Result<T>) -> Result<T> {
        let mut slot = locked(&self.slot);
        loop {
            let mut link = match slot.take() {
                Some(link) => link,
                None => self.open()?,
            };
            let is_old = link.greeting.is_some();
            let greeting = match link.greeting.clone() {
                Some(greeting) => greeting,
                None => read_greeting(&mut link)?,
            };
            match work(&mut link, &greeting) {
                Ok(result) => {
                    *slot = Some(link);
                    return Ok(result);
                }
                // It may have broken while it was idle. Every request can be repeated.
                Err(error) if is_old && error.is(Class::Outage) => {}
                Err(error) => return Err(error),
            }
        }
    }

    pub fn greeting(&self) -> Result<Greeting> {
        self.with_link(|_, greeting| match greeting.strip_prefix(READY) {
            Some(facts) => Ok(Greeting::Ready(serde_json::from_str(facts)?)),
            None => Ok(Greeting::Bare(greeting.trim_start_matches(BARE).trim().to_owned())),
        })
    }

    /// Fails unless the host answers now.
    pub fn reach(&self) -> Result<()> {
        locked(&self.slot).take_if(|link| link.greeting.is_some());
        self.greeting().map(drop)
    }

    /// Sends a bare host the layer of an interpreter.
    pub fn install(&self, interpreter: Blob, progress: &Progress) -> Result<Facts> {
        self.with_link(|link, greeting| {
            let mut greeting = greeting.to_owned();
            if greeting.starts_with(BARE) {
                let mut layer = self.session.store.open_checked(&interpreter.digest)?;
                let mut send = || {
                    writeln!(link.input, "{} {}", interpreter.digest.hex(), interpreter.size)?;
                    std::io::copy(&mut layer, &mut progress.writer(&mut link.input))?;
                    Ok(link.input.flush()?)
                };
                unless_broken_pipe(send())?;
                read_greeting(link)?;
                let _ = send_modules(link);
                greeting = read_greeting(link)?;
            }
            Ok(serde_json::from_str(greeting.trim_start_matches(READY))?)
        })
    }

    /// Absent for a bare host.
    pub fn exchange<T: DeserializeOwned>(
        &self,
        operation: &str,
        arguments: &Value,
        body: &Body<'_>,
    ) -> Result<Option<(T, Vec<u8>)>> {
        self.with_link(|link, greeting| {
            if greeting.starts_with(BARE) {
                return Ok(None);
            }
            let mut send = || {
                writeln!(link.input, "{}", json!([operation, arguments]))?;
                body(&mut link.input)?;
                Ok(link.input.flush()?)
            };
            unless_broken_pipe(send())?;
            let (answer, bytes) = read_answer(link)?;
            match answer.error {
                Some(cause) => Err(error!("on {}: {cause}", self.name())),
                None => Ok(Some((serde_json::from_value(answer.value)?, bytes))),
            }
        })
    }

    /// For what a bare host has nothing to say to.
    pub fn ask<T: DeserializeOwned + Default>(&self, operation: &str, arguments: &Value) -> Result<T> {
        Ok(self.exchange(operation, arguments, &|_| Ok(()))?.map(|(value, _)| value).unwrap_or_default())
    }

    /// For what needs the agent.
    pub fn send<T: DeserializeOwned>(&self, operation: &str, arguments: &Value, body: &Body<'_>) -> Result<T> {
        self.exchange(operation, arguments, body)?.map(|(value, _)| value).ok_or_else(|| self.emptied())
    }

    pub fn emptied(&self) -> Error {
        error!("{} no longer has the folder {}", self.name(), self.folder).help("`mxb apply` sends it again")
    }

    /// The connection, once a request has given it another use.
    pub fn take_link(&self) -> Result<Link> {
        locked(&self.slot).take().ok_or_else(|| self.emptied())
    }
}
