//! What the clusters share: each keeps a record of every attempt, from any machine, and this folder keeps copies.
//!
//! Creating its record is what claims an attempt. Beside an output folder is a record too. Creating that reserves the
//! folder's name, and after a success it is the attempt's last record, so the result outlives the cluster.

use std::io::ErrorKind;

use super::{Attempt, Backend};
use crate::digest::{Digest, Fields};
use crate::error;
use crate::error::{Class, Context, Result};
use crate::manifest::spec::Cluster;
use crate::manifest::{Manifest, NodeId};
use crate::output::Location;
use crate::output::remote::{self, Files};
use crate::project::Project;
use crate::report::Reporter;
use crate::run::history::History;
use crate::run::job::Job;
use crate::run::record::{Record, State};
use crate::run::{cluster_outputs, log_metrics, output_folder};
use crate::store::files::FileLock;

/// What the records of one run are filed under. Every machine derives the same.
pub(super) fn run_label(manifest: &Manifest, id: &NodeId) -> String {
    let mut fields = Fields::new();
    fields.set("project", &manifest.name);
    fields.set("run", &id.name);
    fields.key("cluster-run/1").hex()[..32].to_owned()
}

/// The name of an attempt, in at most `room` characters. `inputs` is absent while they are not known.
pub(super) fn workload_name(id: &NodeId, inputs: Option<&Digest>, ordinal: u32, room: usize) -> String {
    let mut suffix = match inputs {
        Some(inputs) => format!("-{}", &inputs.hex()[..10]),
        None => "-unknown".to_owned(),
    };
    if ordinal > 1 {
        suffix += &format!("-{ordinal}");
    }

    let mut prefix = id.name.to_lowercase().replace(['_', '.'], "-");
    if !prefix.starts_with(|c: char| c.is_ascii_lowercase()) {
        prefix = format!("run-{prefix}");
    }
    prefix.truncate(room - suffix.len());
    format!("{}{suffix}", prefix.trim_end_matches('-'))
}

pub(super) fn path_of(location: &Location) -> Result<&str> {
    location.remote_path().ok_or_else(|| error!("{location} is not on a cluster"))
}

/// One run's records on one cluster.
pub(super) trait Ledger: Backend {
    /// Where an attempt is that the cluster does not hold, and how to get back there.
    const ELSEWHERE: (&'static str, &'static str);

    fn project(&self) -> &Project<'_>;

    fn id(&self) -> &NodeId;

    fn place(&self) -> Cluster;

    /// Tells this place from any other in a record.
    fn site_key(&self) -> Digest;

    /// Every attempt at this run, the oldest first.
    fn records(&self) -> Result<Vec<Record>>;

    /// Changes the cluster's record of an attempt, which starts as `record` if there is none.
    fn update(&self, record: &Record, change: impl Fn(&mut Record)) -> Result<Record>;

    /// Gives the folder of an attempt what the cluster keeps of its steps, unless it has them.
    fn fetch_steps(&self, _record: &Record) -> Result<()> {
        Ok(())
    }

    /// How an attempt stands. If it has ended with nobody watching, that is put on record.
    fn catch_up(&self, record: Record) -> Result<Attempt>;

    fn history(&self) -> History {
        History::of(self.project().manifest, self.id())
    }

    fn reporter(&self) -> &Reporter {
        self.project().session.reporter
    }

    /// The project's folder in this cluster's `outputs`.
    fn root(&self) -> Result<Option<Location>> {
        cluster_outputs::root(self.project().manifest, &self.place())
    }

    /// Whether an attempt was started at this very place.
    fn holds(&self, record: &Record) -> bool {
        record.workload.as_ref().is_some_and(|workload| workload.site == self.site_key())
    }

    fn require_held(&self, record: &Record) -> Result<()> {
        if self.holds(record) {
            return Ok(());
        }
        let (there, way_back) = Self::ELSEWHERE;
        Err(error!("{} was submitted to {there}", self.id()).help(way_back))
    }

    /// The same cluster may have another address here, and another name.
    fn localize(&self, record: &mut Record) {
        record.cluster = self.place().to_string();
        if let Some(workload) = &mut record.workload {
            workload.site = self.site_key();
        }
        if let Some(Location::Host { cluster, .. }) = record.output.as_mut().map(|output| &mut output.location) {
            cluster.clone_from(&record.cluster);
        }
    }

    /// As [`Ledger::update`], but a final record stays as it is.
    fn update_running(&self, record: &Record, change: impl Fn(&mut Record)) -> Result<Record> {
        self.update(record, |record| {
            if record.state == State::Running {
                change(record);
            }
        })
    }

    /// Whether it belongs to this manifest, and not to another one of the same project.
    fn is_of_manifest(&self, record: &Record) -> bool {
        record.manifest.as_ref().is_none_or(|stem| *stem == self.project().manifest.stem)
    }

    /// This folder's own record of the same attempt.
    fn mirror_of(&self, record: &Record) -> Result<Option<Record>> {
        self.history().newest(|own| self.holds(own) && own.workload_name() == record.workload_name())
    }

    /// Writes a cluster's record to `.mxb/`, under an attempt of this folder. The caller holds the run's lock.
    fn keep(&self, mut record: Record) -> Result<Record> {
        let history = self.history();
        record.attempt = match self.mirror_of(&record)? {
            Some(own) => own.attempt,
            None => history.next_attempt()?,
        };
        self.fetch_steps(&record)?;
        history.save(&record)?;
        Ok(record)
    }

