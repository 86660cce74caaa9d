//! `mxb logs`.

use std::fs::File;
use std::io::Read;
use std::time::Duration;

use serde_json::{Value, json};

use super::Invocation;
use super::arguments::Logs;
use super::output;
use crate::base::error::{Class, Context, Result};
use crate::base::process;
use crate::error;
use crate::manifest::{Kind, NodeId};
use crate::run::record::{History, State};

pub fn run(invocation: &Invocation<'_>, arguments: &Logs) -> Result<()> {
    let manifest = invocation.manifest;
    let mut runs = match &arguments.target {
        Some(target) => {
            manifest.find(&NodeId::new(Kind::Run, target).to_string()).or_else(|_| manifest.find(target))?
        }
        None => manifest.graph.order().to_vec(),
    };
    runs.retain(|id| id.kind == Kind::Run);
    if runs.is_empty() {
        return Err(error!("only a run has a log").help("name a run; `mxb graph` lists them").class(Class::Misuse));
    }
    let mut attempts = Vec::new();
    for id in &runs {
        let record = History::of(manifest, id)
            .newest(|record| arguments.attempt.is_none_or(|attempt| attempt == record.attempt))?;
        attempts.extend(record.map(|record| (id, record)));
    }
    let (id, record) = attempts.into_iter().max_by_key(|(_, record)| record.started).ok_or_else(|| {
        match (&runs[..], arguments.attempt) {
            (_, Some(attempt)) => error!("there is no attempt {attempt}").help("leave out --attempt for the last one"),
            ([id], None) => error!("{id} has not run yet").help(format!("start it with `mxb apply {id}`")),
            (_, None) => error!("nothing has run yet").help("start with `mxb apply`"),
        }
    })?;
    if runs.len() > 1 {
        invocation.session.reporter.note(format!("this is the log of {id}, which started last"));
    }
    let history = History::of(manifest, id);
    let folder = history.folder(record.attempt);
    let path = folder.join("log");
    let (mut log, mut buffer, mut kept) = (File::open(&path).on_path("read", &path)?, vec![0; 64 << 10], Vec::new());
    let is_current = || history.is_active() && history.next_attempt() == record.attempt + 1;
    loop {
        // Asked before reading, so that the last lines are not missed.
        let is_live = arguments.follow && is_current();
        match log.read(&mut buffer).on_path("read", &path)? {
            0 if is_live => process::pause(Duration::from_millis(100))?,
            0 => break,
            count if invocation.output.json => kept.extend_from_slice(&buffer[..count]),
            count if output::write(&buffer[..count])? => {}
            _ => break,
        }
    }
    let may_be_running = is_current();
    let mut record = history.newest(|newest| newest.attempt == record.attempt)?.unwrap_or(record);
    if record.state == State::Running && !may_be_running {
        record.state = State::Interrupted;
    }
    invocation.output.print(String::new, || {
        let steps = std::fs::read_to_string(folder.join("steps.jsonl")).unwrap_or_default();
        let steps: Vec<Value> = steps.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
        json!({
            "id": id, "key": record.key, "attempt": record.attempt, "state": record.state, "exit-code": record.exit_code,
            "started": record.started, "finished": record.finished, "steps": steps, "log": String::from_utf8_lossy(&kept),
        })
    })
}
