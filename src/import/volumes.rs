//! What a workload mounts. Each mount keeps its own folder and mode.

use super::cloud::Cloud;
use super::draft::{inline, list, scalar, set, string};
use crate::shell::hole;

pub enum Source {
    Bucket { name: String, options: Vec<String> },
    Claim(String),
}

pub struct Volume {
    pub source: Source,
    pub at: String,
    pub sub_path: Option<String>,
    pub is_read_only: bool,
}

/// An entry of a run's `mounts`.
#[derive(Clone, PartialEq)]
pub struct Mount {
    pub at: String,
    /// As TOML.
    pub value: String,
}

impl Cloud {
    pub fn mount(&mut self, volume: Volume, project: Option<&str>) -> Mount {
        let read_only = volume.is_read_only.then(|| scalar("true"));
        let mut keys = Vec::new();
        match &volume.source {
            Source::Claim(claim) => {
                keys.push(("claim", string(claim)));
                keys.extend(read_only.map(|value| ("read-only", value)));
            }
            Source::Bucket { name, options } => {
                let (node, table) = self.node_like("storage", name, &format!("{read_only:?} {options:?}"), "data");
                let settings = [
                    ("kind", Some(string("gcs"))),
                    ("name", Some(string(name))),
                    ("existing", Some(scalar("true"))),
                    ("project", Some(string(project.unwrap_or(&hole("PROJECT_ID"))))),
                    ("read-only", read_only),
                    ("mount-options", (!options.is_empty()).then(|| list(options.iter().map(|own| string(own))))),
                ];
                set(table, settings);
                if volume.sub_path.is_none() {
                    return Mount { at: volume.at, value: string(&node) };
                }
                keys.push(("storage", string(&node)));
            }
        }
        keys.extend(volume.sub_path.map(|path| ("sub-path", string(&path))));
        Mount { at: volume.at, value: inline(keys) }
    }
}
