//! The `metrics.json` that a run has left in its output folder.
//!
//! It is read once, and its numbers are noted with the attempt. So they need no cluster later, and outlast the folder.

use std::collections::BTreeMap;
use std::path::Path;

use regex::{Captures, Regex};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::history::History;
use super::output_folder;
use super::outputs::Folders;
use super::record::Record;
use crate::digest::Digest;
use crate::error::{Context, Result};
use crate::manifest::canonical;
use crate::output::unknown::Cause;
use crate::output::{Location, METRICS, below};
use crate::secret::scrub;
use crate::source::tree::Entry;
use crate::store::files;
use crate::{bail, error, text};

const NOTES: &str = "reported.json";
const MOST_VALUES: usize = 10_000;

/// By dotted name. A number is kept as text, since it need not be finite. Any other value is absent.
pub type Values = BTreeMap<String, Option<String>>;

#[derive(Serialize, Deserialize)]
struct Notes {
    /// Of the file's entry in the folder's listing.
    digest: Digest,
    values: Result<Values, Cause>,
}

/// What the record alone can tell.
pub fn may_exist(record: &Record) -> bool {
    let is_possible = match &record.output {
        Some(output) => output.content.as_ref().is_none_or(|content| content.metrics.is_some()),
        None => !record.place().is_remote(),
    };
    is_possible && record.has_succeeded()
}

/// Those of an attempt that has succeeded. Unless it `asks_servers`, a folder on a cluster is not looked at.
pub fn read(folders: &Folders<'_>, record: &Record, asks_servers: bool) -> Result<Values, Cause> {
    let content = record.output.as_ref().and_then(|output| output.content.as_ref());
    if !may_exist(record) {
        return Ok(Values::new());
    }
    let manifest = folders.project.manifest;
    let Some(folder) = output_folder::of(manifest, folders.run, record) else { return Ok(Values::new()) };
    let wanted = content.and_then(|content| content.metrics);
    if let Location::Here(path) = &folder
        && wanted.is_none()
        && !manifest.folder.join(path).join(METRICS).exists()
    {
        return Ok(Values::new());
    }
    let path = History::of(manifest, folders.run).folder(record.attempt).join(NOTES);
    if let Some(notes) = files::read_json::<Notes>(&path)
        && wanted.is_none_or(|wanted| wanted == notes.digest)
    {
        return notes.values;
    }
    let file = folder.join(METRICS);
    if !asks_servers && !folder.is_here() {
        return Err(Cause::new(
            format!("{file}, if there is one, has not been fetched"),
            "run `mxb results`, without --offline",
        ));
    }
    let notes = fetch(folders, &folder, wanted).map_err(|error| {
        Cause::new(format!("cannot read {file}: {error}"), error.advice().unwrap_or("run the command again"))
    })?;
    // An attempt that only its cluster keeps has no folder here, and a folder may be read-only.
    if record.attempt > 0 {
        let _ = files::write_json(&path, &notes);
    }
    notes.values
}

fn fetch(folders: &Folders<'_>, folder: &Location, wanted: Option<Digest>) -> Result<Notes> {
    let tree = folders.list(folder)?.unwrap_or_default();
    let digest = below(&tree, METRICS).digest();
    let wanted = match wanted {
        Some(wanted) => Some(wanted),
        None => {
            let recorded = folders.recorded(folder)?.filter(|recorded| recorded.entries.contains_key(METRICS));
            recorded.map(|recorded| below(&recorded, METRICS).digest())
        }
    };
    if wanted.is_some_and(|wanted| wanted != digest) {
        let help = format!("`mxb apply {}` makes it again", folders.run);
        return Err(error!("it has changed or gone since the run ended").help(help));
    }
    let file = folder.join(METRICS);
    let parsed = match (tree.entries.get(METRICS), &file) {
        (None, _) => Ok(Values::new()),
        (Some(Entry::Symlink(_)), _) => Err(error!("it is a symlink")),
        (Some(entry), _) if entry.size() > text::MAX_TEXT_BYTES => {
            Err(error!("it is larger than {}", text::size(text::MAX_TEXT_BYTES)))
        }
        (Some(_), Location::Here(path)) => parse(&read_bytes(&folders.project.manifest.folder.join(path))?),
        (Some(_), Location::Bucket { .. } | Location::Storage { .. } | Location::Host { .. }) => {
            let scratch = tempfile::TempDir::with_prefix("mxb-")?;
            let copy = scratch.path().join(METRICS);
            folders.copy(&file, &copy)?;
            parse(&read_bytes(&copy)?)
        }
    };
    let values = parsed.map_err(|error| {
        let help = "have the run write one JSON object of numbers there, such as {\"accuracy\": 0.9}";
        Cause::new(scrub(&format!("{file} is not a table of numbers: {error}")), help)
    });
    Ok(Notes { digest, values })
}

fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).on_path("read", path)
}

fn parse(bytes: &[u8]) -> Result<Values> {
    // Python writes `NaN` and `Infinity` bare, which JSON does not allow.
    let text = text::decode(bytes)?;
    let word = Regex::new(r#""(?:[^"\\]|\\.)*"|(NaN|-?Infinity)"#)?;
    let quote = |found: &Captures<'_>| match found.get(1) {
        Some(bare) => format!("\"{}\"", bare.as_str()),
        None => found[0].to_owned(),
    };
    let Value::Object(table) = serde_json::from_str(&word.replace_all(&text, quote))? else {
        bail!("it does not start with `{{`");
    };
    let mut values = Values::new();
    flatten("", &table, &mut values)?;
    Ok(values)
}

fn flatten(prefix: &str, table: &Map<String, Value>, values: &mut Values) -> Result<()> {
    for (key, value) in table {
        let name = format!("{prefix}{}", canonical(&scrub(key)).replace(char::is_control, " "));
        let written = match value {
            Value::Object(inner) => {
                flatten(&format!("{name}."), inner, values)?;
                continue;
            }
            Value::Number(number) => Some(number.to_string()),
            Value::String(text) => Some(scrub(text.trim()).into_owned()),
            Value::Null | Value::Bool(_) | Value::Array(_) => None,
        };
        if values.insert(name.clone(), written.filter(|text| text.parse::<f64>().is_ok())).is_some() {
            bail!("it has `{name}` twice, in two spellings");
        }
        if values.len() > MOST_VALUES {
            bail!("it has more than {MOST_VALUES} values");
        }
    }
    Ok(())
}
