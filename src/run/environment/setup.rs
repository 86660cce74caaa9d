//! Puts an environment together: the sources first, since Python is told where the editable ones are.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::{Environment, User, bytecode};
use crate::digest::Digest;
use crate::error::Result;
use crate::image::{admission, copies};
use crate::manifest::editable::folder_in_image;
use crate::manifest::spec::{Base, ImageSpec, RunSpec};
use crate::manifest::{Kind, NodeId};
use crate::project::{Known, Project};
use crate::python::Wheels;
use crate::python::environment::Scrutiny;
use crate::python::wheel::Scheme;
use crate::run::inputs::frozen;
use crate::run::job::Job;
use crate::run::variables;
use crate::source::tree;
use crate::store::files;
use crate::system::chips::{self, TPU_VARIABLE_PREFIXES};
use crate::system::host::{NETWORK_VARIABLES, variable_part};

/// These name another Python environment, which a program would then load or change.
const OTHER_PYTHON: [&str; 3] = ["PYTHONHOME", "VIRTUAL_ENV", "CONDA_PREFIX"];
const SOURCE_PREFIX: &str = "MXB_SOURCE_";

pub struct Setup<'a> {
    pub project: &'a Project<'a>,
    pub id: &'a NodeId,
    pub job: Option<&'a Job<'a>>,
    /// The run of a compilation or a trace. Those have its files, and none of its mounts, secrets or network.
    pub rehearsed: Option<&'a RunSpec>,
    pub user: User<'a>,
    pub known: &'a Known<'a>,
    pub staging: &'a Path,
}

