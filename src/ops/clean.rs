//! `mxb clean`: deletes the output folders that no current key and no live run needs. Records and logs stay.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;

use super::shared_outputs::{Ledgers, Use};
use crate::error::{Context, Result};
use crate::manifest::{Kind, NodeId};
use crate::output::{Content, Location, Output, folder};
use crate::plan::present::Present;
use crate::run::attempts::Attempts;
use crate::run::history::History;
use crate::run::outputs::Folders;
use crate::run::queue::Queues;
use crate::run::record::Record;
use crate::run::{cluster_outputs, output_folder};
use crate::store::files;

pub struct Unused {
    /// Absent for a copy of a cluster's output.
    pub run: Option<NodeId>,
    pub location: Location,
    pub bytes: u64,
    /// The last attempt that has written to it, if that is on record.
    pub record: Option<Record>,
    /// Who has written it, if that is another user of its cluster.
    pub owner: Option<String>,
}

/// What has to stay.
struct Needs {
    /// Runs at work, and all that they depend on.
    busy: HashSet<NodeId>,
    /// What those have been given, and the folders that current keys have or stand on.
    folders: Vec<Location>,
    present: Present,
}

/// Every run that has a history or outputs in this folder, also if it has left the manifest.
fn known_runs(attempts: &Attempts<'_>) -> Result<BTreeSet<NodeId>> {
    let manifest = attempts.project.manifest;
    let mut names = files::children(&History::root(&manifest.state_folder()))?;
    names.extend(files::children(&output_folder::root(manifest))?);
    Ok(names.into_iter().map(|name| NodeId::new(Kind::Run, name)).collect())
}

impl Needs {
    fn of(attempts: &Attempts<'_>, runs: &BTreeSet<NodeId>) -> Result<Self> {
        let manifest = attempts.project.manifest;
        let mut live = Queues::read(manifest)?.runs();
        let mut read = Vec::new();
        for id in runs {
            let history = History::of(manifest, id);
            let mut is_live = history.is_active();
            for record in history.records() {
                let record = record?;
                if record.is_running() && may_be_at_work(attempts, id, &record) {
                    is_live = true;
                    read.extend(record.reads);
                }
            }
            if is_live {
                live.push(id.clone());
            }
        }
        let declared: Vec<NodeId> = live.iter().filter(|id| manifest.contains(id)).cloned().collect();
        let busy = manifest.graph.closure(&declared).into_iter().chain(live).collect();
        let current: Vec<NodeId> = runs.iter().filter(|id| manifest.contains(id)).cloned().collect();
        Ok(Self { busy, folders: read, present: Present::of(attempts.project.workspace, &current) })
    }

    /// Adds the folders of a run's current key, and what those stand on.
    fn add_results_of(&mut self, attempts: &Attempts<'_>, id: &NodeId, is_named: bool) -> Result<()> {
        let manifest = attempts.project.manifest;
        let records: Vec<Record> = History::of(manifest, id).records().collect::<Result<_>>()?;
        // A key that cannot be worked out may be any of them.
        let current: Vec<&Record> =
            records.iter().filter(|record| self.present.is_at_key(id, record) != Some(false)).collect();
        let mut kept = Vec::new();
        for (position, record) in current.iter().enumerate() {
            // A cluster that is pointed elsewhere and back again has the results that it had.
            let site = |record: &Record| record.workload.as_ref().map(|workload| workload.site);
            let is_alike = |other: &&&Record| other.inputs == record.inputs && site(other) == site(record);
            let mut newer = current[..position].iter().filter(is_alike);
            // Of one key: the last success, and the last attempt, which the next may go on from.
            if !newer.any(|other| other.has_succeeded() || !record.has_succeeded()) {
                kept.push(*record);
            }
        }
        // One edit must not cost a run its only result.
        if !is_named && !kept.iter().any(|record| record.has_succeeded()) {
            kept.extend(records.iter().find(|record| record.has_succeeded()));
        }
        // A variant is an experiment to look back on, so its newest result outlasts an edit to its run.
        if manifest.variant(id).is_some() {
            kept.extend(records.first());
            kept.extend(records.iter().find(|record| record.has_succeeded()));
        }
        for record in kept {
            let Some(location) = output_folder::of(manifest, id, record) else { continue };
            // An output may link to the folders that its run has read, or name them.
            self.folders.extend(record.reads.iter().cloned());
            self.folders.extend(fetched_fixed_paths(attempts, record));
            self.folders.push(location);
        }
        Ok(())
    }
}

