//! `mxb render`.

use serde_json::Value;

use super::Invocation;
use super::arguments::Placed;
use super::output;
use crate::base::error::{Class, Context, Result};
use crate::base::secret::scrub;
use crate::error;
use crate::manifest::NodeId;
use crate::plan::{self, Intent};
use crate::run::job::Job;
use crate::run::kubernetes;

pub fn run(invocation: &Invocation<'_>, arguments: &Placed) -> Result<()> {
    let (manifest, reporter) = (invocation.manifest, invocation.session.reporter);
    let selection = manifest.select(&arguments.targets)?;
    let is_wanted =
        |id: &NodeId| selection.targets.contains(id) && Job::of(manifest, id).is_ok_and(|job| job.cluster.is_some());
    if !selection.targets.iter().any(is_wanted) {
        let help = "give a run a `cluster` that is declared with `kind = \"kubernetes\"`, or pass --on";
        return Err(error!("no target is a run on Kubernetes").help(help).class(Class::Misuse));
    }
    // What cannot be locked without credentials only leaves the image's digest open.
    let project = invocation.project_with(&selection, true)?;
    for (id, error) in &project.unusable {
        reporter.warn(format!("{id} is not locked: {error}"));
    }
    crate::apply::bring_sources(&project, &selection)?;
    let mut objects = Vec::new();
    plan::visit(&project, &selection, Intent { only_keys: true, ..Intent::default() }, |id, step, known| {
        if is_wanted(id) {
            let job = Job::of(manifest, id)?;
            let inputs = step.ok().filter(|step| step.is_foreseen).map(|step| step.inputs);
            objects.extend(kubernetes::render(&project, &job, known, inputs.as_ref()).context(|| id)?);
            if known.require(job.image()?).is_err() {
                reporter.warn(format!("the digest of {0} is known after `mxb apply {0}`", job.image()?));
            }
        }
        Ok(())
    })?;
    output::write(scrub(&format!("{:#}\n", Value::from(objects))).as_bytes()).map(drop)
}