impl Setup<'_> {
    pub fn environment(&self) -> Result<Environment> {
        let Self { project, id, job, rehearsed, known, staging, .. } = *self;
        let manifest = project.manifest;
        let run = job.map(|job| job.spec);
        let own = |kind: Kind| Some(id).filter(|id| id.kind == kind);
        let image = own(Kind::Image).or(run.or(rehearsed).and_then(|run| run.image.as_ref()));
        let stack = image.map(|image| manifest.image_stack(image)).transpose()?.unwrap_or_default();
        let wheels = own(Kind::Wheels)
            .or(run.or(rehearsed).and_then(|run| run.wheels.as_ref()))
            .or(stack.iter().find_map(|image| image.wheels.as_deref()));
        let wheels = wheels.map(|wheels| project.wheels(wheels)).transpose()?;
        let network = rehearsed.is_none() && run.is_none_or(|run| run.network);
        let mut environment = Environment {
            variables: self.host_variables(network, wheels.is_some()),
            folder: manifest.folder.clone(),
            python: None,
            site_packages: None,
            mapped: Vec::new(),
            sources: BTreeMap::new(),
            editable: Vec::new(),
            network,
        };
        if rehearsed.is_none() {
            admission::require_content(project, id, known)?;
        }
        files::remove_folder(staging)?;
        if let Some(image) = image {
            if rehearsed.is_none() && !matches!(*stack[0].base, Base::Scratch) {
                project.session.reporter.note(format!(
                    "on `local`, {id} has the wheels, env and sources of {image}, but not its base, OS packages or `workdir`"
                ));
            }
            self.copy_image(image, &stack, wheels.as_ref(), &mut environment)?;
        }
        if let Some(job) = job {
            environment.mount(job, &staging.join("image"))?;
        }
        for source in manifest.node(id).needs.iter().filter(|need| need.kind == Kind::Source) {
            if rehearsed.is_some() && known.require(source).is_err() {
                continue;
            }
            let variable = source_variable(source);
            let root = self.source_root(source)?;
            environment.set(&variable, &root);
            environment.sources.insert(variable, root);
        }
        if let Some(wheels) = &wheels {
            self.install(wheels, image.is_some(), &mut environment)?;
        }
        let cache = bytecode::prepare(project, environment.python.as_ref())?;
        environment.set("PYTHONPYCACHEPREFIX", &cache);
        environment.variables.insert("PYTHONUNBUFFERED".to_owned(), "1".to_owned());
        self.add_settings(&stack, &mut environment)?;
        if let Some(run) = run {
            environment.enter(run)?;
        }
        environment.import_maxtext();
        Ok(environment)
    }

    fn host_variables(&self, network: bool, has_wheels: bool) -> BTreeMap<String, String> {
        let host = &self.project.session.host;
        if let User::Recorded { .. } = self.user {
            let is_kept = |name: &str| {
                variables::KEPT.contains(&name)
                    || (network && NETWORK_VARIABLES.contains(&name))
                    || (TPU_VARIABLE_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) && chips::has_tpu())
            };
            let mut kept = host.variables.clone();
            kept.retain(|name, value| !value.is_empty() && is_kept(name));
            return kept;
        }
        let mut variables = host.variables.clone();
        // An `exec` around this one has set these.
        variables.retain(|name, _| name != "MXB_ROOT" && !name.starts_with(SOURCE_PREFIX));
        if has_wheels {
            variables.retain(|name, _| !OTHER_PYTHON.contains(&name.as_str()));
        }
        if let Some(path) = host.variable("PYTHONPATH") {
            self.project.session.reporter.warn(format!(
                "your PYTHONPATH, {path}, comes before what is locked or editable; `apply` does not pass it on"
            ));
        }
        variables
    }

    /// The caller edits a local source while their command runs, so they get the folder itself.
    fn is_in_place(&self, source: &NodeId) -> Result<bool> {
        Ok(matches!(self.user, User::Caller) && self.project.source(source)?.is_local())
    }

    fn copy_image(
        &self,
        image: &NodeId,
        stack: &[&ImageSpec],
        wheels: Option<&Wheels<'_>>,
        environment: &mut Environment,
    ) -> Result<()> {
        let project = self.project;
        let mut copies = if self.rehearsed.is_some() {
            copies::gather_known(project, stack, self.known)?
        } else {
            for layered in project.manifest.image_ids(image)? {
                admission::require_content(project, layered, self.known)?;
            }
            copies::gather(project, stack, self.known)?
        };
        for source in wheels.iter().flat_map(|wheels| wheels.editable()) {
            if self.is_in_place(source)? {
                let folder = folder_in_image(source);
                copies.files.retain(|path, _| !Path::new(path).starts_with(&folder[1..]));
                copies.roots.retain(|root| *root != folder[1..]);
                let root = self.source_root(source)?;
                files::symlink(&root.to_string_lossy(), &self.staging.join("image").join(&folder[1..]))?;
                environment.mapped.push((folder, root));
            }
        }
        let top = self.staging.join("image");
        tree::materialize(&copies.files, &top)?;
        environment.set("MXB_ROOT", &top);
        let mut roots: BTreeSet<&str> = copies.roots.iter().map(String::as_str).collect();
        // A copy to `/` stands for its own top-level entries, not for the whole file system.
        if roots.remove("") {
            roots.extend(copies.files.keys().filter_map(|path| path.split('/').next()));
        }
        environment.mapped.extend(roots.into_iter().map(|root| (format!("/{root}"), top.join(root))));
        Ok(())
    }

    fn source_root(&self, source: &NodeId) -> Result<PathBuf> {
        let project = self.project;
        let holder = self.staging.join(&source.name).with_added_extension("source");
        match self.user {
            User::Recorded { lent } if lent.contains(&source) => {
                frozen::lend(project, source, &self.known.require(source)?, &holder)
            }
            _ => place_source(project, source, &self.known.require(source)?, &holder),
        }
    }

    fn install(&self, wheels: &Wheels<'_>, has_image: bool, environment: &mut Environment) -> Result<()> {
        for source in wheels.editable() {
            let (_, tree) = self.project.source_tree(source, &self.known.require(source)?)?;
            wheels.require_replaced(source, &tree)?;
            if let User::Recorded { .. } = self.user {
                wheels.require_whole(source, &tree)?;
            }
            let root = if has_image {
                environment.translate(&folder_in_image(source)).into()
            } else if let Some(root) = environment.sources.get(&source_variable(source)) {
                root.clone()
            } else {
                self.source_root(source)?
            };
            environment.editable.push(root);
        }
        let scrutiny = match self.user {
            User::Recorded { .. } => Scrutiny::EveryFile,
            User::Caller => Scrutiny::Watched,
        };
        let python = wheels.environment(&environment.editable, scrutiny)?;
        if let User::Recorded { .. } = self.user {
            python.adopt_bytecode(wheels)?;
        }
        environment.site_packages = Some(python.prefix().join(Scheme::site_packages(&wheels.short_version())));
        environment.mapped.insert(0, (crate::python::PREFIX.to_owned(), python.prefix().to_owned()));
        environment.variables.insert("PYTHONNOUSERSITE".to_owned(), "1".to_owned());
        environment.python = Some(python);
        Ok(())
    }

    /// Lays what the manifest says over the host's variables.
    fn add_settings(&self, stack: &[&ImageSpec], environment: &mut Environment) -> Result<()> {
        let session = self.project.session;
        let mut own = BTreeMap::new();
        for (name, value) in
            stack.iter().flat_map(|image| &image.env).chain(self.job.iter().flat_map(|job| &job.spec.env))
        {
            own.insert(name.clone(), environment.translate(value));
        }
        let mut path = Vec::new();
        path.extend(environment.python.iter().map(|python| python.prefix().join("bin").display().to_string()));
        path.extend(own.remove("PATH"));
        path.push(environment.variables.remove("PATH").unwrap_or_else(|| "/usr/bin:/bin".to_owned()));
        own.insert("PATH".to_owned(), path.join(":"));
        own.extend(self.job.iter().flat_map(|job| variables::of_settings(job)));
        for (name, value) in own {
            let differs = name != "PATH" && session.host.variable(&name).is_some_and(|callers| callers != value);
            if differs && matches!(self.user, User::Caller) {
                let help =
                    if self.job.is_some() { format!("; `--set env.{name}=VALUE` changes it") } else { String::new() };
                session.reporter.note(format!("{} sets {name}, in place of yours{help}", self.id));
            }
            environment.variables.insert(name, value);
        }
        if let Some(job) = self.job {
            for (name, secret) in job.secrets(&session.host)? {
                environment.variables.insert(name.to_owned(), secret.expose().to_owned());
            }
        }
        Ok(())
    }
}

pub fn source_variable(source: &NodeId) -> String {
    format!("{SOURCE_PREFIX}{}", variable_part(&source.name))
}

/// A local source's own folder. Any other is copied into `holder`, since the cache's must stay as it is.
pub fn place_source(project: &Project<'_>, id: &NodeId, digest: &Digest, holder: &Path) -> Result<PathBuf> {
    let source = project.source(id)?;
    if source.is_local() {
        return source.root();
    }
    let (root, tree) = project.source_tree(id, digest)?;
    let name = root.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let entries = tree::select(&tree, &root, "")
        .map(|(path, file)| (format!("{name}/{path}").trim_end_matches('/').to_owned(), file))
        .collect();
    tree::materialize(&entries, holder)?;
    Ok(holder.join(name))
}