    /// The run's lock, if it is free. Someone who can only read the folder still learns a status, and records nothing.
    fn lock_if_writable(&self) -> Result<Option<FileLock>> {
        match self.project().state_folder().and_then(|_| self.history().try_lock()) {
            Err(error)
                if matches!(error.io_kind(), Some(ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem)) =>
            {
                Ok(None)
            }
            other => other,
        }
    }

    /// As [`Ledger::keep`], unless an `mxb` follows the attempt, and so writes the record itself.
    fn keep_unless_followed(&self, record: Record) -> Result<()> {
        if self.mirror_of(&record)?.is_some()
            && let Some(_lock) = self.history().try_lock()?
        {
            self.keep(record)?;
        }
        Ok(())
    }

    /// For [`Backend::attempts`].
    fn attempts_of_manifest(&self) -> Result<Vec<Record>> {
        let mut attempts = Vec::new();
        for record in self.records()? {
            // Another manifest's attempt at the very same run is this one's too, once it has attached to that.
            if self.is_of_manifest(&record) || self.mirror_of(&record)?.is_some() {
                attempts.push(record);
            }
        }
        Ok(attempts)
    }

    /// For [`Backend::latest`].
    fn latest_attempt(&self, own: Option<&Record>) -> Result<Option<Attempt>> {
        if let Some(newest) = self.attempts_of_manifest()?.pop()
            && own.is_none_or(|own| newest.started >= own.started)
        {
            return Ok(Some(self.catch_up(newest)?));
        }
        if let Some(own) = own
            && own.is_running()
            && self.holds(own)
        {
            return Ok(Some(self.catch_up(own.clone())?));
        }
        Ok(None)
    }

    /// For [`Backend::note_output`].
    fn add_content(&self, record: &Record) -> Result<()> {
        if !self.holds(record) {
            return Ok(());
        }
        let note = |stored: &mut Record| {
            // A cluster that was made anew may have given the same name to another attempt.
            if stored.started != record.started {
                return;
            }
            stored.output.clone_from(&record.output);
            if record.state == State::Failed {
                stored.state = State::Failed;
                stored.reason.clone_from(&record.reason);
            }
        };
        self.update(record, note).map(drop)
    }

    /// The attempts from any machine that have worked in the same output folder, the newest first.
    fn predecessors(&self, record: &Record) -> Result<Vec<Record>> {
        if record.output.is_none() || record.workload.as_ref().is_none_or(|workload| workload.ordinal <= 1) {
            return Ok(Vec::new());
        }
        Ok(self.records()?.into_iter().rev().filter(|earlier| record.continues(earlier)).collect())
    }

    /// A search that fails is tried again, and reported, when its metrics are asked for.
    fn note_matches(&self, job: &Job<'_>, record: &mut Record) {
        let patterns: Vec<&str> = job.spec.metrics.values().map(|pattern| pattern.as_str()).collect();
        let predecessors = || {
            let mut all = self.predecessors(record)?;
            for earlier in &mut all {
                earlier.attempt = self.mirror_of(earlier)?.map_or(0, |own| own.attempt);
            }
            Ok(all)
        };
        if let Ok(found) = log_metrics::search(&self.history(), record, &patterns, predecessors) {
            record.summary.matches = found.matches;
        }
    }

    /// The successes at these inputs that are on record beside the run's folders.
    fn successes_in(&self, files: &dyn Files, root: &Location, inputs: &Digest) -> Result<Vec<Record>> {
        let folders = root.join(&self.id().name);
        let names = match files.children(path_of(&folders)?, &output_folder::name(inputs, 1)) {
            // The same `apply` may be about to create the bucket.
            Err(error) if error.is(Class::Refused(404)) => return Ok(Vec::new()),
            names => names?,
        };
        let mut successes = Vec::new();
        for name in names.iter().filter_map(|name| name.strip_suffix(remote::RECORD_SUFFIX)) {
            let location = folders.join(name);
            let path = remote::record_beside(path_of(&location)?);
            let Some(bytes) = files.read(&path)? else { continue };
            let mut record = Record::parse(&bytes)
                .context(|| format!("cannot read the record beside {location}"))
                .map_err(|error| error.or_help(format!("if that attempt may be forgotten, delete {path}")))?;
            if record.has_succeeded()
                && record.inputs == *inputs
                && let Some(output) = &mut record.output
            {
                // The folders may have been copied here from another bucket.
                output.location = location;
                self.localize(&mut record);
                successes.push(record);
            }
        }
        successes.sort_by_key(|record| record.started);
        Ok(successes)
    }

    /// Reserves an empty folder for an attempt. A name that was ever used is not used again.
    fn reserve_folder(&self, files: &dyn Files, root: &Location, fresh: &Record) -> Result<Location> {
        let folders = root.join(&self.id().name);
        let found = files.children(path_of(&folders)?, &output_folder::name(&fresh.inputs, 1))?;
        let history = self.history();
        let records = self.records()?.into_iter().chain(history.records().flatten());
        let on_record: Vec<Location> = records.filter_map(|record| Some(record.output?.location)).collect();
        let mut number = 0;
        loop {
            number += 1;
            let name = output_folder::name(&fresh.inputs, number);
            let location = folders.join(&name);
            let path = path_of(&location)?;
            let is_used = on_record.contains(&location) || found.iter().any(|own| own.split('.').next() == Some(&name));
            if !is_used && files.create(&remote::record_beside(path), &serde_json::to_vec(fresh)?)? {
                return Ok(location);
            }
        }
    }
}
