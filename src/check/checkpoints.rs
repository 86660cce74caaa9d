//! Whether a call would meet checkpoints that are not its own. MaxText resumes from whatever its folder holds.

use std::collections::HashMap;

use super::Report;
use super::config::Config;
use super::paths::WRITTEN;
use crate::error;
use crate::manifest::NodeId;
use crate::manifest::spec::Check;
use crate::run::record::History;

const NAME: &str = "run_name";
const HELP: &str = "give it another `run_name`; to keep runs apart, put the setting or the axis in that";

/// The first run to write to each output directory under each name.
#[derive(Default)]
pub struct Folders(HashMap<(String, String), NodeId>);

impl Folders {
    pub fn check(&mut self, report: &mut Report<'_>, config: &Config<'_>) {
        let (job, call) = (report.job, config.call);
        let text = |key| Some(config.value(key)?.as_str().filter(|text| !text.is_empty())?.to_owned());
        let name = text(NAME).or_else(|| (call.is_table && !config.may_be_set(NAME)).then(|| job.id.name.clone()));
        let directory =
            text(WRITTEN).filter(|path| path.contains("://") || job.mount_of(path).is_some() || job.is_local());
        let saves = call.entry.is_trainer() && config.may_be_set("enable_checkpointing");
        let Some((directory, name)) = directory.zip(name).filter(|_| saves) else { return };
        let folder = format!("{}/{name}", directory.trim_end_matches('/'));
        let first = self.0.entry((directory, name)).or_insert_with(|| job.id.clone());
        // A run that follows another is meant to go on from it.
        let error = if first != job.id && !job.manifest.graph.closure(std::slice::from_ref(job.id)).contains(first) {
            error!("its checkpoints go to {folder}, as do those of {first}")
        } else if let Some((attempt, key)) = last_differs(report, config) {
            error!("attempt {attempt} had another `{key}`, and MaxText would resume from its checkpoints in {folder}")
        } else {
            return;
        };
        report.add(Check::SharedOutput, false, error.at(call.place_of(WRITTEN)).help(HELP));
    }
}

/// The last attempt, if it wrote to the same folder, and a setting that has changed since. More `steps` only go on from it.
fn last_differs(report: &Report<'_>, config: &Config<'_>) -> Option<(u32, String)> {
    let last = History::of(report.job.manifest, report.job.id).newest(|record| record.summary.steps > 0).ok()??;
    let before: HashMap<&str, String> =
        last.fields.shown().filter_map(|(name, value)| Some((name.strip_prefix("maxtext.")?, value))).collect();
    let settings = &config.call.settings;
    let differs = |key: &&str| before.get(key) != settings.get(*key).map(|setting| &setting.value);
    let keys = settings.keys().map(String::as_str).chain(before.keys().copied());
    let changed = keys.filter(|key| *key != "steps").filter(differs).min()?;
    (before.contains_key(WRITTEN) && !differs(&WRITTEN) && !differs(&NAME)).then(|| (last.attempt, changed.to_owned()))
}
