//! The files of this machine that a local run reads. A run executes the files that its key hashed:
//!
//! - What it is given by path, it gets as a copy of what was hashed (`frozen`).
//! - What it finds from its working folder is hashed just before it starts, and looked at again when it ends.

pub mod frozen;
mod scripts;
pub mod taken;
mod words;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::Metadata;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::cluster_outputs;
use super::history::History;
use super::job::Job;
use super::record::Record;
use crate::digest::{Digest, Fields};
use crate::error;
use crate::error::Result;
use crate::manifest::spec::{Cluster, Origin, RunSpec};
use crate::manifest::{Kind, NodeId};
use crate::output::folder;
use crate::project::{Known, Project};
use crate::reach::real;
use crate::source::hashes::{self, Stamp};
use crate::source::tree::Entry;
use crate::system::host::variable_part;

/// The group of a key's fields that has the files which its command names.
pub const GROUP: &str = "file";
const SCRIPTS: [&str; 6] = ["py", "sh", "bash", "pl", "rb", "js"];
const CONFIGURATIONS: [&str; 6] = ["yml", "yaml", "toml", "cfg", "ini", "gin"];
/// Reading a smaller file is quicker than looking up its hash.
const SMALLEST_REMEMBERED: u64 = 1 << 20;

/// A file that exists, and that a command names or that one of its scripts leads to.
struct Named {
    /// From the run's working folder.
    name: String,
    path: PathBuf,
    metadata: Metadata,
}

impl Named {
    fn digest(&self, project: &Project<'_>) -> Result<Digest> {
        if self.metadata.len() < SMALLEST_REMEMBERED {
            return Ok(Digest::of_file(&self.path)?.0);
        }
        let stamps = [(String::new(), Stamp::of(&self.metadata))];
        Ok(hashes::hash_files(project.session, &self.path, &stamps)?[0].digest)
    }
}

fn modified(file: &Metadata) -> Option<Timestamp> {
    file.modified().ok()?.try_into().ok()
}

pub fn was_modified(file: &Metadata, during: &RangeInclusive<Timestamp>) -> bool {
    modified(file).is_some_and(|time| during.contains(&time))
}

/// Programs rarely write these, so even one that is saved with the same bytes counts as edited and changed back.
fn is_script(name: &str) -> bool {
    Path::new(name).extension().is_some_and(|ending| SCRIPTS.iter().any(|known| ending == *known))
}

pub fn is_program(name: &str) -> bool {
    is_script(name)
        || Path::new(name).extension().is_some_and(|ending| CONFIGURATIONS.iter().any(|known| ending == *known))
}

fn label(name: &str) -> String {
    format!("{GROUP}/{name}")
}

/// The scripts that a run's own words name, wherever it runs.
pub fn named_scripts(spec: &RunSpec) -> Vec<String> {
    words::paths(spec).into_iter().filter(|name| is_script(name)).collect()
}

/// What a local run names, and what its scripts lead to. Of that, a source which is read in place covers its own part.
fn paths_read(job: &Job<'_>) -> BTreeSet<String> {
    let folder = job.host_folder();
    let mut paths = words::paths(job.spec);
    let mut reached = scripts::follow(job.spec, &folder, &paths).reached;
    if !reached.is_empty() {
        for (_, root) in path_sources(job).into_iter().filter(|(_, root)| is_reached(job, root)) {
            reached.retain(|name| !real(&folder.join(name)).starts_with(&root));
        }
    }
    paths.append(&mut reached);
    paths
}

/// Whether a local run starts in a folder, or names a path in it.
fn is_reached(job: &Job<'_>, root: &Path) -> bool {
    let folder = real(&job.host_folder());
    folder.starts_with(root) || words::all(job.spec).iter().any(|word| real(&folder.join(word)).starts_with(root))
}

/// The runs before this one whose fixed paths its command or its scripts mention, although it does not need them itself.
pub fn mentioned_writers<'a>(job: &Job<'a>) -> BTreeSet<&'a NodeId> {
    let manifest = job.manifest;
    let mut writers = BTreeSet::new();
    if manifest.writers.is_empty() || job.is_on_kubernetes() {
        return writers;
    }
    let scripts = scripts::follow(job.spec, &job.host_folder(), &words::paths(job.spec)).texts;
    let mut texts = cluster_outputs::texts(job.spec);
    texts.extend(scripts.values());
    let is_in_name = |character: char| character.is_alphanumeric() || matches!(character, '.' | '-' | '_');
    let words: BTreeSet<&str> = texts.iter().flat_map(|text| text.split(|character| !is_in_name(character))).collect();
    for (path, writer) in &manifest.writers {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_mentioned = name.split(|character| !is_in_name(character)).all(|word| words.contains(word));
        if is_mentioned && writer != job.id && !manifest.node(job.id).needs.contains(writer) {
            writers.insert(writer);
        }
    }
    if !writers.is_empty() {
        let earlier = manifest.graph.closure(std::slice::from_ref(job.id));
        writers.retain(|writer| earlier.contains(writer));
    }
    writers
}

