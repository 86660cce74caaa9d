//! Python: resolving a `[wheels]` node, fetching and building what it locks, and installing that.

mod build;
pub mod conda;
mod default_index;
mod direct;
mod environment;
mod fetch;
pub mod groups;
mod index;
mod inputs;
mod listing;
mod locate;
mod metadata;
mod pins;
mod ranges;
mod requirements;
mod resolve;
mod target;
mod uv;
pub mod wheel;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

pub use inputs::Inputs;
pub use resolve::{Policy, resolve};

use crate::base::digest::{Digest, Fields};
use crate::base::error::Result;
use crate::base::pool::Lazy;
use crate::base::requirement::Direct;
use crate::error;
use crate::lockfile::{Lock, LockedWheels, Package};
use crate::manifest::spec::WheelsSpec;
use crate::manifest::{Manifest, NodeId};
use crate::remote::http::Address;
use crate::session::Session;

type Page = Arc<Vec<listing::IndexFile>>;
/// By index name and, for a simple index, package name.
type Pages = HashMap<(String, String), Arc<Lazy<Page>>>;

/// What all `[wheels]` nodes share within one invocation.
pub struct Tools<'a> {
    pub session: &'a Session<'a>,
    pub manifest: &'a Manifest,
    uv: Lazy<PathBuf>,
    default_index: Lazy<Address>,
    pages: Mutex<Pages>,
    /// Direct requirements, by the address that the lock has for them.
    addresses: Mutex<HashMap<String, Direct>>,
}

impl<'a> Tools<'a> {
    pub fn new(session: &'a Session<'a>, manifest: &'a Manifest) -> Self {
        Self {
            session,
            manifest,
            uv: Lazy::default(),
            default_index: Lazy::default(),
            pages: Mutex::default(),
            addresses: Mutex::default(),
        }
    }
}

/// One `[wheels]` node with its section of the lock. While it is being resolved, only the interpreter is filled in.
#[derive(Clone, Copy)]
pub struct Wheels<'a> {
    tools: &'a Tools<'a>,
    session: &'a Session<'a>,
    pub id: &'a NodeId,
    spec: &'a WheelsSpec,
    pub locked: &'a LockedWheels,
    /// For the sources that hold requirements files.
    lock: &'a Lock,
}

impl<'a> Wheels<'a> {
    pub fn new(tools: &'a Tools<'a>, lock: &'a Lock, id: &'a NodeId) -> Result<Self> {
        let locked =
            lock.wheels.get(&id.name).ok_or_else(|| error!("`{id}` is not in the lock").help("run `mxb lock`"))?;
        Ok(Self { tools, session: tools.session, id, spec: tools.manifest.wheels(id)?, locked, lock })
    }

    /// `3.12`.
    pub fn short_version(&self) -> String {
        self.locked.python.split('.').take(2).collect::<Vec<_>>().join(".")
    }

    pub fn interpreter_digest(&self) -> Digest {
        conda::digest(&self.locked.interpreter)
    }

    /// What stands for the files that a package installs.
    pub fn content_of(&self, package: &Package) -> Digest {
        package.wheel().map_or_else(|| self.build_key(package), |wheel| wheel.hash)
    }

    pub fn package_fields<'p>(&self, packages: impl IntoIterator<Item = &'p Package>) -> Fields {
        let mut fields = Fields::new();
        for package in packages {
            fields.set_content(format!("package/{}", package.name), &package.version, self.content_of(package));
        }
        fields
    }

    /// The interpreter and every package.
    pub fn fields(&self) -> Fields {
        let mut fields = self.package_fields(&self.locked.packages);
        fields.set_content("python", &self.locked.python, self.interpreter_digest());
        fields
    }
}
