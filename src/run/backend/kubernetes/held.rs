//! For how long an attempt has had its machines. A slice is held for as long as any of its hosts is.

use jiff::Timestamp;

use super::Kubernetes;
use super::pods::{Pod, Which};
use crate::error::{Class, Result};
use crate::run::backend::ledger::Ledger;
use crate::run::record::Record;
use crate::run::usage::Held;

pub(super) fn add_pods(held: &mut Held, pods: &[Pod]) {
    for pod in pods {
        if let Some(start) = pod.placed {
            held.add(start, pod.ended.unwrap_or_else(Timestamp::now));
        }
    }
}

impl Kubernetes<'_> {
    pub(super) fn held_by_pods(&self, record: &Record) -> Result<Held> {
        let workload = super::workload(record)?;
        // There can be thousands, so the first stands for all while it is at work.
        let mut pods = self.pods(workload, &Which::Host(0))?;
        if record.hosts > 1 && pods.iter().all(|pod| pod.ended.is_some()) {
            pods = self.pods(workload, &Which::All)?;
        }
        let mut held = Held::default();
        add_pods(&mut held, &pods);
        Ok(held)
    }

    /// From its record, from the pods that exist, and from what those that have gone have kept.
    pub(super) fn held_so_far(&self, record: &Record) -> Result<Held> {
        let Some(usage) = &record.usage else { return Ok(Held::default()) };
        let mut held = self.held_by_pods(record)?;
        held.join(&usage.held);
        match self.kept_times(record) {
            Ok(kept) => held.join(&kept),
            Err(error) if error.is(Class::Interrupted) => return Err(error),
            Err(error) => self.reporter().warn(format!("the chip-hours of {} may lack earlier pods: {error}", self.id)),
        }
        Ok(held)
    }
}
