//! The names and labels that tie a run to its objects. Those of a run follow from it alone, so every machine derives the same.

use crate::digest::Digest;
use crate::run::backend::ledger;
use crate::run::job::Job;

/// On a run's records, with [`ledger::run_label`].
pub(super) const RUN_LABEL: &str = "mxb/run";
/// On a workload and its pods, with its name.
pub(super) const WORKLOAD_LABEL: &str = "mxb/workload";
/// The label and annotation that hold the number of a pod's slice.
pub(super) const SLICE_KEY: &str = "jobset.sigs.k8s.io/job-index";
/// The label and annotation that hold a pod's number within its slice.
pub(super) const INDEX_KEY: &str = "batch.kubernetes.io/job-completion-index";
pub(super) const REPLICATED_JOB: &str = "slice-job";
/// The label and annotation that name a pod's kind of Job.
pub(super) const ROLE_KEY: &str = "jobset.sigs.k8s.io/replicatedjob-name";
pub(super) const HEAD_JOB: &str = "pathways-head";
pub(super) const WORKER_JOB: &str = "worker";
pub(super) const CONTAINER: &str = "main";
/// XPK's limit, which its commands rely on.
const LONGEST: usize = 40;
/// A label holds the head's address, which has the name twice.
const LONGEST_WITH_PATHWAYS: usize = 22;

/// `inputs` is absent while they are not known.
pub(super) fn of_workload(job: &Job<'_>, inputs: Option<&Digest>, ordinal: u32) -> String {
    let digits = |count: u32| (count - 1).to_string().len();
    // A pod is named `<name>-slice-job-<job>-<index>-xxxxx`, in at most 63 characters.
    let room = LONGEST.min(45 - digits(job.slices) - digits(job.hosts_per_slice));
    let room = if job.pathways().is_some() { LONGEST_WITH_PATHWAYS } else { room };
    ledger::workload_name(job.id, inputs, ordinal, room)
}

/// Of the ConfigMap that holds a workload's record, and of the Secret that holds its secrets.
pub(super) fn beside(workload: &str) -> String {
    format!("mxb-{workload}")
}
