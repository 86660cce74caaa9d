//! Waiting for a cluster that is out of reach.

use std::time::Instant;

use super::ledger::Ledger;
use crate::error::{Class, Result};

/// An outage is tolerated for this many times the time-out of one request, which is a day by default.
const MOST_TIMEOUTS: u32 = 24 * 60;

#[derive(Default)]
pub(super) struct Outage {
    /// Since when the cluster has been out of reach.
    since: Option<Instant>,
}

impl Outage {
    /// Makes a call. It gives nothing while the cluster is out of reach, and may come back.
    pub(super) fn tolerate<T>(&mut self, cluster: &impl Ledger, call: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
        let error = match call() {
            // A login that has lapsed can be renewed in another terminal.
            Err(error) if error.is(Class::Outage) || error.is(Class::Refused(401)) => error,
            answered => {
                self.since = None;
                return answered.map(Some);
            }
        };
        if self.since.is_none() {
            cluster.reporter().status("Waiting", format!("for the cluster of {}: {error}", cluster.id()));
        }
        let since = self.since.get_or_insert_with(Instant::now);
        if since.elapsed() < cluster.project().session.http.timeout * MOST_TIMEOUTS {
            return Ok(None);
        }
        Err(error.help("the run goes on without mxb; the next `mxb apply` attaches to it"))
    }
}
