//! What a local process is given: its variables, the locked interpreter, and its sources.
//!
//! A run's program, `mxb exec` and a compilation all start from this, and so import the same code.

pub mod bytecode;
mod setup;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use setup::Setup;
pub use setup::{place_source, source_variable};

use super::job::{Job, Origin};
use super::{isolate, path_map};
use crate::error;
use crate::error::Result;
use crate::manifest::NodeId;
use crate::manifest::spec::RunSpec;
use crate::maxtext::layout::{self, Layout};
use crate::project::{Known, Project};
use crate::python::environment::Held;
use crate::store::files;

/// Whom an environment is for.
#[derive(Clone, Copy)]
pub enum User<'a> {
    /// A run or a compilation. It gets a copy of each of the path sources in `lent`, and the others as they are.
    Recorded { lent: &'a [&'a NodeId] },
    /// A command of the caller's, which has their variables, and their sources where they are.
    Caller,
}

pub struct Environment {
    pub variables: BTreeMap<String, String>,
    pub folder: PathBuf,
    /// Absent without wheels.
    pub python: Option<Held>,
    site_packages: Option<PathBuf>,
    /// Paths in the image, and where they are on this machine.
    pub mapped: Vec<(String, PathBuf)>,
    /// The sources in `needs`, by their variable.
    sources: BTreeMap<String, PathBuf>,
    editable: Vec<PathBuf>,
    pub network: bool,
}

impl Environment {
    /// The environment of an image or a set of wheels. Sources are copied below `staging`.
    pub fn prepare(
        project: &Project<'_>,
        id: &NodeId,
        user: User<'_>,
        known: &Known<'_>,
        staging: &Path,
    ) -> Result<Self> {
        Setup { project, id, job: None, rehearsed: None, user, known, staging }.environment()
    }

    pub fn of_job(
        project: &Project<'_>,
        job: &Job<'_>,
        user: User<'_>,
        known: &Known<'_>,
        staging: &Path,
    ) -> Result<Self> {
        Setup { project, id: job.id, job: Some(job), rehearsed: None, user, known, staging }.environment()
    }

    /// The environment in which a run is compiled or traced.
    pub fn of_rehearsal(project: &Project<'_>, job: &Job<'_>, known: &Known<'_>, staging: &Path) -> Result<Self> {
        let user = User::Recorded { lent: &[] };
        Setup { project, id: job.id, job: None, rehearsed: Some(job.spec), user, known, staging }.environment()
    }

    fn importable(&self) -> Vec<PathBuf> {
        let parts = self.variables.get("PYTHONPATH").into_iter().flat_map(|path| path.split(':'));
        parts.filter(|part| !part.is_empty()).map(|part| self.folder.join(part)).collect()
    }

    /// The first MaxText on Python's path, then in the copies, mounts and sources, and then in the wheels.
    pub fn maxtext(&self) -> Option<Layout> {
        let mut roots: Vec<String> = self.importable().iter().map(|root| root.display().to_string()).collect();
        let folders = self.mapped.iter().map(|(_, folder)| folder).chain(self.sources.values()).chain(&self.editable);
        for folder in folders {
            roots.extend(layout::roots_in(&folder.display().to_string()));
        }
        roots.extend(self.site_packages.iter().map(|root| root.display().to_string()));
        Layout::find(&roots, |path| Path::new(path).is_file().then(|| PathBuf::from(path)))
    }

    /// Makes the MaxText that the trainer would be started from the one that every program imports.
    pub fn import_maxtext(&mut self) {
        let Some(layout) = self.maxtext() else { return };
        let root = Path::new(&layout.root);
        let is_importable = self.importable().iter().chain(&self.site_packages).any(|other| other == root);
        if !is_importable {
            let path = layout.search_path(self.variables.get("PYTHONPATH").map(String::as_str));
            self.variables.insert("PYTHONPATH".to_owned(), path);
        }
    }

    /// Nothing can be mounted without root, so each mount is a symlink below `root`, and its paths are rewritten.
    fn mount(&mut self, job: &Job<'_>, root: &Path) -> Result<()> {
        for (at, mount) in job.spec.mounts.iter().collect::<BTreeMap<_, _>>() {
            let Origin::Path { full, .. } = job.origin_of(at, mount)? else { continue };
            Job::require_path(&full, mount)?;
            let link = root.join(&at[1..]);
            // A link inside another mount would be written into the user's own folder.
            if !link.ancestors().skip(1).take_while(|folder| *folder != root).any(Path::is_symlink) {
                if link.is_dir() {
                    files::remove_folder(&link)?;
                }
                files::symlink(&full.display().to_string(), &link)?;
            }
            self.mapped.retain(|(copied, _)| copied != at);
            self.mapped.push((at.clone(), full));
            self.set("MXB_ROOT", root);
        }
        Ok(())
    }

    fn enter(&mut self, run: &RunSpec) -> Result<()> {
        let Some(workdir) = &run.workdir else { return Ok(()) };
        self.folder = self.folder.join(self.translate(workdir));
        match self.folder.is_dir() {
            true => Ok(()),
            false => Err(error!("there is no folder {}", **workdir)
                .at(&workdir.place)
                .help("name a folder beside the manifest, or one that the image copies")),
        }
    }

    pub fn set(&mut self, name: &str, path: &Path) {
        self.variables.insert(name.to_owned(), path.display().to_string());
    }

    /// Points a path in the image at this machine.
    pub fn translate(&self, text: &str) -> String {
        path_map::translate(&self.mapped, text)
    }

    pub fn command(&self, arguments: &[String]) -> Result<Command> {
        let (program, rest) = arguments.split_first().ok_or_else(|| error!("the command is empty"))?;
        let mut command = Command::new(program);
        command.args(rest).env_clear().envs(&self.variables).current_dir(&self.folder);
        if !self.network {
            isolate::without_network(&mut command)?;
        }
        Ok(command)
    }
}
