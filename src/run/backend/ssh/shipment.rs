//! The files that a run's hosts get besides its wheels. They are those that its key has hashed.
//!
//! `project/` stands for the manifest's folder, `image/` for the image, and `inputs/N` for what a reference reads.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use crate::digest::{Digest, Fields};
use crate::error;
use crate::error::{Context, Error, Result};
use crate::image::{admission, copies};
use crate::manifest::editable::folder_in_image;
use crate::manifest::{Kind, NodeId};
use crate::output::folder;
use crate::project::{Known, Project};
use crate::python::Wheels;
use crate::reach::real;
use crate::run::environment::source_variable;
use crate::run::job::{Job, Origin};
use crate::run::{fixed, inputs};
use crate::source::tree::{self, Entry, Located, Tree};
use crate::store::{Blob, files};

pub(super) const PROJECT: &str = "project";
pub(super) const IMAGE: &str = "image";

#[derive(Default)]
pub(super) struct Shipment {
    pub files: BTreeMap<String, Located>,
    /// The paths of the image that are below [`IMAGE`].
    pub copied: BTreeSet<String>,
    /// Each mount, with the folder behind it.
    pub mounted: Vec<(String, PathBuf)>,
    /// Where each source in `needs` is, by its variable.
    pub sources: BTreeMap<String, String>,
    pub editable: Vec<String>,
}

fn below(folder: &str, inner: &str) -> String {
    if inner.is_empty() { folder.to_owned() } else { format!("{folder}/{inner}") }
}

/// Where the hosts have a path of this machine. Absent if that is not in the manifest's folder.
pub(super) fn in_project(job: &Job<'_>, path: &Path) -> Option<String> {
    let mut names = vec![PROJECT];
    for part in path.strip_prefix(&job.manifest.folder).ok()?.components() {
        match part {
            Component::Normal(name) => names.push(name.to_str()?),
            Component::ParentDir if names.len() > 1 => _ = names.pop(),
            Component::CurDir => {}
            _ => return None,
        }
    }
    Some(names.join("/"))
}

fn changed_since_plan(what: impl std::fmt::Display) -> Error {
    error!("{what} has changed since the plan").help("run the command again")
}

impl Shipment {
    /// `fields` are those of the attempt's key.
    pub fn of(
        project: &Project<'_>,
        job: &Job<'_>,
        wheels: &Wheels<'_>,
        fields: &Fields,
        known: &Known<'_>,
    ) -> Result<Self> {
        let mut this = Self::default();
        admission::require_fit(project, job.id, known)?;
        this.add_image(project, job, known)?;
        this.add_mounts(job)?;
        for source in job.manifest.node(job.id).needs.iter().filter(|need| need.kind == Kind::Source) {
            this.add_source(project, job, source, known)?;
        }
        for source in wheels.editable() {
            let (_, tree) = project.source_tree(source, &known.require(source)?)?;
            wheels.require_replaced(source, &tree)?;
            wheels.require_whole(source, &tree)?;
            match this.sources.get(&source_variable(source)) {
                Some(place) if job.spec.image.is_none() => this.editable.push(place.clone()),
                _ => this.editable.push(format!("{IMAGE}{}", folder_in_image(source))),
            }
        }
        this.add_fixed_outputs(project, job, known)?;
        this.add_named_files(job, fields)?;
        this.require_named_folders(job)?;
        Ok(this)
    }

    /// A program that finds no folder where it has one here may go on as if that were empty.
    fn require_named_folders(&self, job: &Job<'_>) -> Result<()> {
        let manifest = job.manifest;
        for (name, path) in inputs::named_folders(job) {
            let Some(place) = in_project(job, &path).filter(|place| place != PROJECT) else { continue };
            let is_sent = self.files.keys().any(|file| Path::new(file).starts_with(&place));
            let mut outputs = job.spec.fixed_outputs().iter().map(|own| manifest.folder.join(&own.value));
            let is_own = outputs.any(|own| own.starts_with(&path) || path.starts_with(&own));
            if !is_sent && !is_own && !files::children(&path).on_path("read", &path)?.is_empty() {
                let help = "make it a source in `needs`; if the run only writes there, list it in `outputs`";
                let error = error!("its command names the folder `{name}`, which the hosts would not have");
                return Err(error.at(&manifest.node(job.id).place).help(help));
            }
        }
        Ok(())
    }

    pub fn tree(&self) -> Tree {
        Tree { entries: self.files.iter().map(|(path, file)| (path.clone(), file.entry.clone())).collect() }
    }