/// A cluster is not asked, so what was last seen running there counts as running.
fn may_be_at_work(attempts: &Attempts<'_>, id: &NodeId, record: &Record) -> bool {
    if record.place().is_remote() {
        return true;
    }
    let observed = attempts.backend_of(id, record).and_then(|backend| backend.observe(record.clone()));
    observed.map_or(true, |attempt| !attempt.status.phase.is_final())
}

#[derive(Clone, Copy)]
pub struct Scope<'a> {
    /// Absent for every run.
    pub only: Option<&'a [NodeId]>,
    /// Whether the compilation caches of their clusters go too.
    pub jax_cache: bool,
}

/// What `clean` would delete.
pub fn survey(attempts: &Attempts<'_>, scope: Scope<'_>) -> Result<Vec<Unused>> {
    let only = scope.only;
    let project = attempts.project;
    let manifest = project.manifest;
    let runs = known_runs(attempts)?;
    let mut needs = Needs::of(attempts, &runs)?;
    for id in runs.iter().filter(|id| manifest.contains(id)) {
        needs.add_results_of(attempts, id, only.is_some_and(|only| only.contains(id)))?;
    }
    let mut ledgers = Ledgers::new(*attempts);
    let mut unused = Vec::new();
    // The copies that were moved to clusters, each with a run that has read it.
    let mut staged = BTreeMap::new();
    let mut caches = BTreeMap::new();
    for id in &runs {
        let records: Vec<Record> = History::of(manifest, id).records().collect::<Result<_>>()?;
        if needs.busy.contains(id) || only.is_some_and(|only| !only.contains(id)) {
            continue;
        }
        for record in &records {
            for read in record.reads.iter().filter(|read| cluster_outputs::is_staged(read)) {
                staged.entry(read.clone()).or_insert_with(|| (id, record.clone()));
            }
            if let Some(output) = &record.output
                && scope.jax_cache
                && !output.location.is_here()
            {
                caches.entry(cluster_outputs::jax_cache_of(&output.location)).or_insert_with(|| (id, record.clone()));
            }
        }
        for (location, record) in folders_of(attempts, id, records)? {
            if !needs.folders.iter().any(|read| location.contains(read)) {
                unused.extend(measure(attempts, &mut ledgers, id, location, record)?);
            }
        }
    }
    for (location, (id, user)) in caches {
        let cache = measure(attempts, &mut ledgers, id, location, Some(user))?;
        // It is the whole project's.
        unused.extend(cache.map(|cache| Unused { record: None, owner: None, ..cache }));
    }
    for (location, (id, reader)) in staged {
        if only.is_none() && needs.busy.is_empty() && !needs.folders.contains(&location) {
            let copy = measure(attempts, &mut ledgers, id, location, Some(reader))?;
            unused.extend(copy.map(|copy| Unused { record: None, ..copy }));
        }
    }
    if only.is_none() && needs.busy.is_empty() {
        for path in subfolders(&output_folder::fetched_root(manifest))? {
            let location = output_folder::here(manifest, &path);
            if !needs.folders.contains(&location) {
                unused.push(Unused { run: None, location, bytes: folder::size(&path), record: None, owner: None });
            }
        }
    }
    Ok(unused)
}

