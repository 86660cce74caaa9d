//! Divides an image's contents into layers, and builds those that the cache lacks.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::PREFIX;
use super::copies::Copies;
use super::layer::{self, Folders, Layer, Splicer};
use crate::base::digest::{Digest, Fields};
use crate::base::error::{Context, Result};
use crate::base::report::Progress;
use crate::base::text;
use crate::lockfile::Package;
use crate::manifest::NodeId;
use crate::python::conda::{self, System};
use crate::python::wheel::{Content, Scheme};
use crate::python::{Wheels, groups};
use crate::session::Session;
use crate::source::tree::{Entry, Located};
use crate::store::Blob;

/// Sources up to this size are one layer.
const SPLIT_FROM: u64 = 1 << 20;
/// A file this large is data rather than code, so it is kept away from the files that get edited.
const ASSET_FROM: u64 = 128 << 10;
const ASSET_BUCKETS: u8 = 4;
const CODE_BUCKETS: u8 = 8;

pub enum Part<'a> {
    Interpreter(Wheels<'a>),
    Wheels(Wheels<'a>, Vec<&'a Package>),
    Files { files: Vec<(&'a String, &'a Located)>, folders: &'a Folders },
}

/// The parts, the most stable first. There are no more than `most`, if that is possible.
pub fn divide<'a>(wheels: Option<Wheels<'a>>, copies: &'a Copies, most: usize) -> Vec<Part<'a>> {
    let is_split = copies.files.values().map(|file| file.entry.size()).sum::<u64>() > SPLIT_FROM;
    let mut buckets: BTreeMap<u8, Vec<_>> = BTreeMap::new();
    for (path, file) in &copies.files {
        // Files that change together mostly share a folder.
        let hash = |text: &str| Digest::of(text).bytes()[0];
        let bucket = match file.entry.size() {
            _ if !is_split => 0,
            ASSET_FROM.. => hash(path) % ASSET_BUCKETS,
            _ => ASSET_BUCKETS + hash(path.rsplit_once('/').map_or("", |(folder, _)| folder)) % CODE_BUCKETS,
        };
        buckets.entry(bucket).or_default().push((path, file));
    }
    let mut parts = Vec::new();
    if let Some(wheels) = wheels {
        let most = most.saturating_sub(buckets.len() + 1).min(groups::USUAL_MOST);
        parts.push(Part::Interpreter(wheels));
        parts.extend(groups::group(&wheels.locked.packages, most).into_iter().map(|group| Part::Wheels(wheels, group)));
    }
    parts.extend(buckets.into_values().map(|files| Part::Files { files, folders: &copies.folders }));
    parts
}

/// The layer of each part. The largest start first, so that no core is left with one of them at the end.
pub fn build(session: &Session<'_>, id: &NodeId, parts: &[Part<'_>]) -> Result<Vec<Layer>> {
    let store = &session.store;
    let keys: Vec<Digest> = parts.iter().map(Part::key).collect();
    let usable = |layer: &Layer| store.has(&layer.blob);
    let mut missing: Vec<(&Part<'_>, &Digest)> =
        parts.iter().zip(&keys).filter(|(_, key)| !store.record(key).is_some_and(|layer| usable(&layer))).collect();
    missing.sort_by_key(|(part, _)| std::cmp::Reverse(part.weight()));
    let what = format!("{id}: {} of {}", missing.len(), text::count(parts.len(), "layer"));
    let progress =
        session.reporter.progress("Building", what, Some(missing.iter().map(|(part, _)| part.weight()).sum()));
    let layer = |part: &Part<'_>, key: &Digest| store.memo(key, usable, || part.write(session, &progress));
    session.cpu.map(&missing, |(part, key)| layer(part, key))?;
    parts.iter().zip(&keys).map(|(part, key)| layer(part, key)).collect()
}

impl Part<'_> {
    pub fn describe(&self) -> String {
        match self {
            Self::Interpreter(wheels) => format!("python {}", wheels.locked.python),
            Self::Wheels(_, packages) => packages
                .iter()
                .map(|package| format!("{} {}", package.name, package.version))
                .collect::<Vec<_>>()
                .join(", "),
            Self::Files { files, .. } => text::count(files.len(), "copied file"),
        }
    }

    fn key(&self) -> Digest {
        match self {
            Self::Interpreter(wheels) => {
                Fields::new().set("packages", wheels.interpreter_digest()).key("interpreter-layer/1")
            }
            Self::Wheels(wheels, packages) => wheels
                .package_fields(packages.iter().copied())
                .set("python", wheels.short_version())
                .key("wheel-layer/1"),
            Self::Files { files, folders } => {
                let entries: Vec<_> = files.iter().map(|(path, file)| (path, &file.entry)).collect();
                Fields::new()
                    .set("files", serde_json::json!(entries))
                    .set("folders", serde_json::json!(folders))
                    .key("file-layer/1")
            }
        }
    }

    /// Roughly how long it takes, in bytes of input.
    fn weight(&self) -> u64 {
        match self {
            // It unpacks to several times its size, and has to be compressed.
            Self::Interpreter(wheels) => wheels.locked.interpreter.iter().map(|part| part.size * 6).sum(),
            Self::Wheels(_, packages) => packages.iter().filter_map(|package| package.size).sum(),
            Self::Files { files, .. } => files.iter().map(|(_, file)| file.entry.size()).sum(),
        }
    }

    fn write(&self, session: &Session<'_>, progress: &Progress) -> Result<Layer> {
        match self {
            Self::Interpreter(wheels) => write_interpreter(session, wheels, progress),
            Self::Wheels(wheels, packages) => write_wheels(session, wheels, packages, progress),
            Self::Files { files, folders } => {
                let _permit = session.cpu.acquire()?;
                layer::write_files(&session.store, files, folders, progress)
            }
        }
    }
}