    fn add_tree(&mut self, place: &str, root: &Path, tree: &Tree) {
        self.files.extend(tree::select(tree, root, "").map(|(inner, file)| (below(place, inner), file)));
    }

    /// Adds a folder of this machine, and returns the digest of its listing.
    pub fn add_folder(&mut self, project: &Project<'_>, place: &str, root: &Path) -> Result<Digest> {
        let tree = folder::list(project.session, root)?.unwrap_or_default();
        self.add_tree(place, root, &tree);
        Ok(tree.digest())
    }

    fn add_image(&mut self, project: &Project<'_>, job: &Job<'_>, known: &Known<'_>) -> Result<()> {
        let copies = copies::gather(project, &job.images, known)?;
        self.copied.extend(copies.roots.iter().map(|root| format!("/{root}")));
        // A copy to `/` stands for its own top-level entries, not for the whole file system.
        if self.copied.remove("/") {
            self.copied.extend(copies.files.keys().filter_map(|path| Some(format!("/{}", path.split('/').next()?))));
        }
        self.files.extend(copies.files.into_iter().map(|(path, file)| (below(IMAGE, &path), file)));
        Ok(())
    }

    /// Nothing can be mounted without root, so each mount is a symlink, and its paths are rewritten.
    fn add_mounts(&mut self, job: &Job<'_>) -> Result<()> {
        for (at, mount) in job.spec.mounts.iter().collect::<BTreeMap<_, _>>() {
            let Origin::OnHosts(path) = job.origin_of(at, mount)? else { continue };
            let target = below(path, mount.sub_path.as_deref().unwrap_or_default());
            let link = format!("{IMAGE}{at}");
            // A link inside another mount would be written into the user's own folder.
            if !self.mounted.iter().any(|(outer, _)| Path::new(at).starts_with(outer)) {
                self.files.retain(|path, _| !Path::new(path).starts_with(&link));
                self.files.insert(link, Located { entry: Entry::Symlink(target.clone()), path: PathBuf::new() });
            }
            self.copied.remove(at);
            self.mounted.push((at.clone(), target.into()));
        }
        Ok(())
    }

    fn add_source(&mut self, project: &Project<'_>, job: &Job<'_>, id: &NodeId, known: &Known<'_>) -> Result<()> {
        let source = project.source(id)?;
        let (root, tree) = project.source_tree(id, &known.require(id)?)?;
        let own = source.root()?;
        let name = real(&own).file_name().unwrap_or_default().to_string_lossy().into_owned();
        let beside_manifest = if source.is_local() { in_project(job, &own) } else { None };
        let place = beside_manifest.unwrap_or_else(|| format!("sources/{}/{name}", id.name));
        self.add_tree(&place, &root, &tree);
        self.sources.insert(source_variable(id), place);
        Ok(())
    }

    /// Those of the runs that it needs are in the project, as they are on this machine.
    fn add_fixed_outputs(&mut self, project: &Project<'_>, job: &Job<'_>, known: &Known<'_>) -> Result<()> {
        let manifest = job.manifest;
        let needs = manifest.node(job.id).needs.iter().filter(|need| !manifest.only_follows(job.id, need));
        for id in needs.chain(inputs::mentioned_writers(job)) {
            let Some(output) = known.product(id).and_then(|product| product.output.clone()) else { continue };
            for path in output.content.iter().flat_map(|content| content.fixed.keys()) {
                if !fixed::is_in_place(project, Some(&output), path)? {
                    return Err(changed_since_plan(format!("the output of {id}")));
                }
                self.add_folder(project, &below(PROJECT, path), &manifest.folder.join(path))?;
            }
        }
        Ok(())
    }

    fn add_named_files(&mut self, job: &Job<'_>, fields: &Fields) -> Result<()> {
        for (name, path) in inputs::named_files(job) {
            let place = in_project(job, &path).filter(|_| !name.starts_with('/'));
            let Some(place) = place else {
                let help = "name it by a path from the manifest's folder, or put it into a source in `needs`";
                let error = error!("its command names `{name}`, which is a file of this machine");
                return Err(error.at(&job.manifest.node(job.id).place).help(help));
            };
            let digest = inputs::keyed_content(fields, &name).ok_or_else(|| changed_since_plan(&name))?;
            let found = path.metadata().on_path("read", &path)?;
            let executable = found.permissions().mode() & 0o100 != 0;
            let entry = Entry::File { content: Blob { digest, size: found.len() }, executable };
            // A source may have a symlink on the way to it.
            if !Path::new(&place).ancestors().skip(1).any(|above| self.files.contains_key(&*above.to_string_lossy())) {
                self.files.insert(place, Located { entry, path });
            }
        }
        Ok(())
    }
}
