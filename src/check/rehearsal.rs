//! Starts a program beside a run's MaxText on this machine's CPU, with no network and a home of its own.

use std::path::Path;
use std::process::{ExitStatus, Stdio};

use super::calls::Call;
use crate::error::Result;
use crate::project::{Known, Project};
use crate::run::environment::Environment;
use crate::run::isolate;
use crate::run::job::Job;
use crate::store::files;
use crate::system::process::{self, Running};

/// What `call` would find, with those of its `variables`.
pub fn environment<'a>(
    project: &Project<'_>,
    job: &Job<'_>,
    call: &Call,
    variables: impl Iterator<Item = (&'a String, &'a String)>,
    known: &Known<'_>,
    scratch: &Path,
) -> Result<Environment> {
    let mut environment = Environment::of_rehearsal(project, job, known, &scratch.join("sources"))?;
    for (name, value) in variables.filter(|(name, _)| *name != "PATH") {
        environment.variables.insert(name.clone(), environment.translate(value));
    }
    let folder = call.folder.as_ref().map_or_else(|| job.host_folder(), |folder| environment.translate(folder).into());
    if folder.starts_with(scratch) || (!job.has_container() && folder.is_dir()) {
        environment.folder = folder;
    }
    environment.import_maxtext();
    for (name, value) in [("JAX_PLATFORMS", "cpu"), ("TPU_SKIP_MDS_QUERY", "1")] {
        environment.variables.insert(name.to_owned(), value.to_owned());
    }
    for name in ["HOME", "TMPDIR", "TPU_LOG_DIR"] {
        environment.set(name, scratch);
    }
    Ok(environment)
}

pub fn run(environment: &Environment, arguments: &[String], log: &Path) -> Result<ExitStatus> {
    let mut command = environment.command(arguments)?;
    if let Some(python) = &environment.python {
        python.share_with(&mut command);
    }
    let output = files::create(log, false)?;
    command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
    let status = match Running::start_group(&mut command) {
        Ok(mut running) => running.wait()?,
        Err(error) if isolate::was_denied(&error) => return Err(error.help(format!("it {}", isolate::NEEDS))),
        Err(error) => return Err(error),
    };
    process::check_interrupt()?;
    Ok(status)
}