fn above_prefix() -> Folders {
    layer::ancestors(&PREFIX[1..]).map(|folder| (folder.to_owned(), None)).collect()
}

fn write_wheels(
    session: &Session<'_>,
    wheels: &Wheels<'_>,
    packages: &[&Package],
    progress: &Progress,
) -> Result<Layer> {
    wheels.fetch_packages(packages.iter().copied())?;
    let _permit = session.cpu.acquire()?;
    let scheme = Scheme::new(PREFIX, &wheels.short_version());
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
    let mut splicer = Splicer::new(&session.store, above_prefix())?;
    for (owner, (package, (wheel, files))) in packages.iter().zip(&opened).enumerate() {
        let added = files.iter().filter(|file| owners[&file.path] == owner).try_for_each(|file| {
            let path = format!("{}/{}", &PREFIX[1..], file.path);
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

fn write_interpreter(session: &Session<'_>, wheels: &Wheels<'_>, progress: &Progress) -> Result<Layer> {
    let scratch = session.store.scratch()?;
    let subdir = System::of(wheels.locked.platform, 0).subdir;
    conda::install(session, &wheels.locked.interpreter, subdir, scratch.path(), Path::new(PREFIX))?;
    let _permit = session.cpu.acquire()?;
    let mut files = BTreeMap::new();
    // The bytecode that conda ships is checked against file times, which an image does not keep.
    for entry in
        walkdir::WalkDir::new(scratch.path()).into_iter().filter_entry(|entry| entry.file_name() != "__pycache__")
    {
        let entry = entry?;
        let (path, kind) = (entry.path(), entry.file_type());
        let found = if kind.is_symlink() {
            Entry::Symlink(std::fs::read_link(path).on_path("read", path)?.to_string_lossy().into_owned())
        } else if kind.is_file() {
            let (digest, size) = Digest::of_file(path)?;
            Entry::File {
                content: Blob { digest, size },
                executable: entry.metadata()?.permissions().mode() & 0o100 != 0,
            }
        } else {
            continue;
        };
        files.insert(
            format!("{}/{}", &PREFIX[1..], path.strip_prefix(scratch.path())?.display()),
            Located { entry: found, path: path.to_owned() },
        );
    }
    layer::write_files(&session.store, &files.iter().collect::<Vec<_>>(), &above_prefix(), progress)
}
