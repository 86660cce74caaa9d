//! Decides what each node needs, and why. It reads the cache and `.mxb/`, and changes no project and no service.

mod applied;
pub mod outputs;
pub mod resource;
mod run;

use std::collections::{HashMap, HashSet};

use serde::Serialize;

pub use applied::Applied;
use outputs::Outputs;

use crate::base::digest::{Digest, Fields};
use crate::base::error::{Context, Error, Result};
use crate::base::pool::locked;
use crate::base::text;
use crate::check::compile;
use crate::cloud::strays::Strays;
use crate::cloud::view::View;
use crate::cloud::{self, strays};
use crate::image;
use crate::image::publish;
use crate::manifest::{Kind, Manifest, NodeId, Selection};
use crate::project::{Identity, Known, Project};
use crate::run::kubernetes::{Decision, Next};
use crate::source::Tree;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    None,
    Build,
    Push,
    Run,
    Create,
    Update,
    /// Deletes a resource, or stops a run, and makes it anew.
    Replace,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Intent {
    pub rerun: bool,
    /// Whether images go to their registries and to Docker. `export` only builds them.
    pub publish: bool,
    /// Whether to ask the registries about an image that is not built yet.
    pub estimate: bool,
    /// Whether to work out a run's key alone, and so ask no cluster.
    pub only_keys: bool,
    /// Whether the caller holds the run's lock.
    pub has_lock: bool,
}

pub struct Step {
    pub id: NodeId,
    pub action: Action,
    pub reasons: Vec<String>,
    /// What is worth knowing about the work, and is no reason for it.
    pub remarks: Vec<String>,
    /// The bytes that would go up to registries.
    pub upload: u64,
    pub fields: Fields,
    /// Absent while a dependency's output is unknown.
    pub key: Option<Digest>,
    /// Like the key, but over the inputs of the dependencies, and with no recipe's version.
    pub inputs: Digest,
    /// Whether `inputs` is whole. It can be, before a dependency is built.
    pub is_foreseen: bool,
    /// Absent if they are known only after apply.
    pub outputs: Option<Outputs>,
    /// Why `apply` would fail, with nothing to start: a verdict, say.
    pub objection: Option<Error>,
    /// Whether it takes hardware on a cluster. This needs consent, and so does replacing.
    pub spends: bool,
    /// The names of what it would stop.
    pub replaces: Vec<String>,
    /// The chips, GPUs or vCPUs that it would ask for.
    pub chips: u64,
    /// What a run's cluster has led to.
    pub decision: Option<Decision>,
}

/// The runs that `--rerun` repeats: those that were asked for, not those that they need.
pub fn reruns(selection: &Selection, rerun: bool) -> HashSet<&NodeId> {
    selection.targets.iter().filter(|id| rerun && id.kind == Kind::Run).collect()
}

/// Whether a run with `always` has to run again: when something that it needs `is_busy`, or it needs nothing.
pub fn is_due(manifest: &Manifest, id: &NodeId, is_busy: impl Fn(&NodeId) -> bool) -> bool {
    let needs = &manifest.node(id).needs;
    manifest.is_always(id) && (needs.is_empty() || needs.iter().any(is_busy))
}

/// The compile nodes of the selected runs that are not `starting`.
pub fn needless_compiles<'a>(selection: &Selection, starting: impl Iterator<Item = &'a NodeId>) -> HashSet<NodeId> {
    let starting: HashSet<&NodeId> = starting.collect();
    let settled = selection.nodes.iter().filter(|id| id.kind == Kind::Run && !starting.contains(id));
    settled.map(|id| NodeId::new(Kind::Compile, &id.name)).collect()
}

pub fn plan(project: &Project<'_>, selection: &Selection, rerun: bool) -> Result<Vec<Step>> {
    let (mut steps, intent) = (Vec::new(), Intent { rerun, publish: true, estimate: true, ..Intent::default() });
    visit(project, selection, intent, |id, step, _| step.context(|| id).map(|step| steps.push(step)))?;
    let needless = needless_compiles(selection, steps.iter().filter(|step| step.starts_a_run()).map(|step| &step.id));
    steps
        .iter_mut()
        .filter(|step| needless.contains(&step.id))
        .for_each(|step| *step = Step { outputs: step.outputs.take(), ..Step::idle(&step.id) });
    Ok(steps)
}

