//! Brings the lock up to date with the manifest. A section whose fingerprint still matches costs no request.

pub mod held;

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::check::upgrade;
use crate::cloud::controllers;
use crate::digest::{Digest, Fields};
use crate::error::{Class, Context, Error, Result};
use crate::image::locking;
use crate::lockfile::diff::{self, Change};
use crate::lockfile::{ImportList, Lock, LockedWheels, merge};
use crate::manifest::spec::Spec;
use crate::manifest::{Kind, Manifest, NodeId};
use crate::project::{Project, Workspace};
use crate::python::{self, Inputs, Mixture, Policy};
use crate::run::job::Job;
use crate::run::pathways;
use crate::text;
use crate::{data, error, recipes, source};

#[derive(Debug, Clone, Default)]
pub struct Options {
    /// Fail if the lock would change.
    pub locked: bool,
    /// What to resolve afresh: nodes and packages by name, or everything if the list is empty.
    pub upgrade: Option<Vec<String>>,
    pub as_of: Option<Timestamp>,
    /// Drop the sections of nodes that have left the manifest.
    pub prune: bool,
    /// Note a node that cannot be locked in [`Project::unusable`], and go on with the others.
    pub keep_going: bool,
    /// Merge the two sides of a conflict that git has left in the lock.
    pub mend: bool,
}

/// What `--upgrade` and `--as-of` set free.
struct Freed {
    everything: bool,
    nodes: Vec<NodeId>,
    packages: Vec<String>,
    /// The list of the modules that get bytecode.
    bytecode: bool,
    /// The images of Pathways' servers.
    pathways: bool,
}

/// After `--upgrade`, it gives each wheel set the newest list.
const BYTECODE: &str = "bytecode";
const PATHWAYS: &str = "pathways";

/// Updates the sections of `nodes`, which come dependencies first, and leaves the others alone.
pub fn update<'a>(
    workspace: &'a Workspace<'a>,
    nodes: &[NodeId],
    options: &Options,
) -> Result<(Project<'a>, Vec<Change>)> {
    let (session, manifest) = (workspace.session, workspace.manifest);
    let (mut project, nodes) =
        (Project::new(workspace, read(workspace, options)?.0), &with_system_bases(manifest, nodes)?);
    let freed = Freed::new(manifest, &project.lock, nodes, options)?;
    let mut stale: Vec<String> =
        orphans(manifest, &project.lock).iter().filter(|_| options.prune).map(ToString::to_string).collect();
    if options.prune {
        stale.extend(pathways::unused_entries(manifest, &project.lock));
    }
    stale.extend((project.lock.include != recipes::sections(manifest)).then(|| "`include`".to_owned()));
    stale.extend((options.mend && merge::sides(&manifest.lockfile)?.is_some()).then(|| "its conflict".to_owned()));
    for id in nodes {
        match is_current(&project, id).context(|| id) {
            Ok(true) => {}
            Ok(false) => stale.push(id.to_string()),
            Err(error) => pass_over(&mut project, id, error, options)?,
        }
    }
    if stale.is_empty() && options.upgrade.is_none() && options.as_of.is_none() {
        return Ok((project, Vec::new()));
    } else if options.locked && !stale.is_empty() {
        return Err(refusal(manifest, &stale));
    }
    // Another process may be locking other targets of the same project.
    let _guard = session.store.lock(&Fields::new().set("path", manifest.lockfile.display()).key("lockfile/1"))?;
    let (old, ours) = read(workspace, options)?;
    project.lock = old.clone();
    recipes::adopt(manifest, &mut project.lock)?;
    let is_dropped = |id: &&NodeId| options.prune || stored_fingerprint(&old, id).is_none();
    orphans(manifest, &project.lock).iter().filter(is_dropped).for_each(|id| remove(&mut project.lock, id));
    free_pathways(&mut project, nodes, &freed);
    for id in nodes {
        let outcome = require_grounds(&project, id)
            .and_then(|()| refresh(&mut project, id, &freed, options.as_of).context(|| format!("cannot lock {id}")));
        if let Err(error) = outcome {
            // An image's section is written in stages, and half of one would pass for current.
            if id.kind == Kind::Image {
                project.lock.image.remove(id.name.as_str());
                project
                    .lock
                    .image
                    .extend(old.image.get(id.name.as_str()).map(|section| (id.name.to_string(), section.clone())));
            }
            pass_over(&mut project, id, error, options)?;
        }
    }
    for entry in pathways::unused_entries(manifest, &project.lock) {
        project.lock.pathways.remove(&entry);
    }
    let (is_mended, old) = (ours.is_some(), ours.unwrap_or(old));
    let mut changes = diff::changes(&old, &project.lock);
    if project.lock != old || is_mended {
        if options.locked {
            return Err(refusal(
                manifest,
                &changes.iter().map(|change| format!("{} {change}", change.node)).collect::<Vec<_>>(),
            ));
        }
        project.lock.write(&manifest.lockfile)?;
        if is_mended {
            session
                .reporter
                .status("Merged", format!("the two sides of the conflict in {}", manifest.lockfile.display()));
        }
        changes.extend(upgrade::preview(&project, old, &changes));
    }
    Ok((project, changes))
}

