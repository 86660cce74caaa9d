//! What an attempt's figures take from the attempts before it.

use super::Kubernetes;
use crate::error::Result;
use crate::run::backend::ledger::Ledger;
use crate::run::curve::Curve;
use crate::run::metrics;
use crate::run::record::{self, Record};

impl Kubernetes<'_> {
    /// Passes on the steps of the newest that has left any. Of one from another machine, there is only the cluster's sample.
    pub(super) fn inherit_steps(
        &self,
        predecessors: &[Record],
        take: impl FnOnce(Curve<'_>) -> Result<()>,
    ) -> Result<()> {
        for earlier in predecessors {
            let own = self.mirror_of(earlier)?.map(|own| self.history().folder(own.attempt).join(record::STEPS));
            if let Some(path) = own
                && let Some(last) = metrics::read_steps(&path)?.last()
                && earlier.summary.last_step.as_ref().is_none_or(|recorded| *recorded == last)
            {
                return take(Curve::read(&path)?);
            }
            let stored = self.stored_steps(earlier)?;
            if !stored.is_empty() {
                return take(Curve::of(|| Ok(Box::new(stored.as_bytes())))?);
            }
        }
        Ok(())
    }
}