fn named(job: &Job<'_>) -> Vec<Named> {
    let manifest = job.manifest;
    let mut found = Vec::new();
    if job.has_container() {
        return found;
    }
    for name in paths_read(job) {
        let path = job.host_folder().join(&name);
        let is_the_machines = name.starts_with('/') && !path.starts_with(&manifest.folder) && !is_program(&name);
        if is_the_machines {
            continue;
        }
        let Some(metadata) = path.metadata().ok().filter(Metadata::is_file) else { continue };
        let full = real(&path);
        let mut own_outputs = job.spec.fixed_outputs().iter();
        let is_no_input = full.starts_with(manifest.state_root())
            || manifest.own_files().any(|file| *file == full)
            || manifest.secret_files.contains_key(&full)
            || own_outputs.any(|output| full.starts_with(real(&manifest.folder.join(&output.value))));
        if !is_no_input {
            found.push(Named { name, path, metadata });
        }
    }
    found
}

/// The name and path of each script and config among a local run's inputs.
pub fn named_programs(job: &Job<'_>) -> Vec<(String, PathBuf)> {
    named(job).into_iter().filter(|file| is_program(&file.name)).map(|file| (file.name, file.path)).collect()
}

/// The name and path of each file that a run's command names, or that its scripts lead to.
pub fn named_files(job: &Job<'_>) -> Vec<(String, PathBuf)> {
    named(job).into_iter().map(|file| (file.name, file.path)).collect()
}

/// What a key has for one of [`named_files`]. Absent for one that the run has made itself.
pub fn keyed_content(fields: &Fields, name: &str) -> Option<Digest> {
    fields.content(&label(name))
}

/// Refuses a local run that names another's fixed output and does not wait for it, since either might come first.
pub fn require_ordered(job: &Job<'_>) -> Result<()> {
    let manifest = job.manifest;
    if manifest.writers.is_empty() || job.has_container() {
        return Ok(());
    }
    let follows = |one: &NodeId, other: &NodeId| manifest.graph.closure(std::slice::from_ref(one)).contains(other);
    for name in words::paths(job.spec) {
        let path = real(&job.host_folder().join(&name));
        let Some((output, writer)) = path.ancestors().find_map(|above| manifest.writers.get_key_value(above)) else {
            continue;
        };
        let is_own = job.spec.fixed_outputs().iter().any(|own| manifest.folder.join(&own.value) == *output);
        if !is_own && !follows(job.id, writer) && !follows(writer, job.id) {
            let error = error!("its command names `{name}`, which {writer} writes").at(&manifest.node(job.id).place);
            return Err(error.help(format!("add \"{writer}\" to its `needs`")));
        }
    }
    Ok(())
}

/// Refuses a run that would read this machine's old copy of a file that a run before it has written on hosts.
pub fn require_not_left_behind(job: &Job<'_>, known: &Known<'_>) -> Result<()> {
    let manifest = job.manifest;
    for id in manifest.node(job.id).needs.iter().filter(|id| id.kind == Kind::Run && !job.has_container()) {
        let Ok(writer) = manifest.run(id) else { continue };
        if !writer.cluster.is_remote() || known.require(id).is_err() {
            continue;
        }
        let is_success_there = |record: &Record| record.has_succeeded() && record.place() == *writer.cluster;
        let Some(last) = History::of(manifest, id).newest(is_success_there)? else { continue };
        let is_output =
            |path: &str| writer.fixed_outputs().iter().any(|output| Path::new(path).starts_with(&output.value));
        let left: Vec<&String> = last.left_on_hosts.iter().filter(|path| !is_output(path)).collect();
        for file in if left.is_empty() { Vec::new() } else { named(job) } {
            if let Some(path) = left.iter().find(|path| real(&manifest.folder.join(path)) == real(&file.path)) {
                let error = error!("it reads `{}`, which {id} has written only on its hosts", file.name);
                return Err(error.at(&manifest.node(job.id).place).help(format!("give {id} `outputs = [\"{path}\"]`")));
            }
        }
    }
    Ok(())
}

/// The folders that a run's command names.
pub fn named_folders(job: &Job<'_>) -> Vec<(String, PathBuf)> {
    let paths = words::paths(job.spec).into_iter().map(|name| (name.clone(), job.host_folder().join(name)));
    paths.filter(|(_, path)| path.is_dir()).collect()
}

/// Adds each file that the command names, unless the run has made it, and it is still as the last attempt left it.
pub fn add_to_key(fields: &mut Fields, project: &Project<'_>, job: &Job<'_>) -> Result<()> {
    let files = named(job);
    if files.is_empty() {
        return Ok(());
    }
    // A run on hosts writes nothing here.
    let written = if job.is_local() { last_written(project, job, &files)? } else { BTreeMap::new() };
    for file in files {
        let digest = file.digest(project)?;
        if written.get(&file.name) != Some(&digest) {
            fields.set_content(label(&file.name), "", digest);
        }
    }
    Ok(())
}