/// Runs share their servers' entries, so those that are set free are taken out before any run is locked.
fn free_pathways(project: &mut Project<'_>, nodes: &[NodeId], freed: &Freed) {
    for id in nodes.iter().filter(|id| freed.everything || freed.pathways || freed.nodes.contains(id)) {
        let Some(job) = job_with_pathways(project.manifest, id) else { continue };
        for entry in pathways::entries(&project.lock, &job) {
            project.lock.pathways.remove(&entry);
        }
    }
}

fn job_with_pathways<'a>(manifest: &'a Manifest, id: &'a NodeId) -> Option<Job<'a>> {
    let Spec::Run(spec) = &manifest.node(id).spec else { return None };
    spec.pathways.as_ref()?;
    Job::of(manifest, id).ok().filter(|job| job.pathways().is_some())
}

/// The lock. If it is merged from the two sides of a conflict, also our side.
fn read(workspace: &Workspace<'_>, options: &Options) -> Result<(Lock, Option<Lock>)> {
    let manifest = workspace.manifest;
    let Some(sides) = options.mend.then(|| merge::sides(&manifest.lockfile)).transpose()?.flatten() else {
        return Ok((Lock::read(&manifest.lockfile)?, None));
    };
    merge::losses(&sides).iter().for_each(|loss| workspace.session.reporter.warn(loss));
    let projects = sides.clone().map(|side| Project::new(workspace, side));
    let wanted = projects
        .iter()
        .flat_map(|project| manifest.graph.order().iter().filter_map(|id| fingerprint(project, id).ok()?));
    let wanted: Vec<Digest> = wanted.chain(manifest.recipes.iter().map(|recipe| recipe.fingerprint)).collect();
    Ok((merge::merge(sides.clone(), |fingerprint| wanted.contains(fingerprint)), sides.into_iter().next()))
}

fn pass_over(project: &mut Project<'_>, id: &NodeId, error: Error, options: &Options) -> Result<()> {
    if !options.keep_going || error.is(Class::Interrupted) {
        return Err(error);
    }
    project.unusable.insert(id.clone(), error);
    Ok(())
}

/// Fails if `id` has been passed over, or a node whose section goes into its own.
fn require_grounds(project: &Project<'_>, id: &NodeId) -> Result<()> {
    let grounds: Vec<&NodeId> = match &project.manifest.node(id).spec {
        Spec::Wheels(spec) => project.manifest.graph.dependencies(id).chain(&spec.system_image).collect(),
        Spec::Image(spec) => spec.parent().into_iter().collect(),
        _ => Vec::new(),
    };
    [id].into_iter().chain(grounds).try_for_each(|id| project.require_usable(id))
}

/// Wheels that use a base's Python are locked after that base, although its image depends on them.
fn with_system_bases(manifest: &Manifest, nodes: &[NodeId]) -> Result<Vec<NodeId>> {
    let mut ordered = indexmap::IndexSet::new();
    for id in nodes {
        if let Spec::Wheels(spec) = &manifest.node(id).spec
            && let Some(image) = &spec.system_image
        {
            ordered.extend(manifest.image_ids(image)?);
        }
        ordered.insert(id);
    }
    Ok(ordered.into_iter().cloned().collect())
}

