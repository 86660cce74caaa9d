//! Lets a run's first attempt on this machine start while its image is still being built.
//!
//! Such a run takes the image's wheels, env and sources, and none of its layers. Only its key needs the image's digest.
//! So the digest of the image's inputs stands in, and the record gets the real one before any other node sees it.
//! If the image fails, or `mxb` is killed first, the record keeps the stand-in and is found by its `inputs`.
//!
//! A run with earlier attempts waits, since only the digest can tell whether one of those still stands.

use std::collections::HashMap;
use std::sync::{Mutex, OnceLock};

use super::outcome::Outcome;
use super::overlap::Overlaps;
use super::proposal::Proposal;
use super::scheduler;
use crate::digest::Digest;
use crate::error::Result;
use crate::manifest::spec::{Base, Cluster};
use crate::manifest::{Kind, Manifest, NodeId};
use crate::plan::{Outputs, Purpose, Repeat, Work};
use crate::project::{Identity, Known};
use crate::python::environment::Scrutiny;
use crate::python::{Released, Stage};
use crate::run::history::History;
use crate::run::inputs::frozen;
use crate::run::key;
use crate::run::record::Record;
use crate::system::mutex::locked;
use crate::system::pool;

type Identities<'a> = dyn Fn(&NodeId) -> Option<Identity> + Sync + 'a;

pub struct HeadStarts<'a> {
    proposal: &'a Proposal<'a>,
    images: Vec<Image<'a>>,
    /// The runs that may start early, each with its position in `images`.
    runs: HashMap<&'a NodeId, usize>,
    /// Two images may copy one source.
    freezing: Mutex<()>,
}

struct Image<'a> {
    id: &'a NodeId,
    /// Set once its runs need not wait for it.
    inputs: OnceLock<Digest>,
    /// The environment of its runs, while that lacks some of the image's bytecode.
    environment: OnceLock<Released>,
    /// Set at its end. Absent if it has not succeeded.
    digest: OnceLock<Option<Digest>>,
}

enum Task<'a> {
    Prepare(&'a Image<'a>),
    /// By its position in the selection.
    Node(usize),
}

/// Notes an image's end when it is dropped, so that a panic leaves no run waiting.
struct Ending<'a> {
    image: &'a Image<'a>,
    identity_of: &'a Identities<'a>,
}

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.image.digest.get_or_init(|| (self.identity_of)(self.image.id).map(|identity| identity.output));
    }
}

/// The image that a run need not wait for. One that is published, or that the run `needs`, may be used by its command.
fn image_to_overtake<'a>(manifest: &'a Manifest, run: &NodeId) -> Option<&'a NodeId> {
    let spec = manifest.run(run).ok().filter(|spec| *spec.cluster == Cluster::Local)?;
    let id: &NodeId = spec.image.as_ref()?;
    let image = manifest.image(id).ok()?;
    let is_used = !image.push.is_empty() || !image.load.is_empty() || manifest.node(run).needs.contains(id);
    // A Dockerfile is read from the project's folder, where the run may write.
    if is_used || image.wheels.is_none() || matches!(*image.base, Base::Dockerfile(_)) {
        return None;
    }
    History::of(manifest, run).numbers().ok()?.is_empty().then_some(id)
}

impl<'a> HeadStarts<'a> {
    pub fn new(proposal: &'a Proposal<'a>) -> Self {
        let mut this = Self { proposal, images: Vec::new(), runs: HashMap::new(), freezing: Mutex::default() };
        if proposal.request.detach.is_some() {
            return this;
        }
        for run in &proposal.pending {
            let Some(id) = image_to_overtake(proposal.project.manifest, run) else { continue };
            let position = this.images.iter().position(|image| image.id == id).unwrap_or(this.images.len());
            if position == this.images.len() {
                this.images.push(Image {
                    id,
                    inputs: OnceLock::new(),
                    environment: OnceLock::new(),
                    digest: OnceLock::new(),
                });
            }
            this.runs.insert(run, position);
        }
        this
    }