/// Passes on each node's step in order, with what was known for it. `intent.rerun` is about the targets alone.
pub fn visit(
    project: &Project<'_>,
    selection: &Selection,
    intent: Intent,
    mut take: impl FnMut(&NodeId, Result<Step>, &Known<'_>) -> Result<()>,
) -> Result<()> {
    let (mut outputs, mut foreseen) = (HashMap::<&NodeId, Identity>::new(), HashMap::<NodeId, Digest>::new());
    let (mut busy, reruns) = (HashSet::<&NodeId>::new(), reruns(selection, intent.rerun));
    let mut resources = if intent.only_keys { HashMap::new() } else { plan_resources(project, selection, intent)? };
    for id in &selection.nodes {
        // A local source that waits for a run may be what that run writes.
        let mut needs = project.manifest.node(id).needs.iter();
        let awaited = needs.find(|need| id.kind == Kind::Source && need.kind == Kind::Run && busy.contains(need));
        let rerun = reruns.contains(id) || is_due(project.manifest, id, |need| busy.contains(need));
        let output = |id: &NodeId| outputs.get(id).copied();
        let mut known = Known { foreseen: Some(&foreseen), ..Known::new(&output) };
        let step = match awaited {
            _ if cloud::is_cloud(project.manifest, id) => {
                let step = resources.remove(id).unwrap_or_else(|| Ok(Step::idle(id)));
                project.require_usable(id).and(step)
            }
            Some(run) => {
                Ok(Step { action: Action::Build, reasons: vec![format!("{run} may change it")], ..Step::idle(id) })
            }
            None => {
                project.require_usable(id).and_then(|()| plan_node(project, id, &mut known, Intent { rerun, ..intent }))
            }
        };
        let planned = step.as_ref().ok();
        let identity = planned.and_then(|step| step.outputs.as_ref()).map(|outputs| outputs.identity);
        let inputs = planned.filter(|step| step.is_foreseen).map(|step| step.inputs);
        busy.extend(planned.is_none_or(|step| step.action != Action::None || step.objection.is_some()).then_some(id));
        take(id, step, &known)?;
        outputs.extend(identity.map(|identity| (id, identity)));
        foreseen.extend(inputs.map(|inputs| (id.clone(), inputs)));
    }
    Ok(())
}

/// No resource needs another's plan, so the cloud is read for all of them at once.
fn plan_resources<'a>(
    project: &Project<'_>,
    selection: &'a Selection,
    intent: Intent,
) -> Result<HashMap<&'a NodeId, Result<Step>>> {
    let (session, manifest) = (project.session, project.manifest);
    let view = if session.http.offline && intent.estimate { View::blind(project) } else { View::new(project) };
    let nodes: Vec<&NodeId> = selection.nodes.iter().filter(|id| cloud::is_cloud(manifest, id)).collect();
    let looks_around = !view.is_blind
        && (!nodes.is_empty()
            || (intent.estimate && !manifest.graph.order().iter().any(|id| cloud::may_be_cloud(manifest, id))));
    std::thread::scope(|scope| {
        let marked = looks_around.then(|| scope.spawn(|| strays::marked(&view)));
        let mut steps: HashMap<_, _> =
            session.http.pool.map(&nodes, |id| Ok((*id, resource::plan(&view, id))))?.into_iter().collect();
        let marked = marked.map(|marked| marked.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        let strays = Strays::report(&view, marked.transpose()?.unwrap_or_default());
        for id in &nodes {
            let vetted = steps[id].as_ref().map_or(Ok(()), |step| resource::vet_beside(&view, step, &strays));
            steps.extend(vetted.err().map(|error| (*id, Err(error))));
        }
        Ok(steps)
    })
}

/// Whether a resource that `id` depends on is still to be made or changed, so that it cannot be asked yet.
pub fn awaits_resource(project: &Project<'_>, id: &NodeId, known: &Known<'_>) -> bool {
    project
        .manifest
        .graph
        .dependencies(id)
        .any(|other| cloud::is_cloud(project.manifest, other) && known.require(other).is_err())
}

pub fn plan_node(project: &Project<'_>, id: &NodeId, known: &mut Known<'_>, intent: Intent) -> Result<Step> {
    match id.kind {
        _ if cloud::is_cloud(project.manifest, id) => resource::plan(&View::new(project), id),
        Kind::Index | Kind::Network | Kind::Repository | Kind::Storage | Kind::Cluster => {
            Ok(Step { outputs: Some(outputs::of_name(id)), ..Step::idle(id) })
        }
        Kind::Source => plan_source(project, id),
        Kind::Wheels => plan_wheels(project, id),
        Kind::Image => plan_image(project, id, known, intent),
        Kind::Compile => plan_compile(project, id, known),
        Kind::Run => run::plan(project, id, known, intent),
    }
}

