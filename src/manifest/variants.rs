//! Variants as nodes. Each is a run of the manifest as other flags make it, under a name of its own.
//!
//! They are added to a manifest that is complete. So no node needs one, no pattern in `needs` matches one, and none is
//! a member of its run's matrix.

use std::sync::Arc;

use oci_spec::distribution::Reference;

use super::id::{self, Kind, NodeId};
use super::node::Node;
use super::spec::{Demand, RunSpec, Spec};
use super::{Manifest, attachments, compiles};
use crate::error;
use crate::error::place::{Place, SourceFile};
use crate::error::{Class, Error, Result};

#[derive(Debug)]
pub struct Variant {
    /// What `--as` has called it. The members of a matrix share this.
    pub name: String,
    /// The run that it is beside. Absent if the manifest no longer gives it.
    pub of: Option<NodeId>,
    /// What it depends on, as its own vars make that. It is empty if the manifest has been read with those.
    dependencies: Arc<[Node]>,
}

impl Variant {
    /// Whether the nodes that it needs may be other than it has had them.
    pub fn has_other_dependencies(&self) -> bool {
        !self.dependencies.is_empty()
    }
}

impl Manifest {
    pub fn variant(&self, id: &NodeId) -> Option<&Variant> {
        self.variants.get(id)
    }

    /// The matrix that has exactly these members, or else the only one of them.
    pub fn run_or_matrix(&self, runs: &[NodeId]) -> Option<NodeId> {
        let is_whole = |members: &[NodeId]| members.len() == runs.len() && members.iter().all(|id| runs.contains(id));
        match self.groups.iter().find(|(_, members)| is_whole(members)) {
            Some((matrix, _)) => Some(matrix.clone()),
            None if runs.len() == 1 => runs.first().cloned(),
            None => None,
        }
    }

    /// The node or matrix, of any kind, that has this name.
    pub fn namesake(&self, name: &str) -> Option<NodeId> {
        let mut ids = Kind::ALL.into_iter().map(|kind| NodeId::new(kind, name));
        ids.find(|id| self.contains(id) || self.groups.contains_key(id))
    }

    /// Adds the run or matrix `of` as `other` has it, under `name`. Returns the new runs.
    ///
    /// `other` is this manifest, read with the variant's flags. `adjust` has the last word on each run.
    pub fn add_variant(
        &mut self,
        name: &str,
        of: &NodeId,
        other: &Manifest,
        adjust: &dyn Fn(&mut RunSpec),
    ) -> Result<Vec<NodeId>> {
        let originals = other.find(&of.to_string())?;
        let renamed = |original: &NodeId| {
            let label = original.name.strip_prefix(of.name.as_str()).unwrap_or_default();
            NodeId::new(Kind::Run, format!("{name}{label}"))
        };
        let ids: Vec<NodeId> = originals.iter().map(renamed).collect();
        for name in [name].into_iter().chain(ids.iter().map(|id| id.name.as_str())) {
            self.require_free(name)?;
        }
        let mut dependencies = Vec::new();
        if other.given_vars != self.given_vars {
            let needed = other.graph.closure(&originals);
            let is_shared = |id: &&NodeId| !originals.contains(id) && id.kind != Kind::Compile;
            dependencies.extend(needed.iter().filter(is_shared).map(|id| other.node(id).clone()));
        }
        let dependencies: Arc<[Node]> = dependencies.into();
        let mut nodes = Vec::new();
        for (id, original) in ids.iter().zip(&originals) {
            nodes.push(self.adapt(other, original, id, adjust)?);
        }
        for (node, original) in nodes.into_iter().zip(&originals) {
            self.raise_demands(&node, other);
            let variant =
                Variant { name: name.to_owned(), of: Some(original.clone()), dependencies: dependencies.clone() };
            self.variants.insert(node.id.clone(), variant);
            self.nodes.insert(node.id.clone(), node);
        }
        self.group_variant(name, &ids);
        self.attach_anew()?;
        Ok(ids)
    }

    /// For a probe of `bisect`: no image takes a name that the manifest gives it. Each gets `tag` in its repository.
    pub fn retag_images(&mut self, tag: &str) {
        for node in self.nodes.values_mut() {
            let Spec::Image(image) = &mut node.spec else { continue };
            image.load.clear();
            image.push.truncate(1);
            for name in &mut image.push {
                let reference = &mut name.value.reference;
                *reference = Reference::with_tag(
                    reference.registry().to_owned(),
                    reference.repository().to_owned(),
                    tag.to_owned(),
                );
            }
        }
    }

