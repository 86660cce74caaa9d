//! Bytecode for an image, compiled once for each wheel and once for the standard library.
//!
//! The jobs, and the order within each, follow from the lock alone, because both show in marshal's output.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::compilers::{self, Source};
use super::imports::{self, Section, Stage};
use super::wheel::{Content, Wheel};
use super::{PREFIX, Toolchain, Wheels, conda};
use crate::digest::{Digest, Fields};
use crate::error;
use crate::error::{Context, Result};
use crate::lockfile::{ImportList, Package};
use crate::report::Progress;
use crate::rootfs::{self, Item};
use crate::store::files;
use crate::system::pool::Pool;

/// A package with more listed source is several jobs, which four cores or more can share.
const PIECE_BYTES: u64 = 12 << 20;

/// The modules that get bytecode.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Modules {
    All,
    Listed(ImportList),
}

impl Modules {
    pub fn list(self) -> Option<ImportList> {
        match self {
            Self::All => None,
            Self::Listed(list) => Some(list),
        }
    }

    fn section(self, package: &str) -> Option<&'static Section> {
        match self.list()? {
            ImportList::Trainer1 => imports::TRAINER_1.section(package),
        }
    }

    /// The size of a package's listed sources when they were measured. Absent if no list names the package.
    pub fn source_bytes(self, package: &str) -> Option<u64> {
        Some(self.section(package)?.source_bytes)
    }

    /// `path` is below site-packages, or below the standard library's folder.
    fn has(self, package: &str, path: &str) -> bool {
        match self {
            Self::All => path.ends_with(".py"),
            // The job of the compiler has a line for each path.
            Self::Listed(_) => !path.contains('\n') && self.section(package).is_some_and(|section| section.has(path)),
        }
    }
}

/// Where the sources of some modules are.
enum Sources<'a> {
    /// A wheel, and its file.
    Wheel(&'a Wheel, PathBuf),
    /// The files of an interpreter.
    Files,
}

struct Module {
    /// Its path in the wheel, or on this machine.
    origin: String,
    /// Its position in the wheel.
    entry: usize,
    /// Its path in the image, without the first slash.
    path: String,
    size: u64,
}

impl Module {
    /// The path of its bytecode, like its own.
    fn target(&self, tag: &str) -> String {
        let (parent, name) = rootfs::split(&self.path);
        format!("{parent}/__pycache__/{}.{tag}.pyc", name.strip_suffix(".py").unwrap_or(name))
    }
}

impl Sources<'_> {
    fn read(&self, module: &Module, tag: &str) -> Result<Source> {
        let mut text = Vec::new();
        match self {
            Self::Wheel(wheel, _) => wheel.copy(module.entry, &mut text)?,
            Self::Files => text = std::fs::read(&module.origin).on_path("read", Path::new(&module.origin))?,
        }
        Ok(Source { installed: format!("/{}", module.path), target: module.target(tag), text })
    }

    /// The job of `compile.py`.
    fn job(&self, chosen: &[Module], folder: &Path, tag: &str) -> serde_json::Value {
        let archive = match self {
            Self::Wheel(_, file) => Some(file),
            Self::Files => None,
        };
        let describe =
            |module: &Module| json!([module.origin, format!("/{}", module.path), folder.join(module.target(tag))]);
        let modules: Vec<_> = chosen.iter().map(describe).collect();
        json!({ "archive": archive, "modules": modules })
    }
}

