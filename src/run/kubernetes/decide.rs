//! What a run needs, given every attempt that the cluster and this folder know of. This only reads.

use super::Remote;
use crate::base::error::Result;
use crate::error;
use crate::run::phase::{Phase, Status};
use crate::run::record::{History, Record, State};

pub struct Decision {
    pub next: Next,
    /// The other attempts whose end is not on record: those that have ended, and those that a start would replace.
    pub others: Vec<(Record, Status)>,
    /// The last attempt, whatever its inputs.
    pub newest: Option<Record>,
}

pub enum Next {
    /// An attempt that has ended gives the result.
    Report(Record),
    Attach(Record, Status),
    Start {
        ordinal: u32,
        /// The last attempt at the same inputs.
        after: Option<Record>,
    },
}

impl Decision {
    pub fn replaced(&self) -> impl Iterator<Item = &(Record, Status)> {
        self.others.iter().filter(|(_, status)| !status.phase.is_final() && matches!(self.next, Next::Start { .. }))
    }
}

impl Remote<'_> {
    /// `is_same` tells the attempts at the run as it is now.
    pub fn decide(&self, is_same: impl Fn(&Record) -> bool, rerun: bool) -> Result<Decision> {
        let (mut records, history) = (self.records()?, History::of(self.project.manifest, self.id));
        // This folder's word counts where the cluster's record has been deleted.
        if let Some(own) = history
            .newest(&is_same)?
            .filter(|own| records.iter().all(|other| other.workload_name() != own.workload_name()))
        {
            if self.holds(&own) {
                records.push(own);
            } else if own.state == State::Running && !rerun {
                let error = error!(
                    "attempt {} was submitted to another server or namespace, and may still be running",
                    own.attempt
                );
                return Err(error.help("switch the kubeconfig back; or to start it here as well, pass --rerun"));
            }
        }
        let ordinal = |record: &Record| record.workload.as_ref().map_or(0, |workload| workload.ordinal);
        let newest = records.iter().max_by_key(|record| record.started).cloned();
        let same = records
            .iter()
            .filter(|record| is_same(record))
            .max_by_key(|record| (record.state == State::Running, ordinal(record)))
            .cloned();
        let mut others = Vec::new();
        for record in records.into_iter().filter(|record| record.state == State::Running) {
            let status = self.observe(&record)?;
            others.push((record, status));
        }
        let own = others
            .iter()
            .position(|(record, _)| same.as_ref().is_some_and(|same| same.workload_name() == record.workload_name()));
        let again = |record: Record| Next::Start { ordinal: ordinal(&record) + 1, after: Some(record) };
        let next = match (same, own.map(|position| others.remove(position))) {
            (_, Some((record, status))) => match status.phase {
                Phase::Unsubmitted => Next::Start { ordinal: ordinal(&record), after: None },
                Phase::Cancelled | Phase::Succeeded | Phase::Failed | Phase::Lost
                    if rerun || status.phase == Phase::Cancelled =>
                {
                    others.push((record.clone(), status));
                    again(record)
                }
                _ => Next::Attach(record, status),
            },
            (Some(record), None) => {
                // An attempt that was under way when this command began is its attempt too, however it has ended.
                let is_shared = record.state == State::Failed
                    && record.finished.is_some_and(|end| end > self.project.session.host.now);
                match is_shared || (!rerun && matches!(record.state, State::Succeeded | State::Lost)) {
                    true => Next::Report(record),
                    false => again(record),
                }
            }
            (None, None) => Next::Start { ordinal: 1, after: None },
        };
        Ok(Decision { next, others, newest })
    }
}