    pub fn replace_run(&mut self, id: &NodeId, spec: RunSpec) {
        if let Some(Node { spec: Spec::Run(run), .. }) = self.nodes.get_mut(id) {
            **run = spec;
        }
    }

    /// Keeps the names of a variant that cannot be read, so that its attempts can still be looked at.
    pub fn add_unusable_variant(&mut self, name: &str, ids: &[NodeId], cause: &Error) -> Result<()> {
        let place = Place { file: SourceFile::new(&self.files[0], "--as", name.to_owned()), span: 0..name.len() };
        let mut ids = ids.to_vec();
        ids.retain(|id| self.namesake(&id.name).is_none());
        for id in &ids {
            let node = Node {
                id: id.clone(),
                place: place.clone(),
                spec: Spec::Unset(cause.clone()),
                dependencies: Vec::new(),
                needs: Vec::new(),
                paths: Vec::new(),
                tokens: Vec::new(),
            };
            self.nodes.insert(id.clone(), node);
            self.variants.insert(id.clone(), Variant { name: name.to_owned(), of: None, dependencies: Arc::new([]) });
        }
        self.group_variant(name, &ids);
        self.relink()
    }

    /// Takes a variant out again.
    pub fn remove_variant(&mut self, name: &str) -> Result<()> {
        let runs: Vec<NodeId> =
            self.variants.extract_if(.., |_, variant| variant.name == name).map(|(id, _)| id).collect();
        self.nodes.retain(|id, _| !runs.contains(id));
        self.groups.remove(&NodeId::new(Kind::Run, name));
        self.attach_anew()
    }

    /// If `runs` are all of one variant, gives it the nodes that its own vars make, such as its cluster.
    pub fn focus_on(&mut self, runs: &[NodeId]) -> Result<()> {
        let Some(first) = runs.first().and_then(|id| self.variant(id)) else { return Ok(()) };
        let is_sibling = |id: &NodeId| self.variant(id).is_some_and(|other| other.name == first.name);
        if !first.has_other_dependencies() || !runs.iter().all(is_sibling) {
            return Ok(());
        }
        for node in first.dependencies.clone().iter() {
            self.nodes.insert(node.id.clone(), node.clone());
        }
        for id in runs {
            if let Some(variant) = self.variants.get_mut(id) {
                variant.dependencies = Arc::new([]);
            }
        }
        self.attach_anew()
    }

    fn require_free(&self, name: &str) -> Result<()> {
        let error = if !id::is_name(name) || NodeId::parse(name).is_some() {
            let help = "use letters, digits, `-`, `_` and `.`, start with a letter or digit, and leave out `run.`";
            error!("`{}` cannot name a variant", name.escape_debug()).help(help)
        } else if let Some(other) = self.namesake(name) {
            error!("a variant cannot be named `{name}`, since there is `{other}`").help("give --as another name")
        } else {
            return Ok(());
        };
        Err(error.class(Class::Misuse))
    }

    fn group_variant(&mut self, name: &str, members: &[NodeId]) {
        if members.iter().any(|member| member.name != name) {
            self.groups.insert(NodeId::new(Kind::Run, name), members.to_vec());
        }
    }

    fn attach_anew(&mut self) -> Result<()> {
        attachments::attach(&mut self.nodes);
        compiles::attach(&mut self.nodes);
        self.relink()
    }

    /// A copy of the run `original` of `other`, for this manifest.
    fn adapt(&self, other: &Manifest, original: &NodeId, id: &NodeId, adjust: &dyn Fn(&mut RunSpec)) -> Result<Node> {
        let mut node = Node { id: id.clone(), ..other.node(original).clone() };
        let is_implied = |id: &NodeId| matches!(other.node(id).spec, Spec::Attachment(_) | Spec::Compile(_));
        node.dependencies.retain(|needed| !is_implied(needed) || node.needs.contains(needed));
        if let Some(missing) = node.dependencies.iter().find(|needed| !self.contains(needed)) {
            let error = error!("it needs `{}`, which the manifest has only with its vars", **missing);
            return Err(error.help("pass the same --var"));
        }
        if let Spec::Run(run) = &mut node.spec {
            run.best = None;
            run.demand = Demand::Nothing;
            adjust(run);
        }
        Ok(node)
    }

    /// A variant may read what no run of the manifest does.
    fn raise_demands(&mut self, node: &Node, other: &Manifest) {
        for needed in &node.dependencies {
            if let Ok(theirs) = other.run(needed)
                && let Some(Node { spec: Spec::Run(own), .. }) = self.nodes.get_mut(&needed.value)
            {
                own.demand = own.demand.max(theirs.demand);
            }
        }
    }
}