fn last_written(project: &Project<'_>, job: &Job<'_>, files: &[Named]) -> Result<BTreeMap<String, Digest>> {
    let has_ended_here = |record: &Record| record.place() == Cluster::Local && !record.is_running();
    let Some(last) = History::of(job.manifest, job.id).newest(has_ended_here)? else { return Ok(BTreeMap::new()) };
    let mut written = last.written.clone();
    // Format 1 did not note them, so they are told by their times.
    if last.output.is_none() || History::of(job.manifest, job.id).noted_files(last.attempt).is_some() {
        let during = last.started..=last.finished.unwrap_or(last.started);
        for file in files.iter().filter(|file| !is_script(&file.name) && was_modified(&file.metadata, &during)) {
            written.insert(file.name.clone(), file.digest(project)?);
        }
    }
    Ok(written)
}

/// The path sources in `needs`, each with its file or folder.
fn path_sources<'a>(job: &Job<'a>) -> Vec<(&'a NodeId, PathBuf)> {
    let mut sources = Vec::new();
    for need in job.manifest.node(job.id).needs.iter().filter(|need| need.kind == Kind::Source) {
        if let Ok(spec) = job.manifest.source(need)
            && let Origin::Path(path) = &*spec.origin
        {
            sources.push((need, real(path)));
        }
    }
    sources
}

/// The path sources in `needs` that a local run reads where they are: those that it reaches from its working folder
/// or says that it writes to, and those that are too large to copy.
pub fn sources_in_place<'a>(project: &Project<'_>, job: &Job<'a>, known: &Known<'_>) -> Result<Vec<&'a NodeId>> {
    let sources = path_sources(job);
    let mut in_place = Vec::new();
    if !job.is_local() || sources.is_empty() {
        return Ok(in_place);
    }
    let words = words::all(job.spec);
    for (id, root) in sources {
        // A word with a variable in it is there only if the command writes to it.
        let variable = format!("MXB_SOURCE_{}", variable_part(&id.name));
        let is_written = words.iter().any(|word| word.contains(&variable) && word.contains('$'));
        if is_reached(job, &root)
            || is_written
            || frozen::is_too_large(&project.source_tree(id, &known.require(id)?)?.1)
        {
            in_place.push(id);
        }
    }
    Ok(in_place)
}

/// The other path sources in `needs`.
pub fn sources_to_lend<'a>(project: &Project<'_>, job: &Job<'a>, known: &Known<'_>) -> Result<Vec<&'a NodeId>> {
    let in_place = sources_in_place(project, job, known)?;
    Ok(path_sources(job).into_iter().map(|(id, _)| id).filter(|id| !in_place.contains(id)).collect())
}

/// Notes in the record of an attempt that has ended which named files it has written. Returns an input that has changed.
fn review(project: &Project<'_>, job: &Job<'_>, known: &Known<'_>, record: &mut Record) -> Result<Option<String>> {
    let files = named(job);
    let earlier = last_written(project, job, &files)?;
    let during = record.started..=Timestamp::now();
    let mut changed = Vec::new();
    for file in files {
        let digest = file.digest(project)?;
        let is_modified = was_modified(&file.metadata, &during);
        match record.fields.content(&label(&file.name)) {
            // Nothing tells the run's own writing from an edit.
            Some(hashed) if hashed != digest || (is_modified && is_script(&file.name)) => changed.push(file.name),
            None if is_modified || earlier.get(&file.name) == Some(&digest) => {
                record.written.insert(file.name, digest);
            }
            _ => {}
        }
    }
    for id in sources_in_place(project, job, known)? {
        let (_, hashed) = project.source_tree(id, &known.require(id)?)?;
        let source = project.source(id)?;
        let root = source.root()?;
        let now = source.scan()?;
        let is_saved =
            |path: &str| folder::inside(&root, path).metadata().is_ok_and(|file| was_modified(&file, &during));
        let differs = |(path, entry): &(&String, &Entry)| {
            now.entries.get(*path) != Some(*entry) || (is_script(path) && is_saved(path))
        };
        if let Some((path, _)) = hashed.entries.iter().find(differs) {
            changed.push(if path.is_empty() { id.to_string() } else { format!("{path} of {id}") });
        }
    }
    Ok(changed.into_iter().next())
}

/// Whether the files that a command names are those that an attempt of format 1 read, whose key did not cover them.
/// `fields` are the key's of today.
pub fn are_as_read_by(job: &Job<'_>, record: &Record, fields: &Fields) -> bool {
    if let Some(noted) = History::of(job.manifest, job.id).noted_files(record.attempt) {
        return noted == digest_of_files(fields);
    }
    if record.output.is_some() {
        return false;
    }
    let sources = path_sources(job);
    let is_unchanged = |file: &Named| {
        let is_covered = sources.iter().any(|(_, root)| real(&file.path).starts_with(root));
        // What is no script may be the run's own work.
        let limit = if is_script(&file.name) { record.started } else { record.finished.unwrap_or(record.started) };
        is_covered || modified(&file.metadata).is_some_and(|time| time <= limit)
    };
    named(job).iter().all(is_unchanged)
}

/// Stands for the named files among a key's fields.
pub fn digest_of_files(fields: &Fields) -> Digest {
    let mut files = Fields::new();
    for name in fields.names_in(GROUP) {
        files.set_some(name, fields.content(&label(name)));
    }
    files.key("named-files/1")
}