fn refusal(manifest: &Manifest, causes: &[String]) -> Error {
    let state = if manifest.lockfile.exists() { "is out of date" } else { "does not exist" };
    let error = error!(
        "{} {state}, and --locked was given; it would change for {}",
        manifest.lockfile.display(),
        text::list(causes, 10)
    );
    error.help("run `mxb lock`, and commit the result")
}

/// Whether a node's section answers to the manifest as it is.
pub fn is_current(project: &Project<'_>, id: &NodeId) -> Result<bool> {
    if let Spec::Data(spec) = &project.manifest.node(id).spec {
        return Ok(project.lock.data.get(id.name.as_str()).is_some_and(|locked| data::is_current(spec, locked)));
    }
    if let Some(job) = job_with_pathways(project.manifest, id) {
        return Ok(pathways::is_locked(&project.lock, &job));
    }
    Ok(fingerprint(project, id)? == stored_fingerprint(&project.lock, id))
}

fn fingerprint(project: &Project<'_>, id: &NodeId) -> Result<Option<Digest>> {
    Ok(match &project.manifest.node(id).spec {
        Spec::Source(spec) => source::fingerprint(spec),
        Spec::Data(spec) => Some(data::fingerprint(spec)),
        Spec::Image(_) => locking::fingerprint(project, id)?,
        Spec::Cluster(spec) => spec.gke.as_ref().and_then(controllers::fingerprint),
        Spec::Wheels(spec) => {
            let own = Inputs::fingerprint(project.python, &project.lock, id)?;
            let ground = spec
                .system_image
                .as_ref()
                .map(|image| crate::image::pinned::ground_fields(project, image))
                .transpose()?;
            Some(ground.map_or(own, |mut ground| ground.set("wheels", own).key("system-wheels-lock/1")))
        }
        _ => None,
    })
}

fn stored_fingerprint(lock: &Lock, id: &NodeId) -> Option<Digest> {
    match id.kind {
        Kind::Source => lock.source.get(id.name.as_str()).map(|section| section.fingerprint),
        Kind::Data => lock.data.get(id.name.as_str()).map(|section| section.fingerprint),
        Kind::Image => lock.image.get(id.name.as_str()).map(|section| section.fingerprint),
        Kind::Wheels => lock.wheels.get(id.name.as_str()).map(|section| section.fingerprint),
        Kind::Cluster => lock.cluster.get(id.name.as_str()).map(|section| section.fingerprint),
        _ => None,
    }
}

fn remove(lock: &mut Lock, id: &NodeId) {
    match id.kind {
        Kind::Source => drop(lock.source.remove(id.name.as_str())),
        Kind::Data => drop(lock.data.remove(id.name.as_str())),
        Kind::Image => drop(lock.image.remove(id.name.as_str())),
        Kind::Wheels => drop(lock.wheels.remove(id.name.as_str())),
        Kind::Cluster => drop(lock.cluster.remove(id.name.as_str())),
        _ => {}
    }
}

fn orphans(manifest: &Manifest, lock: &Lock) -> Vec<NodeId> {
    fn ids<T>(kind: Kind, sections: &BTreeMap<String, T>) -> impl Iterator<Item = NodeId> {
        sections.keys().map(move |name| NodeId::new(kind, name))
    }
    // A matrix that lacks a var has no members yet, but the lock may know them.
    let awaited = |id: &NodeId| {
        let mut tables = id.name.match_indices('-').map(|(dash, _)| NodeId::new(id.kind, &id.name[..dash]));
        tables.any(|table| manifest.contains(&table) && matches!(manifest.node(&table).spec, Spec::Unset(_)))
    };
    let all =
        ids(Kind::Source, &lock.source).chain(ids(Kind::Image, &lock.image)).chain(ids(Kind::Wheels, &lock.wheels));
    let all = all.chain(ids(Kind::Cluster, &lock.cluster)).chain(ids(Kind::Data, &lock.data));
    all.filter(|id| !manifest.contains(id) && !awaited(id)).collect()
}

