//! A manifest with its lock, and what is known of its nodes' outputs. Every kind of node works from these.

use std::path::PathBuf;

use crate::base::digest::{Digest, Fields};
use crate::base::error::Result;
use crate::error;
use crate::lockfile::Lock;
use crate::manifest::{Manifest, NodeId};
use crate::python::{Tools, Wheels};
use crate::session::Session;
use crate::source::{Source, Tree};
use crate::store::files;

pub struct Project<'a> {
    pub session: &'a Session<'a>,
    pub manifest: &'a Manifest,
    pub lock: Lock,
    pub python: &'a Tools<'a>,
}

impl Project<'_> {
    pub fn wheels<'b>(&'b self, id: &'b NodeId) -> Result<Wheels<'b>> {
        Wheels::new(self.python, &self.lock, id)
    }

    pub fn source<'b>(&'b self, id: &'b NodeId) -> Result<Source<'b>> {
        Source::new(self.session, self.manifest, &self.lock, id)
    }

    /// The folder of a source that has been applied, and its tree, which is its output.
    pub fn source_tree(&self, id: &NodeId, digest: &Digest) -> Result<(PathBuf, Tree)> {
        let tree = Tree::load(&self.session.store, digest)
            .ok_or_else(|| error!("the listing of `{id}` has left the cache").help("run the command again"))?;
        Ok((self.source(id)?.root()?, tree))
    }

    /// `.mxb/`, created so that git ignores it.
    pub fn state_folder(&self) -> Result<PathBuf> {
        let folder = self.manifest.state_folder();
        files::write(&folder.join(".gitignore"), b"*\n").map(|()| folder)
    }
}

/// The outputs of other nodes. In a plan, some are known only after apply.
pub struct Known<'a> {
    outputs: &'a (dyn Fn(&NodeId) -> Option<Digest> + Sync),
    /// The labels that could not be filled in, and the node that each waits for.
    pub pending: Vec<(String, NodeId)>,
}

impl<'a> Known<'a> {
    pub fn new(outputs: &'a (dyn Fn(&NodeId) -> Option<Digest> + Sync)) -> Self {
        Self { outputs, pending: Vec::new() }
    }

    /// Puts a dependency's output into `fields`, or notes that it is pending.
    pub fn add(&mut self, fields: &mut Fields, label: &str, id: &NodeId) {
        match (self.outputs)(id) {
            Some(output) => _ = fields.set_content(label, "", output),
            None => self.pending.push((label.to_owned(), id.clone())),
        }
    }

    pub fn require(&self, id: &NodeId) -> Result<Digest> {
        (self.outputs)(id).ok_or_else(|| error!("`{id}` has not been applied"))
    }
}