/// Absent if it has gone, or if a run on a cluster is using it.
fn measure<'a>(
    attempts: &Attempts<'_>,
    ledgers: &mut Ledgers<'a>,
    id: &'a NodeId,
    location: Location,
    record: Option<Record>,
) -> Result<Option<Unused>> {
    let mut owner = None;
    if let Some(record) = &record
        && !location.is_here()
    {
        match ledgers.judge(id, &location, record)? {
            Use::Needed => return Ok(None),
            Use::Own => {}
            Use::Others(person) => owner = Some(person),
        }
    }
    let folders = Folders { project: attempts.project, backends: attempts.backends, run: id };
    let size = folders.size(&location).context(|| id)?;
    Ok(size.map(|bytes| Unused { run: Some(id.clone()), location, bytes, record, owner }))
}

fn is_fetched(attempts: &Attempts<'_>, location: &Location) -> bool {
    let manifest = attempts.project.manifest;
    output_folder::here(manifest, &output_folder::fetched_root(manifest)).contains(location)
}

fn fetched_fixed_paths(attempts: &Attempts<'_>, record: &Record) -> Vec<Location> {
    let manifest = attempts.project.manifest;
    let Some(Output { location, content: Some(content) }) = &record.output else { return Vec::new() };
    let local = |digest| output_folder::here(manifest, &output_folder::local_path(manifest, location, digest));
    content.fixed.values().map(local).filter(|copy| is_fetched(attempts, copy)).collect()
}

/// What is in a folder, without the listings and locks that are kept beside outputs.
fn subfolders(folder: &std::path::Path) -> Result<Vec<PathBuf>> {
    let mut names = files::children(folder).on_path("read", folder)?;
    names.retain(|name| !name.ends_with(".json") && !name.ends_with(".lock"));
    names.sort();
    Ok(names.iter().map(|name| folder.join(name)).collect())
}

/// Each output folder of a run once, with the newest of `records` that has written to it.
fn folders_of(attempts: &Attempts<'_>, id: &NodeId, records: Vec<Record>) -> Result<Vec<(Location, Option<Record>)>> {
    let manifest = attempts.project.manifest;
    let mut all: Vec<(Location, Option<Record>)> = Vec::new();
    let on_record =
        records.into_iter().filter_map(|record| Some((output_folder::of(manifest, id, &record)?, Some(record))));
    let on_disk = subfolders(&output_folder::root(manifest).join(&id.name))?;
    for (location, record) in on_record.chain(on_disk.iter().map(|path| (output_folder::here(manifest, path), None))) {
        if all.iter().all(|(other, _)| *other != location) {
            all.push((location, record));
        }
    }
    all.reverse();
    Ok(all)
}

/// Deletes those of `agreed` that are still unused, and returns them. Things may have started while the user was asked.
pub fn delete(attempts: &Attempts<'_>, scope: Scope<'_>, agreed: Vec<Unused>) -> Result<Vec<Unused>> {
    let project = attempts.project;
    let still: Vec<Location> = survey(attempts, scope)?.into_iter().map(|unused| unused.location).collect();
    let mut deleted = Vec::new();
    for unused in agreed.into_iter().filter(|unused| still.contains(&unused.location)) {
        match (&unused.run, &unused.location) {
            (Some(id), location) => {
                let history = History::of(project.manifest, id);
                let Some(_lock) = history.try_lock()? else { continue };
                let folders = Folders { project, backends: attempts.backends, run: id };
                if let Some(record) = &unused.record {
                    note_unlisted(&folders, &history, record, &unused)?;
                }
                folders.remove(location).context(|| id)?;
            }
            (None, location) => files::remove(&project.manifest.folder.join(location.to_string()))?,
        }
        deleted.push(unused);
    }
    Ok(deleted)
}

/// A success whose files were never listed would later be taken for one that wrote none.
fn note_unlisted(folders: &Folders<'_>, history: &History, record: &Record, unused: &Unused) -> Result<()> {
    if !record.has_succeeded() || unused.bytes == 0 || crate::run::outputs::is_listed(record) {
        return Ok(());
    }
    let output = Output { location: unused.location.clone(), content: Some(Content::unlisted(unused.bytes)) };
    let record = Record { output: Some(output), ..record.clone() };
    folders.publish(&record)?;
    history.save(&record)
}
