//! What a workload mounts. Each mount keeps its own folder and mode.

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
