//! Each attempt's record, in a file of the first host. A file is replaced only if it is still as it was read.

use std::collections::BTreeMap;

use serde_json::json;

use super::Ssh;
use crate::cloud::view::Subject;
use crate::digest::{Digest, Fields};
use crate::error;
use crate::error::{Context, Result};
use crate::manifest::NodeId;
use crate::manifest::spec::{Cluster, Machines};
use crate::project::Project;
use crate::run::backend::Attempt;
use crate::run::backend::ledger::{Ledger, run_label};
use crate::run::record::Record;

/// How often a change is tried while other clients write the same record.
const MOST_CONFLICTS: u32 = 20;

impl Ssh<'_> {
    /// The text of each record of one run, or of all, by its path.
    fn texts(&self, run: Option<&str>) -> Result<BTreeMap<String, String>> {
        self.first().ask("records", &json!({ "run": run }))
    }

    fn parse(&self, path: &str, text: &str) -> Result<Record> {
        let mut record = Record::parse(text.as_bytes())
            .context(|| format!("cannot read {}/{path} on {}", self.hosts.folder, self.first().name()))
            .map_err(|error| error.or_help("if that attempt may be forgotten, delete the file"))?;
        self.localize(&mut record);
        Ok(record)
    }

    /// The oldest first.
    pub(super) fn select(&self, run: Option<&str>) -> Result<Vec<Record>> {
        let texts = self.texts(run)?;
        let mut records = texts.iter().map(|(path, text)| self.parse(path, text)).collect::<Result<Vec<_>>>()?;
        records.sort_by_key(|record| record.started);
        Ok(records)
    }
}

impl Ledger for Ssh<'_> {
    const ELSEWHERE: (&'static str, &'static str) =
        ("another first host or `folder`", "put the cluster's `hosts` and `folder` back");

    fn project(&self) -> &Project<'_> {
        self.project
    }

    fn id(&self) -> &NodeId {
        self.id
    }

    fn place(&self) -> Cluster {
        Cluster::Declared(self.cluster.clone())
    }

    /// TPU VMs that are made anew are the same place.
    fn site_key(&self) -> Digest {
        let mut fields = Fields::new();
        fields.set("folder", &self.hosts.folder);
        match (&self.hosts.machines, Subject::of(self.project.manifest, &self.cluster)) {
            (Machines::TpuVm(vm), Ok(subject)) => fields.set_list("slices", [subject.project, &vm.zone, subject.name]),
            _ => fields.set("host", self.first().name()),
        };
        fields.key("hosts/1")
    }

    fn records(&self) -> Result<Vec<Record>> {
        self.select(Some(&run_label(self.project.manifest, self.id)))
    }

    fn update(&self, record: &Record, change: impl Fn(&mut Record)) -> Result<Record> {
        let run = run_label(self.project.manifest, self.id);
        let path = format!("records/{run}/{}", super::workload(record)?.name);
        for _ in 0..MOST_CONFLICTS {
            let old = self.texts(Some(&run))?.remove(&path);
            let mut current = match &old {
                Some(text) => self.parse(&path, text)?,
                None => record.clone(),
            };
            change(&mut current);
            let new = serde_json::to_string(&current)?;
            let swap = json!({ "path": path, "old": old, "new": new });
            if old.as_ref() == Some(&new) || self.first().send("swap_record", &swap, &|_| Ok(()))? {
                return Ok(current);
            }
        }
        Err(error!("another client keeps changing {path}").help("run the command again"))
    }

    fn catch_up(&self, record: Record) -> Result<Attempt> {
        self.look_again(record)
    }
}
