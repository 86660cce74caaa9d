//! The script files that a run's command starts. The checks do not follow a call of MaxText into those.

use super::Report;
use super::installed::{self, join};
use crate::error;
use crate::image::copies;
use crate::manifest::NodeId;
use crate::manifest::spec::Check;
use crate::maxtext::layout::TRAINERS;
use crate::project::{Known, Project};
use crate::run::job::Job;
use crate::run::{cluster_outputs, inputs};
use crate::text;

/// The name and the text of each that `mxb` sees. A source that cannot be read fails in its turn.
pub fn named(project: &Project<'_>, job: &Job<'_>) -> Vec<(String, String)> {
    let names = inputs::named_scripts(job.spec);
    if cluster_outputs::commands(job.spec).is_empty() || names.is_empty() {
        return Vec::new();
    }
    if !job.has_container() {
        let read = |name: String| Some((name.clone(), text::read(&job.host_folder().join(name)).ok()?));
        return names.into_iter().filter_map(read).collect();
    }
    let digests = installed::scan_sources(project, job).unwrap_or_default();
    let identity_of = |id: &NodeId| digests.get(id).copied().map(Into::into);
    let copies = copies::gather_known(project, &job.images, &Known::new(&identity_of)).unwrap_or_default();
    let folder = job.workdir().unwrap_or_default();
    let read = |name: String| {
        let file = copies.files.get(&join(&folder, &name)[1..])?;
        Some((name, text::read(&file.path).ok()?))
    };
    names.into_iter().filter_map(read).collect()
}

/// Warns of a shell script that starts the trainer.
pub fn check(project: &Project<'_>, report: &mut Report<'_>) {
    let job = report.job;
    if !inputs::named_scripts(job.spec).iter().any(|name| is_shell_script(name)) {
        return;
    }
    for (name, text) in named(project, job).into_iter().filter(|(name, _)| is_shell_script(name)) {
        if TRAINERS.iter().any(|trainer| text.contains(trainer.module) || text.contains(trainer.path)) {
            let error = error!("its keys are not checked, because it starts MaxText from {name}");
            let help = format!("`mxb import {name}` turns that into a `maxtext` table");
            report.add(Check::Unchecked, false, error.at(&job.spec.steps[0].program.place).help(help));
        }
    }
}

fn is_shell_script(name: &str) -> bool {
    std::path::Path::new(name).extension().is_some_and(|ending| ending == "sh")
}