impl Step {
    /// Whether it starts a run, and does not merely attach to one.
    pub fn starts_a_run(&self) -> bool {
        self.id.kind == Kind::Run
            && self.action != Action::None
            && self.decision.as_ref().is_none_or(|decision| matches!(decision.next, Next::Start { .. }))
    }

    pub fn needs_consent(&self) -> bool {
        self.spends || !self.replaces.is_empty()
    }

    fn idle(id: &NodeId) -> Self {
        Self {
            id: id.clone(),
            action: Action::None,
            reasons: Vec::new(),
            remarks: Vec::new(),
            upload: 0,
            fields: Fields::new(),
            key: None,
            inputs: Digest::of(""),
            is_foreseen: false,
            outputs: None,
            objection: None,
            spends: false,
            replaces: Vec::new(),
            chips: 0,
            decision: None,
        }
    }

    /// A step whose key covers `fields` and the outputs of the nodes that it `needs`.
    fn keyed(project: &Project<'_>, id: &NodeId, recipe: &str, mut fields: Fields, known: &mut Known<'_>) -> Self {
        for need in project.manifest.node(id).needs.iter().filter(|need| !project.manifest.only_follows(id, need)) {
            known.add(&mut fields, &need.to_string(), need);
        }
        // An annotation names a commit, and a commit with the same files is no reason to repeat a run.
        let inputs = fields.without_group("annotation").extend(known.inputs.clone()).key("inputs/1");
        Self {
            key: known.pending.is_empty().then(|| fields.key(recipe)),
            inputs,
            is_foreseen: !known.is_blind,
            fields,
            ..Self::idle(id)
        }
    }

    /// Each field that differs from `old`, and each dependency that is still to be built.
    fn changes(&self, mut old: Fields, known: &Known<'_>) -> Vec<String> {
        known.pending.iter().for_each(|(label, _)| old.remove(label));
        let mut changes = self.fields.changes_since(&old);
        changes.extend(known.pending.iter().map(|(_, id)| format!("{id} is built first, and may change")));
        changes.dedup();
        changes
    }

    /// Marks an artifact as one to build. If no field has changed, the cache has lost it.
    fn build(mut self, applied: Option<Applied>, known: &Known<'_>) -> Self {
        self.action = Action::Build;
        self.reasons = match applied {
            None => vec!["not built yet".to_owned()],
            Some(applied) => self.changes(applied.fields, known),
        };
        if self.reasons.is_empty() {
            self.reasons.push("not in the cache".to_owned());
        }
        self
    }
}

fn plan_source(project: &Project<'_>, id: &NodeId) -> Result<Step> {
    let (source, store) = (project.source(id)?, &project.session.store);
    let mut step = Step::idle(id);
    let nothing_pending = Known::new(&|_| None);
    if !source.is_local() {
        step.fields = source.fields();
        let key = *step.key.insert(step.fields.key("source/1"));
        step.outputs = store
            .record::<Outputs>(&key)
            .filter(|outputs| source.is_fetched() && store.find(outputs.identity.output).is_some());
        if step.outputs.is_some() {
            return Ok(step);
        }
        let applied = Applied::read(project, id);
        step.outputs = applied.as_ref().and_then(|applied| applied.outputs_of(&key));
        return Ok(step.build(applied, &nothing_pending));
    }
    // A source whose files have the same stamps as before is not read, and neither is its stored listing.
    let (listing, memory) =
        (source.list()?, Fields::new().set("path", source.root()?.display()).set("id", id).key("scan/1"));
    let (fingerprint, remembered) = (listing.fingerprint(), store.record::<(Digest, Outputs)>(&memory));
    let unchanged =
        remembered.filter(|(old, outputs)| Some(*old) == fingerprint && store.find(outputs.identity.output).is_some());
    let (tree, outputs) = match unchanged {
        Some((_, outputs)) => (None, outputs),
        None => {
            let tree = source.hash(listing)?;
            let outputs = outputs::of_source(&tree, None);
            (Some(tree), outputs)
        }
    };
    step.key = Some(step.fields.set_content("files", "", outputs.identity.output).key("source/1"));
    let Some(tree) = tree else { return Ok(Step { outputs: Some(outputs), ..step }) };
    fingerprint.map_or(Ok(()), |fingerprint| store.remember(&memory, &(fingerprint, &outputs)))?;
    if store.find(outputs.identity.output).is_none() {
        let applied = Applied::read(project, id);
        let old = applied.as_ref().and_then(|applied| Tree::load(store, &applied.outputs.identity.output));
        step = step.build(applied, &nothing_pending);
        step.reasons = old.map_or(step.reasons, |old| tree.changes_since(&old));
    }
    locked(&project.scanned).insert(outputs.identity.output, tree);
    Ok(Step { outputs: Some(outputs), ..step })
}

