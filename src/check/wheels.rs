//! Whether the wheels of a set make one whole installation.

use std::collections::HashMap;

use super::Report;
use crate::error::Error;
use crate::manifest::NodeId;
use crate::manifest::spec::Check;
use crate::project::Project;

/// What is wrong with each set, which is looked at once for all its runs.
#[derive(Default)]
pub struct Sets(HashMap<NodeId, Vec<(Check, Error)>>);

impl Sets {
    pub fn check(&mut self, project: &Project<'_>, report: &mut Report<'_>) {
        let Some(id) = report.job.wheels() else { return };
        for (check, problem) in self.0.entry(id.clone()).or_insert_with(|| examine(project, id)) {
            report.add(*check, false, problem.clone());
        }
    }
}

/// A wheel that cannot be read fails when it is installed.
fn examine(project: &Project<'_>, id: &NodeId) -> Vec<(Check, Error)> {
    let Ok(wheels) = project.wheels(id) else { return Vec::new() };
    let mut found = Vec::new();
    for clash in wheels.module_clashes().unwrap_or_default() {
        found.push((Check::ModuleClash, clash));
    }
    for lack in wheels.unmet_requirements().unwrap_or_default() {
        found.push((Check::MissingRequirement, lack));
    }
    found
}
