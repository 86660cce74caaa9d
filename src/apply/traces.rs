//! Traces the runs that would hold accelerators, while their images are built and pushed.

use std::collections::HashMap;
use std::sync::OnceLock;

use super::proposal::Proposal;
use crate::check::{self, trace};
use crate::error::{Error, Result};
use crate::manifest::NodeId;
use crate::manifest::spec::Cluster;
use crate::names::accelerator::Hardware;
use crate::project::Project;
use crate::run::job::Job;

/// Whether `apply` traces a run before it starts it.
pub fn is_traced(project: &Project<'_>, run: &NodeId) -> bool {
    let holds_chips = |job: &Job<'_>| job.accelerator().is_some_and(|own| own.hardware != Hardware::Cpu);
    Job::of(project.manifest, run).is_ok_and(|job| holds_chips(&job) && trace::is_wanted(project, &job))
}

pub struct Traces<'a> {
    proposal: &'a Proposal<'a>,
    refusals: OnceLock<Result<HashMap<NodeId, Error>>>,
}

impl<'a> Traces<'a> {
    pub fn new(proposal: &'a Proposal<'a>) -> Self {
        Self { proposal, refusals: OnceLock::new() }
    }

    /// Does `work`, and traces meanwhile.
    pub fn during<T>(&self, work: impl FnOnce() -> T) -> T {
        std::thread::scope(|scope| {
            if !self.proposal.traced.is_empty() {
                scope.spawn(|| self.refusals().is_ok());
            }
            work()
        })
    }

    fn refusals(&self) -> Result<&HashMap<NodeId, Error>> {
        let project = self.proposal.project;
        let trace = || {
            let findings = trace::run(project, self.proposal.traced.iter().copied())?.findings;
            check::warn(project, &findings);
            let mut refusals = HashMap::new();
            for finding in findings.iter().filter(|finding| finding.is_error) {
                for run in &finding.runs {
                    refusals.entry(run.clone()).or_insert_with(|| finding.with_way_out());
                }
            }
            Ok(refusals)
        };
        self.refusals.get_or_init(trace).as_ref().map_err(Error::clone)
    }

    /// Waits for the trace of a run, if it has one.
    pub fn require_passed(&self, run: &NodeId) -> Result<()> {
        if !self.proposal.traced.contains(&run) {
            return Ok(());
        }
        self.refusals()?.get(run).cloned().map_or(Ok(()), Err)
    }

    /// A cluster's machines are paid for from the moment that they are made. So one of its runs has to pass first.
    pub fn require_use_for(&self, cluster: &NodeId) -> Result<()> {
        let manifest = self.proposal.project.manifest;
        let is_here = |run: &&NodeId| {
            manifest.run(run).is_ok_and(|run| matches!(&*run.cluster, Cluster::Declared(own) if own == cluster))
        };
        let mut refusal = Ok(());
        for run in self.proposal.pending.iter().filter(is_here) {
            match self.require_passed(run) {
                Ok(()) => return Ok(()),
                Err(error) => refusal = Err(error.within(format!("it is left as it is, since {run} would fail"))),
            }
        }
        refusal
    }
}