/// With a shared cache, an image may need none of its wheels, so it fetches those that it does.
pub fn is_fetched_on_demand(project: &Project<'_>, wheels: &NodeId) -> bool {
    let manifest = project.manifest;
    matches!(manifest.shared_cache(), Ok(Some(_))) && manifest.graph.dependents(wheels).any(|id| id.kind == Kind::Image)
}

fn plan_wheels(project: &Project<'_>, id: &NodeId) -> Result<Step> {
    let wheels = project.wheels(id)?;
    let fields = wheels.fields();
    let key = fields.key("wheels/1");
    let step = Step { fields, key: Some(key), outputs: Some(outputs::of_wheels(&wheels, key)), ..Step::idle(id) };
    let (count, bytes) = if is_fetched_on_demand(project, id) { (0, 0) } else { wheels.missing() };
    // Locking can leave every file in the cache, and a new set should show in the plan all the same.
    if count == 0 && project.session.store.record::<Outputs>(&key).is_some() {
        return Ok(step);
    }
    let mut step = step.build(Applied::read(project, id), &Known::new(&|_| None));
    step.reasons
        .extend((count > 0).then(|| format!("{} to fetch ({})", text::count(count, "file"), text::size(bytes))));
    Ok(step)
}

fn plan_compile(project: &Project<'_>, id: &NodeId, known: &mut Known<'_>) -> Result<Step> {
    let step = Step::keyed(project, id, compile::RECIPE, compile::fields(project, id, known)?, known);
    Ok(match step.key.and_then(|key| Some((key, project.session.store.record::<compile::Verdict>(&key)?))) {
        Some((key, verdict)) => {
            let outputs = Some(outputs::of_compile(key, &verdict));
            Step { outputs, objection: verdict.into_result(project, id).err(), ..step }
        }
        None => step.build(Applied::read(project, id), known),
    })
}

fn plan_image(project: &Project<'_>, id: &NodeId, known: &mut Known<'_>, intent: Intent) -> Result<Step> {
    let mut step = Step::keyed(project, id, image::RECIPE, image::fields(project, id, known)?, known);
    let irreproducible = image::irreproducible(project, id)?;
    let is_homeless = awaits_resource(project, id, known);
    let intent = Intent { estimate: intent.estimate && !is_homeless, ..intent };
    if let Some(built) = step.key.and_then(|key| publish::built(project, &key)) {
        (step.reasons, step.upload) = match intent.publish {
            true if is_homeless => (vec!["its repository is made first".to_owned()], 0),
            true => publish::observe(project, id, &built)?,
            false => Default::default(),
        };
        let action = if step.reasons.is_empty() { Action::None } else { Action::Push };
        return Ok(Step { action, outputs: Some(outputs::of_image(project, id, &built, step.inputs)?), ..step });
    }
    // The same key gives the same digest, so losing the cache does not put the runs that use the image in doubt.
    let applied = Applied::read(project, id);
    step.outputs = applied
        .as_ref()
        .zip(step.key)
        .filter(|_| irreproducible.is_empty())
        .and_then(|(applied, key)| applied.outputs_of(&key));
    if project.manifest.image(id)?.prebuilt {
        step.outputs = Some(outputs::of_prebuilt(image::locking::base_digest(project, id)?, step.inputs));
    }
    let mut step = step.build(applied, known);
    step.remarks.extend(
        (!irreproducible.is_empty())
            .then(|| format!("not bit-reproducible, because of {}", text::list(&irreproducible, 5))),
    );
    if intent.estimate {
        let (reasons, upload) = publish::estimate(project, id, known)?;
        step.remarks.extend(reasons);
        step.upload = upload;
    } else if intent.publish {
        // A name that cannot be worked out should stop the build before it starts.
        publish::destinations(project, project.manifest.image(id)?)?;
    }
    Ok(step)
}
