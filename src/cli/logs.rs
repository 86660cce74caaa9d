//! `mxb logs`.

use std::fs::File;
use std::io::Read;
use std::time::Duration;

use serde_json::{Value, json};

use super::Invocation;
use super::arguments::{Hosts, Logs};
use super::{output, status};
use crate::base::error::{Class, Context, Error, Result};
use crate::base::lines::Lines;
use crate::base::process;
use crate::error;
use crate::manifest::NodeId;
use crate::project::Project;
use crate::run::kubernetes::{self, Remote};
use crate::run::record::{self, History, Record, State};
use crate::run::{journal, metrics};

pub fn run(invocation: &Invocation<'_>, arguments: &Logs) -> Result<()> {
    let (project, runs) =
        (invocation.unlocked_project(), status::runs(invocation.manifest, arguments.target.as_slice())?);
    let (id, record) = choose(&project, &runs, arguments)?;
    if runs.len() > 1 {
        invocation.session.reporter.note(format!("this is the log of {id}, which started last"));
    }
    let host = match arguments.host {
        Some(Hosts::One(host)) if host >= record.hosts => {
            let help = format!("name one from 0 to {}, or `all`", record.hosts - 1);
            return Err(error!("{id} has no host {host}").help(help).class(Class::Misuse));
        }
        Some(Hosts::One(host)) => Some(host),
        Some(Hosts::All) if record.hosts > 1 => None,
        _ => record.workload.as_ref().map(|_| 0),
    };
    let (history, mut printer) =
        (History::of(project.manifest, id), Printer { is_kept: invocation.output.json, pending: Vec::new() });
    let folder = history.folder(record.attempt);
    let read = match &record.workload {
        None => read_saved(&history, &record, host.filter(|_| record.hosts > 1), arguments.follow, &mut printer),
        Some(_) if host == Some(0) && kubernetes::has_whole_log(&folder) => {
            read_saved(&history, &record, None, false, &mut printer)
        }
        Some(_) => read_pods(&project, id, &record, host, arguments.follow, &mut printer),
    };
    // The reader has gone, as after `| head`.
    if read.as_ref().is_err_and(|error| error.is(Class::Interrupted) && !process::interrupted()) {
        return Ok(());
    }
    read?;
    let may_be_running = record.workload.is_some() || history.is_live(record.attempt)?;
    let mut record = history.newest(|newest| newest.attempt == record.attempt)?.unwrap_or(record);
    if record.state == State::Running && !may_be_running {
        record.state = State::Interrupted;
    }
    let path = folder.join(record::STEPS);
    let steps = metrics::read_steps(&path)?;
    invocation.output.print(String::new, || {
        json!({
            "id": id, "key": record.key, "attempt": record.attempt, "state": record.state, "exit-code": record.exit_code,
            "started": record.started, "finished": record.finished, "steps": steps.collect::<Value>(),
            "log": String::from_utf8_lossy(&printer.pending),
        })
    })
}

/// Of the attempts that fit, the one that started last.
fn choose<'a>(project: &'a Project<'a>, runs: &'a [NodeId], arguments: &Logs) -> Result<(&'a NodeId, Record)> {
    let (attempt, on, mut found) = (arguments.attempt, arguments.on.as_deref(), Vec::new());
    for id in runs {
        let own = History::of(project.manifest, id)
            .newest(|record| record.is_on(on) && attempt.is_none_or(|attempt| attempt == record.attempt))?;
        // A saved log can be read while its cluster is out of reach.
        let latest = match attempt.is_none().then(|| crate::run::status::meant(project, id, on)) {
            Some(Err(error)) if own.is_some() || runs.len() > 1 => {
                project.session.reporter.warn(format!("{id} may have a newer attempt: {error}"));
                own
            }
            Some(latest) => latest?.map(|latest| latest.record),
            None => own,
        };
        found.extend(latest.map(|record| (id, record)));
    }
    found.into_iter().max_by_key(|(_, record)| record.started).ok_or_else(|| match (runs, attempt) {
        (_, Some(attempt)) => error!("there is no attempt {attempt}").help("leave out --attempt for the last one"),
        ([id], None) => error!("{id} has not run yet").help(format!("start it with `mxb apply {id}`")),
        (_, None) => error!("nothing has run yet").help("start with `mxb apply`"),
    })
}

struct Printer {
    /// For `--json`, which prints the log at the end.
    is_kept: bool,
    pending: Vec<u8>,
}

impl Printer {
    fn print(&mut self, bytes: &[u8]) -> Result<()> {
        if self.is_kept {
            self.pending.extend_from_slice(bytes);
        } else if !output::write(bytes)? {
            return Err(Error::interrupted());
        }
        Ok(())
    }
}

/// Where the pods have gone, what was saved of the first host is all that is left.
fn read_pods(
    project: &Project<'_>,
    id: &NodeId,
    record: &Record,
    host: Option<u32>,
    follow: bool,
    printer: &mut Printer,
) -> Result<()> {
    let (history, remote) = (History::of(project.manifest, id), Remote::new(project, id, &record.cluster)?);
    let mut print = |own, line: &[u8], _| {
        let mut shown = Vec::new();
        journal::write_line(&mut shown, host.is_none().then_some(own), line)?;
        printer.print(&shown)
    };
    if remote.read_logs(record, host, follow, &mut print)? {
        return Ok(());
    } else if host == Some(0)
        && history.folder(record.attempt).join(record::LOG).metadata().is_ok_and(|log| log.len() > 0)
    {
        project.session.reporter.warn("its pod has gone, and this is the part of its log that was saved");
        return read_saved(&history, record, None, false, printer);
    }
    let status = remote.observe(record)?;
    let help = match status.phase.is_final() {
        true => {
            "try --host all; a log goes with its pod, and only the first host's is saved, by an mxb that follows it"
        }
        false => "wait for it with --follow",
    };
    Err(error!("no pod has that log; the state of {id} is {status}").help(help))
}

/// With `host`, only that host's lines of a log that holds several.
fn read_saved(
    history: &History,
    record: &Record,
    host: Option<u32>,
    follow: bool,
    printer: &mut Printer,
) -> Result<()> {
    let (path, prefix) = (history.folder(record.attempt).join(record::LOG), host.map(journal::host_prefix));
    let (mut log, mut buffer, mut lines) =
        (File::open(&path).on_path("read", &path)?, vec![0; 64 << 10], Lines::default());
    loop {
        // Asked before reading, so that the last lines are not missed.
        let is_live = follow && history.is_live(record.attempt)?;
        match (log.read(&mut buffer).on_path("read", &path)?, &prefix) {
            (0, _) if is_live => process::pause(Duration::from_millis(100))?,
            (0, _) => return Ok(()),
            (count, None) => printer.print(&buffer[..count])?,
            (count, Some(prefix)) => lines.push(&buffer[..count], |line| {
                line.strip_prefix(prefix.as_bytes()).map_or(Ok(()), |own| printer.print(own))
            })?,
        }
    }
}
