//! An attempt's log for `mxb logs`: from its pods, or from what was saved of it.

use std::collections::HashMap;
use std::time::Duration;

use super::Kubernetes;
use super::logs::{Sink, Streams};
use super::pods::Which;
use crate::error;
use crate::error::{Class, Result};
use crate::run::backend::ledger::Ledger;
use crate::run::backend::outage::Outage;
use crate::run::backend::{LogRequest, LogSink};
use crate::run::record::Record;
use crate::run::{journal, saved_log};

/// Each takes a connection of its own.
const MOST_FOLLOWED: u32 = 256;

impl Kubernetes<'_> {
    /// Where the pods have gone, what was saved of the first host is all that is left.
    pub(super) fn read_log(&self, record: &Record, wanted: LogRequest, sink: &mut LogSink<'_>) -> Result<()> {
        let history = self.history();
        let is_saved = wanted.host == Some(0);
        if is_saved && saved_log::is_whole(&history.folder(record.attempt)) {
            return saved_log::read(&history, record.attempt, None, false, sink);
        }
        let mut print = |host, line: &[u8], _| {
            let mut shown = Vec::new();
            let prefix = if wanted.host.is_none() { Some(host) } else { None };
            journal::write_line(&mut shown, prefix, line)?;
            sink(&shown)
        };
        if self.read_pods(record, wanted.host, wanted.follow, &mut print)? {
            return Ok(());
        }
        if is_saved && !saved_log::is_empty(&history, record.attempt) {
            self.reporter().warn("its pod has gone, and this is the part of its log that was saved");
            return saved_log::read(&history, record.attempt, None, false, sink);
        }
        let status = self.status_of(record)?;
        let help = if status.phase.is_final() {
            "try --host all; a log goes with its pod, and only the first host's is saved, by an mxb that follows it"
        } else {
            "wait for it with --follow"
        };
        Err(error!("no pod has that log; the state of {} is {status}", self.id).help(help))
    }

    /// Passes on the log of one host, or of all. With `follow`, it returns when the workload has ended.
    /// False if no pod has a log.
    fn read_pods(&self, record: &Record, host: Option<u32>, follow: bool, sink: &mut Sink<'_>) -> Result<bool> {
        let workload = super::workload(record)?;
        let which = host.map_or(Which::All, Which::Host);
        if follow && host.is_none() && record.hosts > MOST_FOLLOWED {
            let error = error!("it has {} hosts, and at most {MOST_FOLLOWED} can be followed at once", record.hosts);
            return Err(error.help("name one with --host, or leave out --follow").class(Class::Misuse));
        }
        self.learn_secrets(workload)?;
        let mut streams = Streams::new(self, HashMap::new());
        if follow {
            let mut outage = Outage::default();
            loop {
                let status = outage.tolerate(self, || self.status_of(record))?;
                if status.is_some_and(|status| status.phase.is_final()) {
                    break;
                }
                outage.tolerate(self, || streams.attach(&self.pods(workload, &which)?, true))?;
                streams.pump(Duration::from_secs(1), sink)?;
            }
        }
        let pods = self.pods(workload, &which)?;
        streams.drain(&pods, sink)?;
        Ok(!streams.cursors.is_empty())
    }
}
