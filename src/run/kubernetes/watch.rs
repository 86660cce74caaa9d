//! Follows a workload to its end, and puts that on record.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::json;

use super::Remote;
use super::logs::Streams;
use super::pods::Which;
use crate::base::error::{Class, Result};
use crate::base::{process, text};
use crate::run::job::Job;
use crate::run::journal::Journal;
use crate::run::record::{History, Record, State, Submission};
use crate::run::status::{Phase, Status};
use crate::store::files;

/// How long a finished workload stays, with its pods' logs, once its result is on record.
const TTL: Duration = Duration::from_secs(12 * 60 * 60);
/// An outage is borne for this many times the time-out of one request.
const PATIENCE: u32 = 10;
const CURSORS: &str = "cursors.json";

/// Since when the cluster has been out of reach.
#[derive(Default)]
pub struct Outage(Option<Instant>);

impl Outage {
    /// Nothing while the cluster is out of reach, and may come back.
    pub fn bear<T>(&mut self, remote: &Remote<'_>, call: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
        let session = remote.project.session;
        match call() {
            Err(error) if error.is(Class::Outage) => {
                if self.0.is_none() {
                    session.reporter.status("Waiting", format!("for the cluster of {}: {error}", remote.id));
                }
                match self.0.get_or_insert_with(Instant::now).elapsed() < session.http.timeout * PATIENCE {
                    true => Ok(None),
                    false => Err(error.help("the run goes on without mxb; the next `mxb apply` attaches to it")),
                }
            }
            other => {
                self.0 = None;
                other.map(Some)
            }
        }
    }
}

impl Remote<'_> {
    /// Saves the first host's log until the workload ends. It is shown too if it `is_live`. The caller holds the run's lock.
    pub fn follow(&self, job: &Job<'_>, record: Record, is_live: bool) -> Result<Record> {
        let (reporter, mut record) = (self.project.session.reporter, self.keep(record)?);
        let (history, workload) = (History::of(self.project.manifest, self.id), super::workload(&record)?.clone());
        let path = history.folder(record.attempt).join(CURSORS);
        let saved = files::read_json(&path);
        let mut journal = Journal::open(
            job,
            &history.folder(record.attempt),
            Some(reporter).filter(|_| is_live),
            false,
            saved.is_some(),
        )?;
        let (cursors, stages) = saved.unwrap_or_default();
        journal.stages = stages;
        self.learn_secrets(&workload)?;
        let (mut streams, mut outage) = (Streams::new(self, cursors), Outage::default());
        let (mut shown, mut changed) = (String::new(), Instant::now());
        let mut round = |streams: &mut Streams<'_>, journal: &mut Journal<'_>| -> Result<Option<Status>> {
            let seen = outage.bear(self, || Ok((self.observe(&record)?, self.pods(&workload, &Which::Host(0))?)))?;
            let mut sink = |host, line: &[u8], time| journal.line(host, line, time);
            if let Some((status, pods)) = seen {
                if status.phase.is_final() {
                    return streams.drain(&pods, &mut sink).map(|()| Some(status));
                } else if is_live && status.to_string() != shown {
                    (shown, changed) = (status.to_string(), Instant::now());
                    reporter.status("Watching", format!("{}: {shown}", self.id));
                }
                streams.attach(&pods, true)?;
            }
            // What has stood for long is unlikely to change in the next moment.
            let pause = (changed.elapsed() / 10).clamp(Duration::from_millis(250), Duration::from_secs(5));
            streams.pump(pause, &mut sink).map(|()| None)
        };
        let status = loop {
            let ended = round(&mut streams, &mut journal);
            journal.flush()?;
            files::write_json(&path, &(&streams.cursors, &journal.stages))?;
            if process::interrupted() {
                reporter.warn(format!(
                    "{0} goes on as {1}; `mxb apply` attaches to it again, and `mxb cancel {0}` stops it",
                    self.id, workload.name
                ));
            }
            if let Some(status) = ended? {
                break status;
            }
        };
        history.summarize(&mut record, job.spec.warm_up)?;
        (record.finished, record.restarts) = (Some(status.ended.unwrap_or_else(Timestamp::now)), status.restarts);
        record.stages = std::mem::take(&mut journal.stages);
        (record.state, record.exit_code) = match status.phase {
            Phase::Succeeded => (State::Succeeded, Some(0)),
            Phase::Cancelled => (State::Cancelled, None),
            Phase::Lost => (State::Lost, None),
            _ => {
                let (mut reason, code) = self.post_mortem(&record, &status.reason)?;
                let step = record
                    .stages
                    .last()
                    .filter(|_| !reason.contains(" in the step `"))
                    .map(|stage| format!(" in the step `{}`", stage.name));
                if reason == "it timed out" {
                    reason.extend(job.spec.policy.timeout.map(|limit| format!(" after {}", text::duration(limit))));
                    reason += &journal.excerpt(0);
                }
                reason.insert_str(reason.find(", after printing:").unwrap_or(reason.len()), &step.unwrap_or_default());
                record.reason = Some(reason);
                (State::Failed, code)
            }
        };
        self.conclude(&record)
    }

    /// The record comes before the TTL, so that no result is lost with its workload.
    fn conclude(&self, record: &Record) -> Result<Record> {
        self.store_steps(record)?;
        let agreed = self.update(record, |stored| stored.clone_from(record))?;
        let ttl = json!({ "spec": { "ttlSecondsAfterFinished": TTL.as_secs() } });
        if let Err(error) = self.client.patch(&self.path_of(super::workload(record)?), &ttl) {
            self.project
                .session
                .reporter
                .warn(format!("the workload of {} stays until it is deleted: {error}", self.id));
        }
        self.keep(agreed)
    }

    /// Stops a workload. The record says so first, so that nobody takes it for lost.
    pub fn cancel(&self, record: &Record) -> Result<Record> {
        let set_stage = |record: &mut Record| {
            record.workload.iter_mut().for_each(|workload| workload.stage = Submission::Cancelling)
        };
        let record = self.update(record, set_stage)?;
        if record.state != State::Running {
            return Ok(record);
        }
        self.client.delete(&self.path_of(super::workload(&record)?))?;
        self.update(&record, |record| (record.state, record.finished) = (State::Cancelled, Some(Timestamp::now())))
    }

    /// Waits until a cancelled workload's pods have gone, so that they and their successors never write the same files.
    pub(super) fn outlast(&self, record: &Record, grace: Duration) -> Result<()> {
        let end = Instant::now() + grace + Duration::from_secs(30);
        while Instant::now() < end && !self.pods(super::workload(record)?, &Which::Phase("Running"))?.is_empty() {
            process::pause(Duration::from_millis(500))?;
        }
        Ok(())
    }
}
