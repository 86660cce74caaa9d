//! How a pod is made to keep its steps: `programs/keep.py` goes before its command. This is a pure function.

use serde_json::json;

use crate::maxtext::log;
use crate::output::Location;
use crate::remote::google::Endpoint;
use crate::run::backend::programs;
use crate::run::container::Container;
use crate::run::job::Job;
use crate::run::launch;

/// Where a pod has the folder of its steps, if that is on a storage.
pub(super) const STEPS: &str = "/mxb/steps";

pub(super) struct Keeping<'a> {
    pub job: &'a Job<'a>,
    pub workload: &'a str,
    pub folder: &'a Location,
    /// Whether the run cannot work without Python anyway.
    pub needs_python: bool,
}

impl Keeping<'_> {
    /// An image that lacks Python runs the command all the same.
    pub(super) fn wrap(&self, container: &mut Container, endpoint: &Endpoint) {
        let (bucket, folder) = match self.folder {
            Location::Bucket { bucket, prefix } => (Some(bucket), prefix.as_str()),
            Location::Storage { .. } | Location::Here(_) | Location::Host { .. } => (None, STEPS),
        };
        let spec = self.job.spec;
        let plan = json!({
            "needs-empty-output": spec.has_command() && !spec.resumes() && spec.policy.restarts == 0,
            "endpoint": endpoint,
            "bucket": bucket,
            "folder": folder,
            "workload": self.workload,
            "secrets": self.job.spec.secrets.keys().collect::<Vec<_>>(),
            "markers": launch::markers(self.job.spec),
            "step": log::MARKER,
            "eval": log::EVAL_PATTERN,
            "start": log::START,
        });
        let mut first = programs::command(programs::KEEP);
        first.push(plan.to_string());
        if !self.needs_python && !self.job.has_python() {
            // Without a relay there may be no shell to look for Python with.
            if container.relay.is_empty() {
                return;
            }
            let test = "python3 -I -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null";
            let script = format!("{test} || shift {}; exec \"$@\"", first.len());
            first.splice(0..0, ["bash", "-c", &script, "mxb"].map(str::to_owned));
        }
        container.relay.splice(0..0, first);
    }
}
