//! Python: resolving a `[wheels]` node, fetching and building what it locks, and installing that.

mod build;
mod bytecode;
mod compilers;
pub mod conda;
mod debug_info;
mod default_index;
mod direct;
pub mod editable;
pub mod environment;
mod exclude;
mod export;
mod fetch;
pub mod groups;
mod holds;
mod imports;
mod index;
mod inputs;
mod interpreter;
mod listing;
mod locate;
mod metadata;
mod mixture;
mod pins;
mod ranges;
mod requirements;
mod resolve;
mod section;
pub mod statements;
pub mod syntax;
mod system;
mod target;
mod toolchain;
mod uv;
mod uv_settings;
pub mod wheel;
mod wholeness;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

pub use bytecode::Modules;
pub use environment::Released;
pub use imports::Stage;
pub use inputs::Inputs;
pub use mixture::{Mixture, Release};
pub use resolve::Policy;
pub use section::resolve;
pub use system::SystemPython;
pub use toolchain::Toolchain;

use crate::digest::{Digest, Fields};
use crate::error;
use crate::error::Result;
use crate::lockfile::{Lock, LockedWheels, Package, WheelFile};
use crate::manifest::spec::WheelsSpec;
use crate::manifest::{Manifest, NodeId};
use crate::names::requirement::Direct;
use crate::remote::http::Address;
use crate::session::Session;
use crate::system::mutex::Lazy;
use wheel::Scheme;

/// Where the locked interpreter lives in an image.
pub const PREFIX: &str = "/opt/python";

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
    /// The wheels that were built in an image's base, by name.
    native: Option<&'a BTreeMap<String, WheelFile>>,
}

impl<'a> Wheels<'a> {
    pub fn new(tools: &'a Tools<'a>, lock: &'a Lock, id: &'a NodeId) -> Result<Self> {
        let locked = lock
            .wheels
            .get(id.name.as_str())
            .ok_or_else(|| error!("`{id}` is not in the lock").help("run `mxb lock`"))?;
        Ok(Self { tools, session: tools.session, id, spec: tools.manifest.wheels(id)?, locked, lock, native: None })
    }

    pub fn with_native(self, native: &'a BTreeMap<String, WheelFile>) -> Self {
        Self { native: Some(native), ..self }
    }

    /// Where the wheels go in an image.
    pub fn image_scheme(&self) -> Scheme {
        let version = self.short_version();
        self.locked
            .system
            .as_ref()
            .map_or_else(|| Scheme::new(PREFIX, &version), |system| Scheme::of_system(system, &version))
    }

    /// `3.12`.
    pub fn short_version(&self) -> String {
        self.locked.python.split('.').take(2).collect::<Vec<_>>().join(".")
    }

    pub fn interpreter_digest(&self) -> Digest {
        let system = |system| {
            Fields::new()
                .set("version", &self.locked.python)
                .set("system", serde_json::json!(system))
                .key("system-python/1")
        };
        self.locked.system.as_ref().map_or_else(|| conda::digest(&self.locked.interpreter), system)
    }

    /// Whether the interpreter's layer leaves out its debugging information.
    pub fn is_stripped(&self) -> bool {
        self.spec.debug_info.or(self.locked.debug_info) == Some(false)
    }

    /// Whoever asks for it means a run to read it, so it is an input of runs.
    pub fn asks_for_debug_info(&self) -> bool {
        self.spec.debug_info == Some(true)
    }

    fn native_wheel(&self, package: &Package) -> Option<WheelFile> {
        self.native?.get(&package.name).filter(|_| package.build.is_some()).cloned()
    }

    /// Whether a package may have native code, so that a wheel built on this machine will not do for an image.
    pub fn is_built_for_image(&self, package: &Package) -> bool {
        package.build.as_ref().is_some_and(|build| {
            build.wheel.is_none() && (build.native || self.spec.metadata.contains_key(&package.name))
        })
    }

    /// What stands for the files that a package installs.
    pub fn content_of(&self, package: &Package) -> Digest {
        let wheel = self.native_wheel(package).or_else(|| package.wheel());
        let content = wheel.map_or_else(|| self.build_key(package), |wheel| wheel.hash);
        if self.is_editable(&package.name) {
            return Fields::new().set("wheel", content).key("replaced-wheel/1");
        }
        content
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
