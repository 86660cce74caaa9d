//! What a run needs, given every attempt that the cluster and this folder know of. This only reads.

use super::ledger::Ledger;
use super::{Attempt, Decision, Next, Outdated, Question, Start};
use crate::error;
use crate::error::Result;
use crate::output::Location;
use crate::run::job::Job;
use crate::run::phase::Phase;
use crate::run::record::{Record, State};

pub(super) fn decide(cluster: &impl Ledger, job: &Job<'_>, question: &Question) -> Result<Decision> {
    let records = known_records(cluster, question)?;
    let newest = records.iter().max_by_key(|record| record.started).cloned();
    let matching = records.iter().filter(|record| question.matches(record));
    let same = matching.max_by_key(|record| (record.is_running(), ordinal(record), record.started)).cloned();
    let mut others = Vec::new();
    for record in records.into_iter().filter(Record::is_running) {
        others.push(cluster.observe(record)?);
    }
    let mut next = match same {
        None => Next::Start(Start { ordinal: 1, may_reuse: !question.rerun, ..Start::default() }),
        Some(same) => match others.iter().position(|other| other.record.workload_name() == same.workload_name()) {
            Some(position) => {
                let own = others.remove(position);
                after_unfinished(job, own, question, &mut others)
            }
            None => after_finished(cluster, job, same, question),
        },
    };
    if let Next::Start(start) = &mut next {
        // No attempt continues in a place that the cluster's `outputs` no longer names.
        if let Some(after) = &mut start.after {
            let root = cluster.root()?;
            after.output.take_if(|output| !root.as_ref().is_some_and(|root| root.contains(&output.location)));
        }
        for attempt in others.extract_if(.., |attempt| !attempt.status.phase.is_final()) {
            let is_foreign = cluster.is_foreign(&attempt.record)?;
            start.replaces.push(Outdated::Attempt { attempt: Box::new(attempt), is_foreign });
        }
    }
    Ok(Decision { next, others, newest })
}

/// Where the cluster's record has gone, those in its bucket and in this folder count.
fn known_records<L: Ledger>(cluster: &L, question: &Question) -> Result<Vec<Record>> {
    let mut records = cluster.records()?;
    records.retain(|record| cluster.is_of_manifest(record) || question.matches(record));
    let is_on_record = records.iter().any(|record| question.matches(record));
    if !is_on_record
        && let Some(inputs) = &question.inputs
        && let Some(root @ Location::Bucket { bucket, .. }) = &cluster.root()?
        && let Some(success) =
            cluster.successes_in(&cluster.project().session.google().bucket(bucket), root, inputs)?.pop()
    {
        let own = cluster.history().newest(|record| question.matches(record))?;
        if own.is_none_or(|own| own.started <= success.started) {
            records.push(success);
            return Ok(records);
        }
    }
    let Some(own) = cluster.history().newest(|record| question.matches(record))? else { return Ok(records) };
    if records.iter().any(|other| other.workload_name() == own.workload_name()) {
        return Ok(records);
    }
    // Its output folder outlives a cluster that is made anew.
    if cluster.holds(&own) || (!is_on_record && own.output.is_some() && !own.is_running()) {
        records.push(own);
    } else if own.is_running() && !question.rerun {
        let (there, way_back) = L::ELSEWHERE;
        let error = error!("attempt {} was submitted to {there}, and may still be running", own.attempt);
        return Err(error.help(format!("{way_back}; or to start it here as well, pass --rerun")));
    }
    Ok(records)
}

/// Whether an attempt that may have done its work can be followed by another, which repeats none of that.
fn can_continue(job: &Job<'_>, record: &Record) -> bool {
    job.spec.resumes() && record.output.is_some()
}

/// The attempt at these inputs has no end on record. If another is to start, it joins `others`, to be put on record first.
fn after_unfinished(job: &Job<'_>, own: Attempt, question: &Question, others: &mut Vec<Attempt>) -> Next {
    let phase = own.status.phase;
    if phase == Phase::Unsubmitted {
        return Next::Start(Start { ordinal: ordinal(&own.record), ..Start::default() });
    }
    let continues = phase == Phase::Lost && can_continue(job, &own.record);
    if matches!(phase, Phase::Cancelled | Phase::Interrupted) || continues || (question.rerun && phase.is_final()) {
        let mut last = own.record.clone();
        if continues {
            last.state = State::Lost;
        } else if phase == Phase::Interrupted {
            last.state = State::Interrupted;
        }
        let next = start_after(last);
        others.push(own);
        return next;
    }
    Next::Attach(own)
}

fn after_finished(cluster: &impl Ledger, job: &Job<'_>, record: Record, question: &Question) -> Next {
    // An attempt that was under way when this command began is its attempt too, however it has ended.
    let has_just_ended = record.finished.is_some_and(|end| end > cluster.project().session.host.now);
    let stands = match record.state {
        State::Failed | State::Cancelled => has_just_ended,
        State::Lost if can_continue(job, &record) => has_just_ended && !question.rerun,
        State::Succeeded | State::Lost => !question.rerun,
        State::Running | State::Interrupted => false,
    };
    if stands { Next::Report(record) } else { start_after(record) }
}

fn start_after(record: Record) -> Next {
    Next::Start(Start { ordinal: ordinal(&record) + 1, after: Some(record), ..Start::default() })
}

fn ordinal(record: &Record) -> u32 {
    record.workload.as_ref().map_or(0, |workload| workload.ordinal)
}
