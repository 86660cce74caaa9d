//! The files that a command's flags name. None may take the place of the project's own, or change a source unnoticed.

use std::path::{Path, PathBuf};

use super::Invocation;
use super::arguments::Command;
use crate::base::error::{Class, Result};
use crate::base::reach::real;
use crate::error;
use crate::manifest::Kind;
use crate::manifest::spec::Origin;

/// Each as it is given, and in full.
fn named<'a>(invocation: &Invocation<'_>, command: &'a Command) -> Vec<(&'a Path, PathBuf)> {
    let paths = match command {
        Command::Plan(plan) => vec![&plan.out],
        Command::Apply(apply) => vec![&apply.junit],
        Command::Results(results) => vec![&results.html],
        Command::Bundle(bundle) => vec![&bundle.out],
        Command::Export(export) => vec![&export.oci, &export.sbom, &export.pylock, &export.requirements],
        _ => Vec::new(),
    };
    paths.into_iter().flatten().map(|path| (&**path, real(&invocation.session.host.folder.join(path)))).collect()
}

pub fn spare_project(invocation: &Invocation<'_>, command: &Command) -> Result<()> {
    let is_own = |path: &Path| invocation.manifest.own_files().any(|own| real(own) == path);
    match named(invocation, command).into_iter().find(|(_, full)| is_own(full)) {
        Some((given, _)) => {
            let error = error!("{} is the project's own, and would be overwritten", given.display());
            Err(error.help("name another file").class(Class::Misuse))
        }
        None => Ok(()),
    }
}

/// Once they are written. A source that cannot be listed has its error when it is used.
pub fn warn_of_sources(invocation: &Invocation<'_>, command: &Command) {
    let project = invocation.unlocked_project();
    for (given, full) in named(invocation, command) {
        for id in project.manifest.graph.order().iter().filter(|id| id.kind == Kind::Source) {
            let Ok(source) = project.source(id) else { continue };
            let Origin::Path(root) = &*source.spec.origin else { continue };
            let Ok(inner) = full.strip_prefix(real(root)) else { continue };
            if source.list().is_ok_and(|listing| listing.holds(inner)) {
                project.session.reporter.warn(format!(
                    "{} is now part of {id}, and so outdates what is made from that; write it elsewhere, or add `{}` to the source's `exclude`",
                    given.display(),
                    inner.display()
                ));
            }
        }
    }
}
