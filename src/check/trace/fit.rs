//! Whether a checkpoint that one run writes has the arrays that another loads from it.

use std::collections::HashMap;

use super::subject::Subject;
use crate::check::Report;
use crate::check::checkpoints::Folders;
use crate::check::loads::{self, Load};
use crate::error;
use crate::error::Error;
use crate::manifest::NodeId;
use crate::manifest::spec::Check;
use crate::maxtext::settings::SCAN_LAYERS;
use crate::maxtext::trace::{Depth, Verdict};

/// `verdicts` has those of the writers that could be traced.
pub fn check(
    report: &mut Report<'_>,
    subject: &Subject<'_>,
    own: &Verdict,
    verdicts: &HashMap<&NodeId, &Verdict>,
    folders: &mut Folders,
) {
    for load in loads::of(subject.job, &subject.call, folders) {
        let mut misfits = Vec::new();
        for writer in &load.writers {
            misfits.extend(verdicts.get(writer).and_then(|theirs| misfit(subject, &load, own, writer, theirs)));
        }
        let is_certain = misfits.len() == load.writers.len() && misfits.iter().all(|(is_certain, _)| *is_certain);
        if let Some((_, problem)) = misfits.into_iter().next() {
            report.add(Check::CheckpointFit, is_certain && subject.doubt.is_none(), problem);
        }
    }
}

/// Whether it is sure to fail, and why.
fn misfit(
    subject: &Subject<'_>,
    load: &Load,
    own: &Verdict,
    writer: &NodeId,
    theirs: &Verdict,
) -> Option<(bool, Error)> {
    let call = &subject.call;
    if let (Some(scans), Some(they_scan)) = (own.scan_layers, theirs.scan_layers)
        && scans != they_scan
    {
        // The other programs take the checkpoint's own value, unless they are given one.
        let is_fixed = subject.depth == Depth::Step || call.written(SCAN_LAYERS).is_some();
        return is_fixed.then(|| (subject.depth != Depth::Config, loads::scan_mismatch(call, load, writer, they_scan)));
    }
    if theirs.shapes.is_empty() {
        return None;
    }
    let place = call.place_of(load.key);
    let help = "give both runs the same model, and the same settings of its size";
    for (name, shape) in &own.shapes {
        if let Some(other) = theirs.shapes.get(name).filter(|other| *other != shape) {
            let error = error!("it needs `{name}` as {shape:?}, and the checkpoint of {writer} has it as {other:?}");
            // Post-training pads and repeats some axes as it loads them.
            return Some((subject.depth == Depth::Step, error.at(place).help(help)));
        }
    }
    // An adapter, or a quantizer's scale, is not loaded.
    let missing = own.shapes.keys().find(|name| !theirs.shapes.contains_key(*name))?;
    Some((false, error!("it has `{missing}`, and the checkpoint of {writer} does not").at(place).help(help)))
}
