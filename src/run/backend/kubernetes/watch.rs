//! Follows a workload to its end, and puts that on record.

use std::path::Path;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::json;

use super::logs::Streams;
use super::pods::{Pod, Which};
use super::progress::Progress;
use super::{Kubernetes, held};
use crate::error::Result;
use crate::run::backend::Attempt;
use crate::run::backend::ledger::Ledger;
use crate::run::backend::outage::Outage;
use crate::run::job::Job;
use crate::run::journal::Journal;
use crate::run::phase::{Phase, Status};
use crate::run::record::{Record, State, Submission, Workload};
use crate::run::usage::Held;
use crate::system::process;

/// How long a finished workload stays, with its pods' logs, once its result is on record.
const TTL: Duration = Duration::from_secs(12 * 60 * 60);
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// Gives an input that has changed while an attempt ran.
pub(super) type Review<'a> = dyn Fn() -> Result<Option<String>> + 'a;

/// How a workload has ended.
struct End {
    status: Status,
    /// Whether its log was read to the end.
    is_whole: bool,
}

/// Polls one workload, and saves its first host's log meanwhile.
struct Watcher<'a> {
    cluster: &'a Kubernetes<'a>,
    record: &'a Record,
    workload: &'a Workload,
    is_live: bool,
    streams: Streams<'a>,
    outage: Outage,
    held: Held,
    /// The status that was shown last, and when.
    shown: String,
    shown_at: Instant,
}

impl Watcher<'_> {
    /// The progress is saved after each poll, also after one that has failed.
    fn wait_for_end(&mut self, journal: &mut Journal<'_>, folder: &Path) -> Result<End> {
        loop {
            let polled = self.poll(journal);
            let progress = Progress {
                cursors: self.streams.cursors.clone(),
                stages: journal.stages.clone(),
                lengths: journal.lengths()?,
                held: self.held.clone(),
                is_whole: matches!(polled, Ok(Some(End { is_whole: true, .. }))),
            };
            progress.write(folder)?;
            if process::interrupted() {
                let id = self.cluster.id;
                let name = &self.workload.name;
                self.cluster.reporter().warn(format!(
                    "{id} goes on as {name}; `mxb apply` attaches to it again, and `mxb cancel {id}` stops it"
                ));
            }
            if let Some(end) = polled? {
                return Ok(end);
            }
        }
    }

    /// Looks at the workload once. Unless it has ended, this then reads its log for a while.
    fn poll(&mut self, journal: &mut Journal<'_>) -> Result<Option<End>> {
        let cluster = self.cluster;
        let seen = self.outage.tolerate(cluster, || {
            let status = cluster.status_of(self.record)?;
            let pods = cluster.pods(self.workload, &Which::Host(0))?;
            if status.phase == Phase::Preempted && self.is_live {
                cluster.revive(self.workload)?;
            }
            if !status.phase.is_final() {
                self.streams.attach(&pods, true)?;
            }
            Ok((status, pods))
        })?;
        let mut sink = |host, line: &[u8], time| journal.line(host, line, time);
        if let Some((status, pods)) = seen {
            held::add_pods(&mut self.held, &pods);
            if status.phase.is_final() {
                let is_whole = self.streams.drain(&pods, &mut sink)?;
                return Ok(Some(End { status, is_whole }));
            }
            self.show(&status);
        }
        // What has stood for long is unlikely to change in the next moment.
        let pause = (self.shown_at.elapsed() / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        self.streams.pump(pause, &mut sink)?;
        Ok(None)
    }

    fn show(&mut self, status: &Status) {
        let text = status.to_string();
        if self.is_live && text != self.shown {
            self.shown = text;
            self.shown_at = Instant::now();
            self.cluster.reporter().status("Watching", format!("{}: {}", self.cluster.id, self.shown));
        }
    }
}

fn note_end(record: &mut Record, end: &End) {
    let status = &end.status;
    record.finished = Some(status.ended.unwrap_or_else(Timestamp::now));
    record.restarts = status.restarts;
    record.evictions = status.evictions;
    record.is_partial = !end.is_whole;
    record.state = match status.phase {
        Phase::Succeeded => State::Succeeded,
        Phase::Cancelled => State::Cancelled,
        Phase::Lost => State::Lost,
        _ => State::Failed,
    };
    record.exit_code = if record.state == State::Succeeded { Some(0) } else { None };
    if record.state == State::Cancelled && !status.reason.is_empty() {
        record.reason = Some(status.reason.clone());
    }
}

/// Orders the records of one attempt by how much of its log they have seen.
fn coverage(record: &Record) -> (usize, bool) {
    (record.summary.steps, !record.is_partial)
}

