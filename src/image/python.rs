//! Writes the layers of an interpreter, its wheels and their bytecode. Their inputs have been fetched.

use std::collections::BTreeMap;

use super::layer::{self, Layer, Splicer};
use crate::digest::Digest;
use crate::error::Result;
use crate::lockfile::Package;
use crate::python::wheel::Content;
use crate::python::{Modules, PREFIX, Toolchain, Wheels, groups};
use crate::report::Progress;
use crate::rootfs::{self, Folders, Item, ancestors};
use crate::session::Session;

const BYTECODE_BUCKETS: u8 = 8;
/// A package with this much listed source has a layer for its bytecode, so that a small pin does not upload it again.
const OWN_BYTECODE_LAYER_FROM: u64 = 3 << 20;

/// The folders that belong to the base, and get no entry.
fn base_folders(wheels: &Wheels<'_>) -> Folders {
    let scheme = wheels.image_scheme();
    let inner = if wheels.locked.system.is_some() {
        vec![scheme.site_folder(), scheme.in_image("bin/")]
    } else {
        vec![PREFIX[1..].to_owned()]
    };
    inner.iter().flat_map(|path| ancestors(path)).map(|folder| (folder.to_owned(), None)).collect()
}

fn compress(
    session: &Session<'_>,
    wheels: &Wheels<'_>,
    items: &BTreeMap<String, Item>,
    progress: &Progress,
) -> Result<Layer> {
    let _permit = session.cpu.acquire()?;
    layer::write_items(&session.store, items, &base_folders(wheels), progress)
}

pub fn write_wheels(
    session: &Session<'_>,
    wheels: &Wheels<'_>,
    packages: &[&Package],
    progress: &Progress,
) -> Result<Layer> {
    let _permit = session.cpu.acquire()?;
    let scheme = wheels.image_scheme();
    let open = |package: &&Package| {
        let wheel = wheels.open(package)?;
        let files = wheels.blame(package, wheel.layout(&scheme))?;
        Ok((wheel, files))
    };
    let opened = packages.iter().map(open).collect::<Result<Vec<_>>>()?;
    // Of two owners of a path, the later stays in the map.
    let owners: BTreeMap<&String, usize> = opened
        .iter()
        .enumerate()
        .flat_map(|(owner, (_, files))| files.iter().map(move |file| (&file.path, owner)))
        .collect();
    let mut splicer = Splicer::new(&session.store, base_folders(wheels))?;
    for (owner, (package, (wheel, files))) in packages.iter().zip(&opened).enumerate() {
        let added = files.iter().filter(|file| owners[&file.path] == owner).try_for_each(|file| {
            let path = scheme.in_image(&file.path);
            match file.content {
                Content::Bytes(ref bytes) => splicer.add_bytes(&path, file.executable, bytes),
                Content::Entry(index) => wheel.check(
                    index,
                    splicer.add_entry(&path, file.executable, &wheel.archive, &wheel.archive.entries[index])?,
                ),
            }
        });
        wheels.blame(package, added)?;
        progress.advance(package.size.unwrap_or(0));
    }
    splicer.finish(&session.store)
}

pub fn write_interpreter(
    session: &Session<'_>,
    wheels: &Wheels<'_>,
    toolchain: &Toolchain,
    progress: &Progress,
) -> Result<Layer> {
    let interpreter = toolchain.interpreter(wheels)?;
    let _permit = session.cpu.acquire()?;
    layer::write_items(&session.store, interpreter.items(|_| true), &base_folders(wheels), progress)
}

/// The packages of each layer of bytecode, the most stable first.
pub fn bytecode_groups<'a>(wheels: Wheels<'a>, modules: Modules) -> Vec<Vec<&'a Package>> {
    let mut layers: BTreeMap<(bool, u8, &str), Vec<&Package>> = BTreeMap::new();
    for package in &wheels.locked.packages {
        let is_volatile = groups::is_volatile(package);
        let bucket = if is_volatile { 0 } else { Digest::of(&package.name).bytes()[0] % BYTECODE_BUCKETS };
        let place = match (modules, modules.source_bytes(&package.name)) {
            (Modules::Listed(_), None) => continue,
            (_, Some(OWN_BYTECODE_LAYER_FROM..)) => (is_volatile, 0, package.name.as_str()),
            _ => (is_volatile, bucket, ""),
        };
        layers.entry(place).or_default().push(package);
    }
    layers.into_values().collect()
}

pub fn write_library_bytecode(
    session: &Session<'_>,
    wheels: &Wheels<'_>,
    modules: Modules,
    toolchain: &Toolchain,
    progress: &Progress,
) -> Result<Layer> {
    let folder = wheels.library_bytecode(modules, toolchain)?;
    compress(session, wheels, &rootfs::read_folder(&folder, "", |_| true)?, progress)
}

pub fn write_bytecode(
    session: &Session<'_>,
    wheels: &Wheels<'_>,
    modules: Modules,
    packages: &[&Package],
    toolchain: &Toolchain,
    progress: &Progress,
) -> Result<Layer> {
    let mut items = BTreeMap::new();
    for folder in session.cpu.map(packages, |package| wheels.bytecode(package, modules, toolchain))? {
        items.extend(rootfs::read_folder(&folder, "", |_| true)?);
    }
    compress(session, wheels, &items, progress)
}

pub fn write_removals(session: &Session<'_>, wheels: &Wheels<'_>) -> Result<Layer> {
    let paths = wheels.locked.system.iter().flat_map(|system| &system.removes);
    compress(
        session,
        wheels,
        &paths.map(|path| (path.trim_start_matches('/').to_owned(), Item::Whiteout)).collect(),
        &Progress::hidden(),
    )
}