fn refresh(project: &mut Project<'_>, id: &NodeId, freed: &Freed, as_of: Option<Timestamp>) -> Result<()> {
    if let Some(job) = job_with_pathways(project.manifest, id) {
        job.wheels().map_or(Ok(()), |wheels| project.require_usable(wheels))?;
        return pathways::add_to_lock(project.session, &mut project.lock, &job);
    }
    let Some(fingerprint) = fingerprint(project, id)? else {
        remove(&mut project.lock, id);
        return Ok(());
    };
    let (node, is_freed) = (project.manifest.node(id), freed.everything || freed.nodes.contains(id));
    if let Spec::Data(spec) = &node.spec {
        let kept = project.lock.data.get(id.name.as_str()).filter(|old| !is_freed && old.fingerprint == fingerprint);
        if !kept.is_some_and(|old| data::is_current(spec, old)) {
            let locked = data::resolve(project.session, spec, kept, as_of);
            project.lock.data.insert(id.name.to_string(), locked.map_err(|error| error.at(&spec.origin.place))?);
        }
        return Ok(());
    }
    if freed.bytecode
        && id.kind == Kind::Wheels
        && let Some(section) = project.lock.wheels.get_mut(id.name.as_str())
    {
        section.bytecode = newest_list(section).or(section.bytecode);
        if section.bytecode.is_none() {
            let cause = "it has no locked interpreter that runs on this machine";
            project.session.reporter.warn(format!("{id} gets no bytecode, since {cause}; see `bytecode = true`"));
        }
    }
    let holds_freed = freed.packages.iter().any(|name| holds(&project.lock, id, name));
    if stored_fingerprint(&project.lock, id) == Some(fingerprint) && !is_freed && !holds_freed {
        return Ok(());
    }
    match &node.spec {
        Spec::Source(spec) => {
            let locked = source::resolve(project.session, spec, fingerprint, as_of)
                .map_err(|error| error.at(&spec.origin.place))?;
            project.lock.source.insert(id.name.to_string(), locked);
        }
        Spec::Wheels(_) => {
            let policy = Policy {
                upgrade_all: is_freed,
                upgrade: freed.packages.clone(),
                as_of: as_of.filter(|_| is_freed || holds_freed),
                mixture: None,
            };
            let mut locked = resolve_wheels(project, id, fingerprint, &policy)?;
            locked.bytecode = match project.lock.wheels.get(id.name.as_str()) {
                Some(old) if !is_freed && has_same_kind_of_interpreter(old, &locked) => old.bytecode,
                _ => newest_list(&locked),
            };
            project.lock.wheels.insert(id.name.to_string(), locked);
        }
        Spec::Cluster(spec) if let Some(gke) = &spec.gke => {
            let old = project.lock.cluster.get(id.name.as_str()).filter(|_| !freed.nodes.contains(id));
            let locked =
                controllers::lock(project.session, gke, fingerprint, old).map_err(|error| error.at(&node.place))?;
            project.lock.cluster.insert(id.name.to_string(), locked);
        }
        _ => {
            let frees = |package: Option<&str>| {
                is_freed || package.is_some_and(|package| freed.packages.iter().any(|name| name == package))
            };
            locking::refresh(project, id, fingerprint, frees, as_of.filter(|_| is_freed))
                .map_err(|error| error.at(&node.place))?;
        }
    }
    Ok(())
}

fn resolve_wheels(project: &Project<'_>, id: &NodeId, fingerprint: Digest, policy: &Policy) -> Result<LockedWheels> {
    let image = project.manifest.wheels(id)?.system_image.as_ref();
    let system = image.map(|image| locking::system_python(project, image)).transpose()?;
    let locked = python::resolve(project.python, &project.lock, id, fingerprint, policy, system.as_ref());
    locked.map_err(|error| error.at(&project.manifest.node(id).place))
}

