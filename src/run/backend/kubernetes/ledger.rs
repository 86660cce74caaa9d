//! Each attempt's record, in a ConfigMap that outlives its workload.
//!
//! Creating that ConfigMap is what claims an attempt: its name follows from the run's inputs, and the server lets only one
//! creator have a name.

use serde_json::{Value, json};

use super::Kubernetes;
use super::names::{self, RUN_LABEL};
use crate::digest::{Digest, Fields};
use crate::error;
use crate::error::{Context, Result};
use crate::manifest::NodeId;
use crate::manifest::spec::Cluster;
use crate::project::Project;
use crate::remote::kubernetes::with_query;
use crate::run::backend::Attempt;
use crate::run::backend::ledger::{Ledger, run_label};
use crate::run::metrics;
use crate::run::record::{self, Record};
use crate::store::files;
use crate::text::json::word;

const RECORD: &str = "record.json";
/// Enough for a plot, and well within what a ConfigMap holds.
const MOST_STEPS: usize = 1000;
const MOST_STEP_BYTES: usize = 900 << 10;
/// How often a change is tried while other clients write the same record.
const MOST_CONFLICTS: u32 = 20;

pub(super) fn parse(map: &Value) -> Result<Record> {
    let name = word(&map["metadata"]["name"]);
    let text = word(&map["data"][RECORD]);
    Record::parse(text.as_bytes())
        .context(|| format!("cannot read the ConfigMap {name}"))
        .map_err(|error| error.or_help("if that attempt may be forgotten, delete it"))
}

/// The name of the ConfigMap that holds a record.
fn record_map(record: &Record) -> String {
    names::beside(record.workload_name().unwrap_or_default())
}

/// The name of the ConfigMap that holds a sample of an attempt's steps.
fn steps_map(record: &Record) -> String {
    format!("{}.steps", record_map(record))
}

impl Kubernetes<'_> {
    fn maps(&self) -> String {
        self.client.path("v1", "configmaps")
    }

    fn map_path(&self, name: &str) -> String {
        self.core_path("configmaps", name)
    }

    fn ledger_entry(&self, record: &Record) -> Result<Value> {
        Ok(json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {
                "name": record_map(record),
                "labels": {
                    RUN_LABEL: run_label(self.project.manifest, self.id),
                    "app.kubernetes.io/managed-by": "mxb",
                },
            },
            "data": { RECORD: serde_json::to_string(record)? },
        }))
    }

    /// Every attempt at any run in the namespace.
    pub(super) fn all_records(&self) -> Result<Vec<Record>> {
        self.select(RUN_LABEL)
    }

    fn select(&self, labels: &str) -> Result<Vec<Record>> {
        let path = with_query(&self.maps(), &[("labelSelector", labels)]);
        let mut records = Vec::new();
        self.client.each(&path, |map| {
            records.push(parse(map)?);
            Ok(())
        })?;
        for record in &mut records {
            self.localize(record);
        }
        records.sort_by_key(|record| record.started);
        Ok(records)
    }

    /// The steps go apart from the record, which every plan reads.
    pub(super) fn store_steps(&self, record: &Record) -> Result<()> {
        let path = self.history().folder(record.attempt).join(record::STEPS);
        let sample = metrics::sample(&path, MOST_STEPS)?;
        let steps: String = sample.iter().map(|step| format!("{step}\n")).collect();
        if steps.is_empty() || steps.len() >= MOST_STEP_BYTES {
            return Ok(());
        }
        let Some(owner) = self.client.get(&self.map_path(&record_map(record)))? else { return Ok(()) };
        let name = steps_map(record);
        let map = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": { "name": name, "ownerReferences": super::owned_by(&owner) },
            "data": { record::STEPS: steps },
        });
        if self.client.create(&self.maps(), &map)?.is_none() {
            self.client.replace(&self.map_path(&name), &map)?;
        }
        Ok(())
    }

    pub(super) fn stored_steps(&self, record: &Record) -> Result<String> {
        let map = self.client.get(&self.map_path(&steps_map(record)))?.unwrap_or_default();
        Ok(word(&map["data"][record::STEPS]).to_owned())
    }
}

impl Ledger for Kubernetes<'_> {
    const ELSEWHERE: (&'static str, &'static str) = ("another server or namespace", "switch the kubeconfig back");

    fn project(&self) -> &Project<'_> {
        self.project
    }

    fn id(&self) -> &NodeId {
        self.id
    }

    fn place(&self) -> Cluster {
        Cluster::Declared(self.cluster.clone())
    }

    fn site_key(&self) -> Digest {
        let mut fields = Fields::new();
        fields.set("server", self.client.server());
        fields.set("namespace", self.client.namespace());
        fields.key("site/1")
    }

    fn records(&self) -> Result<Vec<Record>> {
        self.select(&format!("{RUN_LABEL}={}", run_label(self.project.manifest, self.id)))
    }

    fn update(&self, record: &Record, change: impl Fn(&mut Record)) -> Result<Record> {
        let path = self.map_path(&record_map(record));
        for _ in 0..MOST_CONFLICTS {
            let found = self.client.get(&path)?;
            let mut current = match &found {
                Some(map) => parse(map)?,
                None => record.clone(),
            };
            self.localize(&mut current);
            change(&mut current);
            let entry = self.ledger_entry(&current)?;
            let written = match found {
                Some(map) if map["data"] == entry["data"] => Some(map),
                Some(mut map) => {
                    map["data"] = entry["data"].clone();
                    self.client.replace(&path, &map)?
                }
                None => self.client.create(&self.maps(), &entry)?,
            };
            if written.is_some() {
                return Ok(current);
            }
        }
        Err(error!("another client keeps changing {path}").help("run the command again"))
    }

    fn fetch_steps(&self, record: &Record) -> Result<()> {
        let steps = self.history().folder(record.attempt).join(record::STEPS);
        if record.summary.steps > 0 && metrics::read_steps(&steps)?.last() != record.summary.last_step {
            files::write(&steps, self.stored_steps(record)?.as_bytes())?;
        }
        Ok(())
    }

    fn catch_up(&self, record: Record) -> Result<Attempt> {
        self.look_again(record)
    }
}
