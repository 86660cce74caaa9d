//! What is kept of each attempt at a run, in `.mxb/runs/<name>/<attempt>/`: `record.json`, `log` and `steps.jsonl`.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::digest::{Digest, Fields};
use crate::base::error::{Context, Result};
use crate::error;
use crate::manifest::{Manifest, NodeId};
use crate::store::files::{self, FileLock};

pub const FORMAT: u32 = 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// Or its `mxb` was killed, if nothing holds the run's lock.
    Running,
    Succeeded,
    Failed,
    Interrupted,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Record {
    pub format: u32,
    pub key: Digest,
    /// As the key, but with an image's inputs in place of its digest.
    pub inputs: Digest,
    /// Counts every attempt of this name, whatever its key.
    pub attempt: u32,
    pub state: State,
    pub started: Timestamp,
    pub finished: Option<Timestamp>,
    pub exit_code: Option<i32>,
    pub steps: usize,
    pub first_step: Option<Value>,
    pub last_step: Option<Value>,
    pub fields: Fields,
}

/// The attempts of one run.
pub struct History {
    folder: PathBuf,
}

impl History {
    pub fn of(manifest: &Manifest, id: &NodeId) -> Self {
        Self { folder: manifest.state_folder().join("runs").join(&id.name) }
    }

    pub fn folder(&self, attempt: u32) -> PathBuf {
        self.folder.join(attempt.to_string())
    }

    /// Held from the decision to run until the record is final, so that two processes never both start a run.
    pub fn lock(&self, waiting: impl FnOnce()) -> Result<FileLock> {
        FileLock::acquire(&self.folder.join("lock"), waiting)
    }

    pub fn is_active(&self) -> bool {
        self.folder.exists() && FileLock::try_acquire(&self.folder.join("lock")).is_ok_and(|lock| lock.is_none())
    }

    /// The numbers in use, the newest first.
    fn attempts(&self) -> Vec<u32> {
        let entries = std::fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let mut attempts: Vec<u32> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        attempts.sort_unstable_by(|a, b| b.cmp(a));
        attempts
    }

    pub fn next_attempt(&self) -> u32 {
        self.attempts().first().map_or(1, |newest| newest + 1)
    }

    /// The newest record that `wanted` accepts.
    pub fn newest(&self, wanted: impl Fn(&Record) -> bool) -> Result<Option<Record>> {
        for attempt in self.attempts() {
            if let Some(record) = read(&self.folder(attempt).join("record.json"))?.filter(&wanted) {
                return Ok(Some(record));
            }
        }
        Ok(None)
    }

    pub fn save(&self, record: &Record) -> Result<()> {
        files::write(&self.folder(record.attempt).join("record.json"), &serde_json::to_vec_pretty(record)?)
    }
}

/// A record that cannot be read is an error, never "has not run": a run can be costly to repeat.
fn read(path: &Path) -> Result<Option<Record>> {
    if !path.exists() {
        return Ok(None);
    }
    let remedy = |error: crate::base::error::Error| error.help("if that attempt may be forgotten, delete its folder");
    let value: Value =
        serde_json::from_slice(&std::fs::read(path).on_path("read", path)?).on_path("read", path).map_err(remedy)?;
    match value["format"].as_u64() {
        Some(format) if format > FORMAT.into() => {
            Err(error!("{} has format {format}, and this mxb reads format {FORMAT}", path.display())
                .help("install a newer mxb"))
        }
        _ => serde_json::from_value(value).on_path("read", path).map_err(remedy),
    }
}