    fn image_of(&self, run: &NodeId) -> Option<&Image<'a>> {
        Some(&self.images[*self.runs.get(run)?])
    }

    /// As [`scheduler::schedule`] for the selected nodes, with one more task just ahead of each image. Its runs follow that.
    ///
    /// A task only waits for earlier ones, which have had a worker before it.
    pub fn schedule(
        &self,
        dependencies: &[Vec<usize>],
        workers: usize,
        overlaps: &Overlaps<'_>,
        identity_of: &Identities<'_>,
        apply_node: impl Fn(usize) + Sync,
    ) {
        if self.images.is_empty() {
            return scheduler::schedule(dependencies, workers, apply_node);
        }
        let nodes = &self.proposal.selection.nodes;
        let image_named = |id: &NodeId| self.images.iter().find(|image| image.id == id);
        let mut tasks = Vec::new();
        let mut awaited = Vec::new();
        let mut task_of_node: Vec<usize> = Vec::new();
        for (position, id) in nodes.iter().enumerate() {
            let overtaken = self.image_of(id).map(|image| image.id);
            let task_of = |needed: &usize| task_of_node[*needed] - usize::from(overtaken == Some(&nodes[*needed]));
            let mut own: Vec<usize> = dependencies[position].iter().map(task_of).collect();
            if let Some(image) = image_named(id) {
                awaited.push(std::mem::replace(&mut own, vec![tasks.len()]));
                tasks.push(Task::Prepare(image));
            }
            task_of_node.push(tasks.len());
            awaited.push(own);
            tasks.push(Task::Node(position));
        }
        scheduler::schedule(&awaited, workers, |task| match tasks[task] {
            // What fails here fails again in the image or in the run, and is reported there.
            Task::Prepare(image) => drop(self.prepare(image, overlaps, identity_of)),
            Task::Node(position) => {
                let id = &nodes[position];
                if let Some(image) = self.image_of(id)
                    && image.inputs.get().is_none()
                {
                    image.digest.wait();
                }
                let _ending = image_named(id).map(|image| Ending { image, identity_of });
                if let Some(image) = image_named(id).filter(|image| image.inputs.get().is_some()) {
                    // What fails here fails again in the image.
                    drop(self.give_last_bytecode(image));
                    pool::in_background(|| apply_node(position));
                } else {
                    apply_node(position);
                }
            }
        });
    }

    /// Makes all that the runs of an image need for their start, with every core, before its layers compete for those.
    fn prepare(&self, image: &Image<'_>, overlaps: &Overlaps<'_>, identity_of: &Identities<'_>) -> Result<()> {
        let project = self.proposal.project;
        let manifest = project.manifest;
        let known = &mut Known::new(identity_of);
        for needed in overlaps.dependencies(image.id) {
            known.require(needed)?;
        }
        let step = self.proposal.planner(Purpose::Execute).node(image.id, known, Repeat::No)?;
        let spec = manifest.image(image.id)?;
        let (Work::Image { is_built: false, .. }, Some(wheels)) = (&step.work, &spec.wheels) else { return Ok(()) };
        // The image reads copies of the user's own folders, since the run may write into those.
        for source in overlaps.dependencies(image.id).into_iter().filter(|id| id.kind == Kind::Source) {
            if project.source(source)?.is_local() {
                let digest = known.require(source)?;
                let _alone = locked(&self.freezing);
                frozen::freeze(project, source, &digest)?;
                if !project.frozen_root(&digest).is_some_and(|copy| copy.exists()) {
                    return Ok(());
                }
            }
        }
        let wheels = project.wheels(wheels)?;
        let _turn = overlaps.enter(image.id);
        let has_list = spec.bytecode.is_none() && wheels.has_own_compiler();
        let compile = || if has_list { wheels.compile_listed(Stage::Early) } else { Ok(()) };
        // Each fills the moments in which the other waits for the disk or the network.
        std::thread::scope(|scope| {
            let compiling = scope.spawn(compile);
            overlaps.await_wheels(image.id)?;
            let environment = wheels.environment(&[], Scrutiny::EveryFile)?.release();
            if has_list {
                image.environment.get_or_init(|| environment);
            }
            compiling.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })?;
        image.inputs.get_or_init(|| step.inputs);
        Ok(())
    }

    /// Compiles on a second core what the image's runs import last, while they import the rest.
    fn give_last_bytecode(&self, image: &Image<'_>) -> Result<()> {
        let project = self.proposal.project;
        let spec = project.manifest.image(image.id)?;
        let (Some(environment), Some(wheels)) = (image.environment.get(), &spec.wheels) else { return Ok(()) };
        let wheels = project.wheels(wheels)?;
        wheels.compile_listed(Stage::Last)?;
        environment.adopt_bytecode(&wheels)
    }

    /// The image of a run, and what stands in for it, if that is still being built.
    pub fn stand_in(&self, run: &NodeId) -> Option<(&'a NodeId, Identity)> {
        let image = self.image_of(run).filter(|image| image.digest.get().is_none())?;
        Some((image.id, Identity::from(*image.inputs.get()?)))
    }

    /// Waits for the image of an attempt that has started early, and gives its record the key that it would have had.
    /// The caller holds the run's lock.
    pub fn settle(&self, outcome: &mut Outcome) {
        let project = self.proposal.project;
        let Some(image) = self.image_of(&outcome.id) else { return };
        let Some(started) = outcome.outputs.as_ref().and_then(Outputs::started) else { return };
        let label = image.id.to_string();
        if image.inputs.get().is_none_or(|inputs| started.record.fields.content(&label) != Some(*inputs)) {
            return;
        }
        let Some(digest) = image.digest.wait() else { return };
        let with_digest = |mut record: Record| {
            record.key = record.fields.set_content(&label, "", *digest).key(key::KEY_VERSION);
            record
        };
        let history = History::of(project.manifest, &outcome.id);
        let saved = match history.attempt(started.record.attempt) {
            Ok(Some(stored)) => history.save(&with_digest(stored)),
            other => other.map(drop),
        };
        match saved {
            Ok(()) => {
                let record = with_digest(Record::clone(&started.record));
                outcome.outputs = Some(Outputs::of_run(project.manifest, &outcome.id, record));
            }
            Err(error) => {
                project
                    .session
                    .reporter
                    .warn(format!("the record of {} lacks the digest of {label}: {error}", outcome.id));
            }
        }
    }
}
