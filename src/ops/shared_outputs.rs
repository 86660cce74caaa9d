//! What the clusters say of an output folder that `clean` has found: whether anyone is using it, and whose it is.

use std::collections::{BTreeMap, BTreeSet};

use crate::error;
use crate::error::Result;
use crate::manifest::spec::Cluster;
use crate::manifest::{Kind, NodeId};
use crate::output::Location;
use crate::run::attempts::Attempts;
use crate::run::backend::{Backend, Connection};
use crate::run::cluster_outputs;
use crate::run::record::{self, Record};

pub(super) enum Use {
    /// A run that is under way writes or reads it, or that cannot be ruled out.
    Needed,
    Own,
    /// With the person who has last written to it.
    Others(String),
}

struct Ledger<'a> {
    backend: Box<dyn Backend + 'a>,
    /// Of every project and user in the namespace.
    records: Vec<Record>,
}

/// Each cluster is asked once, when the first folder that is not on this machine is met.
pub(super) struct Ledgers<'a> {
    attempts: Attempts<'a>,
    by_cluster: BTreeMap<String, Ledger<'a>>,
    /// The clusters that do not exist at present.
    absent: BTreeSet<String>,
    /// Absent until they have been asked.
    have_all_answered: Option<bool>,
}

fn overlap(one: &Location, other: &Location) -> bool {
    one.contains(other) || other.contains(one)
}

impl<'a> Ledgers<'a> {
    pub(super) fn new(attempts: Attempts<'a>) -> Self {
        Self { attempts, by_cluster: BTreeMap::new(), absent: BTreeSet::new(), have_all_answered: None }
    }

    fn ask(&mut self, run: &'a NodeId) -> Result<()> {
        let manifest = self.attempts.project.manifest;
        for id in manifest.graph.order().iter().filter(|id| id.kind == Kind::Cluster) {
            let cluster = Cluster::Declared(id.clone());
            match self.attempts.connect(run, &cluster)? {
                Connection::NotCreated => _ = self.absent.insert(id.name.to_string()),
                connection => {
                    let backend = connection.require(&cluster)?;
                    let records = backend.everyones_attempts()?;
                    self.by_cluster.insert(id.name.to_string(), Ledger { backend, records });
                }
            }
        }
        Ok(())
    }

    /// `record` is this folder's last that names the location.
    pub(super) fn judge(&mut self, run: &'a NodeId, location: &Location, record: &Record) -> Result<Use> {
        let project = self.attempts.project;
        if self.have_all_answered.is_none() {
            let asked = self.ask(run);
            self.have_all_answered = Some(asked.is_ok());
            if let Err(error) = asked {
                project.session.reporter.warn(format!("outputs on clusters stay, since they may be in use: {error}"));
            }
        }
        if self.have_all_answered == Some(false) {
            return Ok(Use::Needed);
        }
        let ledger = self.by_cluster.get(&record.cluster);
        if ledger.is_none() && !self.absent.contains(&record.cluster) {
            let error = error!("outputs on `{}` stay, since that cluster has left the manifest", record.cluster);
            project.session.reporter.warn(error);
            return Ok(Use::Needed);
        }
        if ledger.is_none() && matches!(location, Location::Storage { .. } | Location::Host { .. }) {
            return Ok(Use::Needed);
        }
        let writes = |other: &Record| other.output.as_ref().is_some_and(|output| output.location == *location);
        let compiles = |other: &Record| {
            other.output.as_ref().is_some_and(|output| cluster_outputs::jax_cache_of(&output.location) == *location)
        };
        let uses =
            |other: &Record| writes(other) || compiles(other) || other.reads.iter().any(|read| overlap(read, location));
        if self.by_cluster.values().flat_map(|ledger| &ledger.records).any(|other| other.is_running() && uses(other)) {
            return Ok(Use::Needed);
        }
        let theirs = ledger.into_iter().flat_map(|ledger| &ledger.records).filter(|other| writes(other));
        let last = theirs.chain([record]).max_by_key(|other| other.started).unwrap_or(record);
        let is_foreign = match ledger {
            Some(ledger) => ledger.backend.is_foreign(last)?,
            None => last.user.as_deref() != project.session.host.variable("USER"),
        };
        Ok(if is_foreign {
            Use::Others(record::person(last.user.as_deref(), last.account.as_deref()))
        } else {
            Use::Own
        })
    }
}
