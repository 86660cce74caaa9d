//! The checkpoints that a call loads from other runs, and what the manifest alone says of their fit.

use super::Report;
use super::calls::{self, Call};
use super::checkpoints::{Folders, lasting_name};
use crate::error;
use crate::error::Error;
use crate::manifest::NodeId;
use crate::manifest::reference::Part;
use crate::manifest::spec::Check;
use crate::maxtext::schema::read_value;
use crate::maxtext::settings::{LOADED_CHECKPOINTS, SCAN_LAYERS};
use crate::run::job::Job;

pub struct Load {
    pub key: &'static str,
    /// The checkpoint is that of one of these.
    pub writers: Vec<NodeId>,
}

pub fn of(job: &Job<'_>, call: &Call, folders: &mut Folders) -> Vec<Load> {
    let mut loads = Vec::new();
    for key in LOADED_CHECKPOINTS {
        let Some(path) = call.written(key) else { continue };
        let mut references = job.spec.references.iter().zip(calls::holes(job));
        let mut writers = match references.find(|(_, hole)| path.starts_with(hole)) {
            Some((reference, _)) if reference.part == Part::Checkpoint => reference.candidates.clone(),
            Some(_) => Vec::new(),
            None => lasting_name(job, path).map(|path| folders.writers_of(job.manifest, &path)).unwrap_or_default(),
        };
        writers.retain(|writer| writer != job.id);
        if !writers.is_empty() {
            loads.push(Load { key, writers });
        }
    }
    loads
}

/// A run's call of MaxText, if it has only one. With more, it is not known which wrote a checkpoint.
pub fn only_call(job: &Job<'_>) -> Option<Call> {
    let mut calls = calls::of(job);
    if calls.len() == 1 { calls.pop() } else { None }
}

pub fn scan_mismatch(call: &Call, load: &Load, writer: &NodeId, theirs: bool) -> Error {
    let key = if call.settings.contains_key(SCAN_LAYERS) { SCAN_LAYERS } else { load.key };
    let error = error!("it loads the checkpoint of {writer}, which is written with `{SCAN_LAYERS} = {theirs}`");
    error.at(call.place_of(key)).help("give both runs the same value, or convert the checkpoint in between")
}

pub fn check(report: &mut Report<'_>, call: &Call, folders: &mut Folders) {
    let job = report.job;
    let scans = |call: &Call| read_value(call.written(SCAN_LAYERS)?)?.as_bool();
    let Some(own) = scans(call).filter(|_| call.entry.is_trainer()) else { return };
    for load in of(job, call, folders) {
        let differs = |id: &NodeId| {
            let theirs = Job::of(job.manifest, id).ok().and_then(|writer| scans(&only_call(&writer)?));
            theirs == Some(!own)
        };
        if let Some(writer) = load.writers.iter().find(|writer| differs(writer)) {
            let is_certain = call.is_sure && load.writers.iter().all(differs);
            report.add(Check::CheckpointFit, is_certain, scan_mismatch(call, &load, writer, !own));
        }
    }
}