/// For a probe of `bisect`: resolves each of the sets among `nodes` towards its mixture. No file is written.
pub fn mix(project: &mut Project<'_>, nodes: &[NodeId], mixtures: &BTreeMap<NodeId, Mixture>) -> Result<()> {
    for id in nodes {
        if let Some(job) = job_with_pathways(project.manifest, id) {
            pathways::add_to_lock(project.session, &mut project.lock, &job)?;
        }
        let Some(mixture) = mixtures.get(id) else { continue };
        let old = project.wheels(id)?.locked;
        let policy = Policy { mixture: Some(mixture.clone()), ..Policy::default() };
        let locked = LockedWheels { bytecode: old.bytecode, ..resolve_wheels(project, id, old.fingerprint, &policy)? };
        project.lock.wheels.insert(id.name.to_string(), locked);
    }
    Ok(())
}

/// Only the locked interpreter is sure to compile the same bytes every time, so a set that lacks one gets no list.
fn newest_list(section: &LockedWheels) -> Option<ImportList> {
    section.has_own_compiler().then_some(ImportList::Trainer1)
}

/// Whether both have a locked interpreter for one platform, or both a base's.
fn has_same_kind_of_interpreter(old: &LockedWheels, new: &LockedWheels) -> bool {
    old.platform == new.platform && old.system.is_some() == new.system.is_some()
}

fn package_names<'a>(lock: &'a Lock, id: &NodeId) -> impl Iterator<Item = &'a str> {
    let wheels = lock.wheels.get(id.name.as_str()).filter(|_| id.kind == Kind::Wheels).into_iter();
    let debs = lock
        .image
        .get(id.name.as_str())
        .filter(|_| id.kind == Kind::Image)
        .into_iter()
        .flat_map(|section| section.debs());
    let wheels = wheels.flat_map(|section| {
        let in_base = section.system.iter().flat_map(|system| system.packages.keys()).map(String::as_str);
        let excluded = section.excluded.iter().map(|exclusion| exclusion.name.as_str());
        section.packages.iter().map(|package| package.name.as_str()).chain(excluded).chain(in_base).chain(["python"])
    });
    wheels.chain(debs.map(|(_, deb)| deb.name.as_str()))
}

fn holds(lock: &Lock, id: &NodeId, name: &str) -> bool {
    package_names(lock, id).any(|own| own == name)
}

/// The package and the nodes that a name after `--upgrade` stands for.
fn find_name(manifest: &Manifest, lock: &Lock, nodes: &[NodeId], name: &str) -> (Option<String>, Vec<NodeId>) {
    let package = [Some(name.to_owned()), Policy::package_name(name)]
        .into_iter()
        .flatten()
        .find(|package| nodes.iter().any(|id| holds(lock, id, package)));
    // A name that is both, as `maxtext` often is, frees the package and the source, but not a whole set of wheels.
    let named = manifest.find(name).unwrap_or_else(|_| nodes.iter().filter(|id| id.name == name).cloned().collect());
    let named: Vec<NodeId> = named.into_iter().filter(|id| package.is_none() || id.kind == Kind::Source).collect();
    (package, named)
}

impl Freed {
    fn new(manifest: &Manifest, lock: &Lock, nodes: &[NodeId], options: &Options) -> Result<Self> {
        let everything = options.upgrade.as_ref().map_or(options.as_of.is_some(), Vec::is_empty);
        let mut freed = Self { everything, nodes: Vec::new(), packages: Vec::new(), bytecode: false, pathways: false };
        for name in options.upgrade.iter().flatten() {
            let (package, named) = find_name(manifest, lock, nodes, name);
            freed.bytecode |= name == BYTECODE;
            freed.pathways |= name == PATHWAYS;
            if package.is_none()
                && name != BYTECODE
                && name != PATHWAYS
                && named.is_empty()
                && !manifest.recipes.iter().any(|recipe| recipes::is_named(recipe, name))
            {
                let known =
                    nodes.iter().flat_map(|id| package_names(lock, id).map(str::to_owned).chain([id.to_string()]));
                let help = text::nearest(name, known)
                    .map_or("name a locked package, `python`, or a node".to_owned(), |near| {
                        format!("did you mean `{near}`?")
                    });
                return Err(error!("the lock has nothing named `{name}` to upgrade").help(help).class(Class::Misuse));
            }
            freed.packages.extend(package);
            freed.nodes.extend(named);
        }
        Ok(freed)
    }
}
