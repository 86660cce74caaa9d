//! Divides an image's contents into layers, and says how each is made.

use std::collections::BTreeMap;

use super::copies::Copies;
use super::layer::{self, Layer};
use super::python;
use crate::digest::{Digest, Fields};
use crate::error::Result;
use crate::lockfile::Package;
use crate::python::{Modules, Toolchain, Wheels, groups};
use crate::report::Progress;
use crate::rootfs::{Folders, Item, split};
use crate::session::Session;
use crate::source::tree::Located;
use crate::text;

/// Sources up to this size are one layer.
const SPLIT_FROM: u64 = 1 << 20;
/// A file this large is data rather than code, so it is kept away from the files that get edited.
const ASSET_FROM: u64 = 128 << 10;
const ASSET_BUCKETS: u8 = 4;
const CODE_BUCKETS: u8 = 8;

pub enum Part<'a> {
    Interpreter(Wheels<'a>),
    /// Of the base's packages that are replaced.
    Removals(Wheels<'a>),
    Wheels(Wheels<'a>, Vec<&'a Package>),
    LibraryBytecode(Wheels<'a>, Modules),
    Bytecode(Wheels<'a>, Vec<&'a Package>, Modules),
    Files {
        files: Vec<(&'a String, &'a Located)>,
        folders: &'a Folders,
    },
}

fn bucket(text: &str, buckets: u8) -> u8 {
    Digest::of(text).bytes()[0] % buckets
}

pub fn interpreter(wheels: Wheels<'_>) -> Option<Part<'_>> {
    wheels.locked.system.is_none().then_some(Part::Interpreter(wheels))
}

/// The parts, the most stable first. There are no more than `most`, if that is possible.
pub fn divide<'a>(
    wheels: Option<Wheels<'a>>,
    bytecode: Option<bool>,
    copies: &'a Copies,
    most: usize,
) -> Vec<Part<'a>> {
    let is_split = copies.files.values().map(|file| file.entry.size()).sum::<u64>() > SPLIT_FROM;
    let mut buckets: BTreeMap<u8, Vec<_>> = BTreeMap::new();
    for (path, file) in &copies.files {
        let bucket = match file.entry.size() {
            _ if !is_split => 0,
            ASSET_FROM.. => bucket(path, ASSET_BUCKETS),
            // Files that change together mostly share a folder.
            _ => ASSET_BUCKETS + bucket(split(path).0, CODE_BUCKETS),
        };
        buckets.entry(bucket).or_default().push((path, file));
    }
    let mut parts = Vec::new();
    if let Some(wheels) = wheels {
        let mut compiled = Vec::new();
        parts.extend(interpreter(wheels));
        if let Some(modules) = wheels.modules(bytecode) {
            parts.extend(wheels.locked.system.is_none().then_some(Part::LibraryBytecode(wheels, modules)));
            for packages in python::bytecode_groups(wheels, modules) {
                compiled.push(Part::Bytecode(wheels, packages, modules));
            }
        }
        parts.extend(
            wheels.locked.system.as_ref().filter(|system| !system.removes.is_empty()).map(|_| Part::Removals(wheels)),
        );
        let most = most.saturating_sub(parts.len() + compiled.len() + buckets.len()).min(groups::USUAL_MOST);
        parts.extend(groups::group(&wheels.locked.packages, most).into_iter().map(|group| Part::Wheels(wheels, group)));
        parts.extend(compiled);
    }
    parts.extend(buckets.into_values().map(|files| Part::Files { files, folders: &copies.folders }));
    parts
}

impl Part<'_> {
    pub fn describe(&self) -> String {
        let names = |packages: &[&Package]| {
            packages
                .iter()
                .map(|package| format!("{} {}", package.name, package.version))
                .collect::<Vec<_>>()
                .join(", ")
        };
        match self {
            Self::Interpreter(wheels) => format!("python {}", wheels.locked.python),
            Self::Removals(_) => "the removal of replaced packages".to_owned(),
            Self::Wheels(_, packages) => names(packages),
            Self::LibraryBytecode(wheels, _) => format!("bytecode of python {}", wheels.locked.python),
            Self::Bytecode(_, packages, _) => format!("bytecode of {}", names(packages)),
            Self::Files { files, .. } => text::count(files.len(), "copied file"),
        }
    }

    /// A user's own files stay out of the shared cache. They are quick to build, and may not be for the whole team.
    pub fn is_shared(&self) -> bool {
        !matches!(self, Self::Files { .. })
    }

    pub fn key(&self) -> Digest {
        let mut fields = Fields::new();
        match self {
            Self::Interpreter(wheels) => wheels.unpacked_fields().key("interpreter-layer/1"),
            Self::LibraryBytecode(wheels, modules) => {
                wheels.library_bytecode_fields(*modules).key("library-bytecode-layer/1")
            }
            Self::Removals(wheels) => fields
                .set_list("paths", wheels.locked.system.iter().flat_map(|system| &system.removes))
                .key("removals-layer/1"),
            Self::Wheels(wheels, packages) => wheels
                .package_fields(packages.iter().copied())
                .set("scheme", wheels.image_scheme())
                .key("wheel-layer/1"),
            Self::Bytecode(wheels, packages, modules) => fields
                .set_list("wheels", packages.iter().map(|package| wheels.bytecode_key(package, *modules)))
                .key("bytecode-layer/1"),
            Self::Files { files, folders } => {
                let entries: Vec<_> = files.iter().map(|(path, file)| (path, &file.entry)).collect();
                fields
                    .set("files", serde_json::json!(entries))
                    .set("folders", serde_json::json!(folders))
                    .key("file-layer/1")
            }
        }
    }

    /// A guess at the layer's size, from the size of its inputs.
    pub fn likely_size(&self) -> u64 {
        let compressed = |packages: &[&Package]| packages.iter().filter_map(|package| package.size).sum::<u64>();
        match self {
            Self::Interpreter(wheels) => wheels.locked.interpreter.iter().map(|part| part.size * 3 / 2).sum(),
            Self::LibraryBytecode(_, Modules::All) => 8 << 20,
            Self::LibraryBytecode(..) => 2 << 20,
            Self::Removals(_) => 0,
            Self::Wheels(_, packages) => compressed(packages),
            Self::Bytecode(_, packages, Modules::All) => compressed(packages) / 4,
            Self::Bytecode(_, packages, modules) => {
                packages.iter().filter_map(|package| modules.source_bytes(&package.name)).sum::<u64>() / 3
            }
            Self::Files { files, .. } => files.iter().map(|(_, file)| file.entry.size()).sum::<u64>() / 3,
        }
    }

    /// Roughly how long it takes. What has to be compressed takes about three times as long as what is spliced,
    /// and what has to be compiled thirty times.
    pub fn weight(&self) -> u64 {
        match self {
            Self::Wheels(..) => self.likely_size(),
            Self::Bytecode(..) | Self::LibraryBytecode(..) => self.likely_size() * 30,
            _ => self.likely_size() * 3,
        }
    }

    pub fn write(&self, session: &Session<'_>, toolchain: &Toolchain, progress: &Progress) -> Result<Layer> {
        match self {
            Self::Interpreter(wheels) => python::write_interpreter(session, wheels, toolchain, progress),
            Self::LibraryBytecode(wheels, modules) => {
                python::write_library_bytecode(session, wheels, *modules, toolchain, progress)
            }
            Self::Removals(wheels) => python::write_removals(session, wheels),
            Self::Wheels(wheels, packages) => python::write_wheels(session, wheels, packages, progress),
            Self::Bytecode(wheels, packages, modules) => {
                python::write_bytecode(session, wheels, *modules, packages, toolchain, progress)
            }
            Self::Files { files, folders } => {
                let _permit = session.cpu.acquire()?;
                let items: BTreeMap<String, Item> =
                    files.iter().map(|(path, file)| ((*path).clone(), Item::from(*file))).collect();
                layer::write_items(&session.store, &items, folders, progress)
            }
        }
    }
}