impl Kubernetes<'_> {
    /// Saves the first host's log until the workload ends. The caller holds the run's lock.
    ///
    /// The `apply` that waits for this attempt gives a `review`, and is shown the log.
    pub(super) fn follow(&self, job: &Job<'_>, record: Record, review: Option<&Review<'_>>) -> Result<Record> {
        let is_live = review.is_some();
        let was_running = record.is_running();
        let mut record = self.keep(record)?;
        let history = self.history();
        let workload = super::workload(&record)?.clone();
        let folder = history.folder(record.attempt);
        let saved = Progress::read(&folder);
        let shown_on = if is_live { Some(self.reporter()) } else { None };
        let mut journal = Journal::open(job, &folder, shown_on, false, saved.lengths)?;
        journal.stages = saved.stages;
        let predecessors = self.predecessors(&record)?;
        if saved.lengths == [0, 0] {
            self.inherit_steps(&predecessors, |curve| journal.inherit(curve))?;
        }
        let may_quote = self.learn_secrets(&workload)?;

        let mut watcher = Watcher {
            cluster: self,
            record: &record,
            workload: &workload,
            is_live,
            streams: Streams::new(self, saved.cursors),
            outage: Outage::default(),
            held: saved.held,
            shown: String::new(),
            shown_at: Instant::now(),
        };
        let end = watcher.wait_for_end(&mut journal, &folder)?;
        let mut held = std::mem::take(&mut watcher.held);
        drop(watcher);
        held.join(&self.held_so_far(&record)?);
        record.note_held(&held);

        history.summarize(&mut record, job.spec.warm_up)?;
        record.stages = journal.stages;
        note_end(&mut record, &end);
        self.complete_steps(job, &mut record)?;
        record.summary.predecessors = Some(predecessors.len());
        self.note_matches(job, &mut record);
        if record.state == State::Failed {
            self.post_mortem(job, &mut record, &end.status.reason, may_quote)?;
        }
        // A workload may wait for days, so what it has read in place is looked at again by whoever sees it succeed.
        if was_running && record.has_succeeded() {
            record.changed_input = match review.map(|review| review()).transpose()?.flatten() {
                Some(change) => Some(change),
                None => self.changed_read(&record)?,
            };
        }
        let record = self.conclude(&record)?;
        // A workload that cannot start, or that Kueue has given up on, never ends, so no TTL would remove it.
        if end.status.phase == Phase::Failed && end.status.ended.is_none() {
            self.client.delete(&self.path_of(&workload))?;
        }
        Ok(record)
    }

    /// For [`Ledger::catch_up`].
    pub(super) fn look_again(&self, mut record: Record) -> Result<Attempt> {
        let status = if record.is_running() { self.status_of(&record)? } else { Status::of_record(&record) };
        let Some(_lock) = self.lock_if_writable()? else {
            record.attempt = self.mirror_of(&record)?.map_or(0, |own| own.attempt);
            return Ok(Attempt { record, status });
        };
        if status.phase.is_final()
            && (record.is_running() || record.is_partial)
            && let Ok(job) = Job::of(self.project.manifest, self.id)
        {
            return Ok(Attempt::recorded(self.follow(&job, record, None)?));
        }
        Ok(Attempt { record: self.keep(record)?, status })
    }

    /// The record comes before the TTL, so that no result is lost with its workload.
    fn conclude(&self, record: &Record) -> Result<Record> {
        // The first to see the end says how it ended, but whoever has read more of the log has the better figures.
        let agreed = self.update(record, |stored| {
            if stored.state == State::Running {
                stored.clone_from(record);
            } else if coverage(record) > coverage(stored) {
                stored.summary = record.summary.clone();
                stored.stages = record.stages.clone();
                stored.is_partial = record.is_partial;
            }
            if let Some(usage) = &record.usage {
                stored.note_held(&usage.held);
            }
            if record.changed_input.is_some() {
                stored.changed_input.clone_from(&record.changed_input);
            }
        })?;
        if coverage(&agreed) == coverage(record) {
            self.store_steps(record)?;
        }
        let path = self.path_of(super::workload(record)?);
        let ttl = json!({ "spec": { "ttlSecondsAfterFinished": TTL.as_secs() } });
        if let Err(error) = self.client.patch(&path, &ttl) {
            self.reporter().warn(format!("the workload of {} stays until it is deleted: {error}", self.id));
        }
        self.keep(agreed)
    }

    /// Stops a workload. The record says so first, so that nobody takes it for lost.
    /// If it is another user's, the record tells them by whom it was stopped, with `verb`.
    pub(super) fn stop(&self, record: &Record, verb: &str) -> Result<Record> {
        let reason = if self.is_own(record)? { None } else { Some(format!("{verb} by {}", self.signature()?)) };
        let held = self.held_by_pods(record)?;
        let record = self.update_running(record, |record| {
            record.note_held(&held);
            record.reason.clone_from(&reason);
            if let Some(workload) = &mut record.workload {
                workload.stage = Submission::Cancelling;
            }
        })?;
        if record.state != State::Running {
            return Ok(record);
        }
        let workload = super::workload(&record)?;
        if self.client.get(&self.path_of(workload))?.is_none() {
            // A Secret that was made for it has no owner yet. Someone who may not delete one can still cancel.
            let _ = self.client.delete(&self.secret_path(workload));
        }
        self.client.delete(&self.path_of(workload))?;
        self.update_running(&record, |record| {
            record.state = State::Cancelled;
            record.finished = Some(Timestamp::now());
            record.is_partial = true;
        })
    }

    /// Waits until a cancelled workload's pods have gone, so that they and their successors never write the same files.
    pub(super) fn wait_for_pods(&self, record: &Record, grace: Duration) -> Result<()> {
        let deadline = Instant::now() + grace + Duration::from_secs(30);
        while Instant::now() < deadline {
            // A pod may still count as pending when its container has started.
            let pods = self.pods(super::workload(record)?, &Which::All)?;
            if pods.iter().all(Pod::has_ended) {
                break;
            }
            process::pause(Duration::from_millis(500))?;
        }
        Ok(())
    }
}