impl Wheels<'_> {
    /// Whether the image's own interpreter runs here. If not, any of the same minor version compiles for it.
    pub fn has_own_compiler(&self) -> bool {
        self.locked.has_own_compiler()
    }

    /// What an image with this `bytecode` setting has bytecode for.
    pub fn modules(&self, setting: Option<bool>) -> Option<Modules> {
        match setting {
            Some(true) => Some(Modules::All),
            Some(false) => None,
            None => self.locked.bytecode.map(Modules::Listed),
        }
    }

    /// Brings the interpreter that compiles for an image with this `bytecode` setting into the cache.
    pub fn fetch_compiler(&self, setting: Option<bool>) -> Result<()> {
        if self.modules(setting).is_none() {
            return Ok(());
        }
        conda::fetch(self.session, &self.host_interpreter()?)
    }

    pub fn bytecode_key(&self, package: &Package, modules: Modules) -> Digest {
        Fields::new()
            .set("wheel", self.content_of(package))
            .set_some("interpreter", self.has_own_compiler().then(|| self.interpreter_digest()))
            .set("site", self.image_scheme().site_folder())
            .set_some("list", modules.list())
            .key("bytecode/1")
    }

    pub fn library_bytecode_fields(&self, modules: Modules) -> Fields {
        let mut fields = Fields::new();
        fields.set("packages", self.interpreter_digest()).set_some("list", modules.list());
        if !self.has_own_compiler() {
            fields.set("compiler", "unlocked");
        }
        fields
    }

    fn library_bytecode_key(&self, modules: Modules) -> Digest {
        self.library_bytecode_fields(modules).key("library-bytecode/1")
    }

    /// The folder of [`Wheels::bytecode`], if an image has had it compiled. This compiles nothing.
    pub fn cached_bytecode(&self, package: &Package) -> Option<PathBuf> {
        self.cached(|modules| self.bytecode_key(package, modules))
    }

    /// The folder of [`Wheels::library_bytecode`], if an image has had it compiled. This compiles nothing.
    pub fn cached_library_bytecode(&self) -> Option<PathBuf> {
        self.cached(|modules| self.library_bytecode_key(modules))
    }

    fn cached(&self, key_of: impl Fn(Modules) -> Digest) -> Option<PathBuf> {
        let store = &self.session.store;
        let keys = [Some(Modules::All), self.modules(None)].into_iter().flatten().map(key_of);
        // Python trusts all of a `.pyc` but its header, so a damaged folder counts as absent.
        keys.filter(|key| store.has_tree(key)).find_map(|key| store.tree(&key, |_| Err(error!("it is damaged"))).ok())
    }

    /// Compiles what the lock's list names for one `stage`, the standard library and then the largest package first.
    /// It fetches each wheel that is still missing, so that it can go on beside the other downloads.
    pub fn compile_listed(&self, stage: Stage) -> Result<()> {
        let Some(modules) = self.modules(None) else { return Ok(()) };
        let mut jobs = vec![(modules.source_bytes(imports::LIBRARY).unwrap_or(0), None)];
        for package in &self.locked.packages {
            if let Some(bytes) = modules.source_bytes(&package.name)
                && Stage::of(&package.name) == stage
                && package.build.is_none()
                && !self.session.store.has_tree(&self.bytecode_key(package, modules))
            {
                jobs.push((bytes, Some(package)));
            }
        }
        jobs[1..].sort_by_key(|(bytes, _)| std::cmp::Reverse(*bytes));
        let mut progress = Progress::hidden();
        if jobs.len() > 1 {
            let total = jobs.iter().map(|(bytes, _)| bytes).sum();
            progress = self.session.reporter.progress("Compiling", format!("the bytecode of {}", self.id), Some(total));
        }
        let toolchain = Toolchain::default();
        let compile = |(bytes, package): &(u64, Option<&Package>)| {
            match package {
                Some(package) => self.wheel(package).and_then(|_| self.bytecode(package, modules, &toolchain))?,
                None => self.library_bytecode(modules, &toolchain)?,
            };
            progress.advance(*bytes);
            Ok(())
        };
        self.session.cpu.map(&jobs, compile).map(drop)
    }

    /// A folder with the bytecode of a wheel that has been fetched, laid out as in the image.
    pub fn bytecode(&self, package: &Package, modules: Modules, toolchain: &Toolchain) -> Result<PathBuf> {
        self.session.store.tree(&self.bytecode_key(package, modules), |folder| {
            let wheel = self.open(package)?;
            let scheme = self.image_scheme();
            let site = scheme.site_folder();
            let mut chosen = Vec::new();
            for file in self.blame(package, wheel.layout(&scheme))? {
                let path = scheme.in_image(&file.path);
                if let Content::Entry(entry) = file.content
                    && path.strip_prefix(&site).is_some_and(|inner| modules.has(&package.name, inner))
                {
                    let zipped = &wheel.archive.entries[entry];
                    chosen.push(Module { origin: zipped.path.clone(), entry, path, size: zipped.size });
                }
            }
            let file = self.cached_wheel(package).map(|file| self.session.store.blob_path(&file.hash));
            self.compile(modules, &Sources::Wheel(&wheel, file.unwrap_or_default()), &chosen, folder, toolchain)
                .context(|| format!("cannot compile {}", package.name))
        })
    }

    /// A folder with the bytecode of the locked interpreter's standard library, laid out as in the image.
    pub fn library_bytecode(&self, modules: Modules, toolchain: &Toolchain) -> Result<PathBuf> {
        self.session.store.tree(&self.library_bytecode_key(modules), |folder| {
            let scratch = self.session.store.scratch()?;
            let library = format!("{}/lib/python{}/", &PREFIX[1..], self.short_version());
            let mut chosen = Vec::new();
            for (path, item) in toolchain.interpreter(self)?.items(|name| name == "python") {
                if let Item::File(_, content) = item
                    && path.strip_prefix(&library).is_some_and(|inner| modules.has(imports::LIBRARY, inner))
                {
                    let origin = scratch.path().join(chosen.len().to_string());
                    std::fs::write(&origin, content.read()?).on_path("write", &origin)?;
                    chosen.push(Module {
                        origin: origin.display().to_string(),
                        entry: 0,
                        path: path.clone(),
                        size: content.size(),
                    });
                }
            }
            self.compile(modules, &Sources::Files, &chosen, folder, toolchain)
                .context(|| "cannot compile the standard library")
        })
    }

    /// Before 3.12, a module's bytecode depends on the modules that its job has compiled before it.
    fn can_compile_in_pieces(&self) -> bool {
        let minor = self.locked.python.split('.').nth(1).and_then(|minor| minor.parse::<u32>().ok());
        minor.is_some_and(|minor| minor >= 12)
    }

    fn compile(
        &self,
        modules: Modules,
        sources: &Sources<'_>,
        chosen: &[Module],
        folder: &Path,
        toolchain: &Toolchain,
    ) -> Result<()> {
        if chosen.is_empty() {
            return Ok(());
        }
        let session = self.session;
        let python = toolchain.python(self, modules)?;
        let tag = format!("cpython-{}", self.short_version().replace('.', ""));
        let compile_piece = |piece: &&[Module]| {
            let _permit = session.cpu.acquire()?;
            for module in *piece {
                files::create_parent(&folder.join(module.target(&tag)))?;
            }
            toolchain.compilers.compile(
                &session.store,
                &python,
                piece.iter().map(|module| sources.read(module, &tag)),
                folder,
            )
        };
        let compiled = match modules {
            Modules::All => {
                let _permit = session.cpu.acquire()?;
                compilers::compile_all(&session.store, &python, &sources.job(chosen, folder, &tag))
            }
            Modules::Listed(_) => {
                let pieces = if self.can_compile_in_pieces() { pieces(chosen) } else { vec![chosen] };
                // The other cores are left to the layers that an upload waits for, or to a run that has started.
                Pool::new(session.cpu.size() / 2).map(&pieces, compile_piece).map(drop)
            }
        };
        compiled.map_err(|error| error.or_help("to build the image without bytecode, give it `bytecode = false`"))
    }
}

/// Cuts `modules` wherever a piece has reached [`PIECE_BYTES`].
fn pieces(modules: &[Module]) -> Vec<&[Module]> {
    let mut bytes = 0;
    let ends_piece = |module: &Module| {
        bytes += module.size;
        let is_full = bytes >= PIECE_BYTES;
        if is_full {
            bytes = 0;
        }
        is_full
    };
    modules.split_inclusive(ends_piece).collect()
}
