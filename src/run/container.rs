//! What a container is told to run, in Docker and on Kubernetes alike.

use super::job::Job;
use super::variables::{self, Variables};
use super::{OUTPUT, cluster_outputs, launch, maxtext};
use crate::error::Result;
use crate::image::copies;
use crate::project::{Known, Project};

#[derive(Default)]
pub struct Container {
    /// Empty if the program is started without a shell.
    pub relay: Vec<String>,
    pub arguments: Vec<String>,
    pub variables: Variables,
    /// Absent for the image's own.
    pub workdir: Option<String>,
}

impl Container {
    /// A source that is not known yet counts as empty.
    pub fn of(project: &Project<'_>, job: &Job<'_>, known: &Known<'_>) -> Result<Self> {
        job.image()?;
        let copies = copies::gather_listed(project, &job.images, known);
        maxtext::require_same_code(project, job, known, &copies)?;
        let call = launch::compose(job.spec, str::to_owned, |call| maxtext::in_container(project, job, call, &copies))?;
        let output = if cluster_outputs::loses_output_folder(job) { cluster_outputs::NO_FOLDER } else { OUTPUT };
        let own = [("PYTHONUNBUFFERED", "1"), ("MXB_RUN_NAME", &job.own_name()), ("MXB_OUTPUT_DIR", output)];
        let mut variables: Variables = own.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        variables.extend(job.spec.env.clone());
        variables.extend(variables::of_settings(job));
        variables.extend(
            maxtext::search_path_in_container(project, job, &copies).map(|path| ("PYTHONPATH".to_owned(), path)),
        );
        variables.extend(call.variables);
        variables.retain(|name, _| !job.spec.secrets.contains_key(name));
        Ok(Self {
            relay: launch::relay(job.spec),
            arguments: launch::keeping_fixed_outputs(job.spec, call.arguments),
            variables,
            workdir: if job.spec.workdir.is_some() { job.workdir() } else { None },
        })
    }
}
