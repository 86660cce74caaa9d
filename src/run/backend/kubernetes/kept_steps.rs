//! The steps that an attempt's own pods have kept beside its output folder, where no rotation and no lost node reaches them.
//!
//! `programs/keep.py` writes them. Every pod of every attempt that has worked in the folder has its own files there.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::Path;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use tempfile::NamedTempFile;

use super::Kubernetes;
use super::pods::{Pod, Which};
use super::progress::Progress;
use crate::error::{Class, Context, Result};
use crate::manifest::spec::Program;
use crate::maxtext::log::{self, Step};
use crate::output::Location;
use crate::output::remote::{self, Files};
use crate::run::backend::ledger::Ledger;
use crate::run::backend::ledger::path_of;
use crate::run::cluster_outputs;
use crate::run::curve::Line;
use crate::run::job::Job;
use crate::run::metrics::Summary;
use crate::run::record::{self, Record, Stage};
use crate::run::usage::Held;
use crate::store::files;

/// In an attempt's folder, it says that the kept steps were read after its pods had ended, and were not whole.
const EXHAUSTED: &str = "kept-steps-read";
const FILES_AT_ONCE: usize = 64;

/// A line of a kept file.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Event {
    /// The line, with only its figures.
    Step(String),
    Eval(u64, String),
    /// A trainer begins.
    Start,
    /// The named step at this position begins, at this millisecond.
    Stage(usize, i64),
    /// The pod is still there at this millisecond.
    Time(i64),
    /// The command has succeeded, and nothing is missing.
    End,
    /// It has failed or been stopped, and nothing is missing.
    Stop,
}

fn events(bytes: &[u8]) -> impl Iterator<Item = Event> {
    bytes.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok())
}

/// The steps in some kept files that follow the last start.
pub(super) fn last_steps(bytes: &[u8]) -> Vec<Value> {
    let mut steps = Vec::new();
    for event in events(bytes) {
        match event {
            Event::Step(line) => steps.extend(Step::parse(&line).map(|step| step.json())),
            Event::Start | Event::Stage(..) => steps.clear(),
            Event::Eval(..) | Event::Time(_) | Event::End | Event::Stop => {}
        }
    }
    steps
}

/// A kept file, which is named `<pod's start>.<workload>.<number>.jsonl`.
struct Part {
    path: String,
    /// In milliseconds.
    pod_start: i64,
    workload: String,
}

/// The files that are kept beside one output folder, the oldest first.
struct Parts<'a> {
    files: Box<dyn Files + 'a>,
    list: Vec<Part>,
}

impl Parts<'_> {
    fn read(&self, part: &Part) -> Result<Vec<u8>> {
        Ok(self.files.read(&part.path)?.unwrap_or_default())
    }
}

/// Turns events into the lines of a `steps.jsonl`.
struct Series {
    output: BufWriter<File>,
    last_number: Option<u64>,
    /// The position of each named step that the last pod has begun, and when.
    stages: Vec<(usize, Timestamp)>,
    has_ended: bool,
    /// Whether the attempt has succeeded. A pod that has stopped was then not its last, even if no other has kept steps.
    is_success: bool,
}

impl Series {
    fn write(&mut self, line: Line) -> Result<()> {
        Ok(writeln!(self.output, "{}", line.into_json())?)
    }

    fn begin_pod(&mut self) -> Result<()> {
        self.last_number = None;
        self.stages.clear();
        self.has_ended = false;
        self.write(Line::Restart)
    }

    fn begin_program(&mut self) -> Result<()> {
        self.last_number = None;
        self.write(Line::Start { stage: self.stages.last().map_or(0, |(position, _)| *position) })
    }

    fn add(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Step(line) => {
                // A logger with two handlers prints it twice.
                if let Some(step) = Step::parse(&line)
                    && self.last_number.replace(step.number) != Some(step.number)
                {
                    self.write(Line::Step { number: step.number, values: step.json() })?;
                }
            }
            Event::Eval(step, loss) => {
                if let Ok(loss) = loss.parse() {
                    self.write(Line::Eval { step, loss: log::number_json(loss) })?;
                }
            }
            Event::Start => self.begin_program()?,
            Event::Stage(position, millisecond) => {
                self.stages.retain(|(earlier, _)| *earlier < position);
                self.stages.push((position, Timestamp::from_millisecond(millisecond)?));
                self.begin_program()?;
            }
            Event::Time(_) => {}
            Event::End => self.has_ended = true,
            Event::Stop => self.has_ended = !self.is_success,
        }
        Ok(())
    }
}

pub(super) struct Kept {
    /// As a `steps.jsonl`.
    pub file: NamedTempFile,
    stages: Vec<(usize, Timestamp)>,
    /// Whether the last pod has seen its command end.
    is_whole: bool,
}

/// Whether steps are missing from a trainer's `steps.jsonl`. A trainer prints every step, after a line about its start.
fn has_holes(path: &Path) -> Result<bool> {
    let mut has_holes = false;
    // The highest number that the next step can have.
    let mut highest = Some(0);
    for line in BufReader::new(File::open(path).on_path("read", path)?).lines().map_while(Result::ok) {
        match Line::parse(&line) {
            Some(Line::Step { number, .. }) => {
                has_holes |= highest.is_some_and(|highest| number > highest);
                highest = number.checked_add(1);
            }
            Some(Line::Start { .. } | Line::Omitted(_)) => highest = None,
            // What comes before it belongs to an earlier attempt.
            Some(Line::Restart) => {
                has_holes = false;
                highest = Some(0);
            }
            Some(Line::Eval { .. }) | None => {}
        }
    }
    Ok(has_holes)
}

fn only_trains(job: &Job<'_>) -> bool {
    job.spec.steps.iter().all(|step| matches!(&*step.program, Program::MaxText(call) if call.module.is_none()))
}

fn last_number(summary: &Summary) -> Option<u64> {
    summary.last_step.as_ref()?["step"].as_u64()
}

impl Kubernetes<'_> {
    /// Up to the last of this attempt. Absent if it has kept none.
    fn parts(&self, record: &Record) -> Result<Option<Parts<'_>>> {
        let Some(output) = &record.output else { return Ok(None) };
        let workload = super::workload(record)?;
        let folder = cluster_outputs::steps_beside(&output.location);
        if matches!(folder, Location::Storage { .. }) && workload.image.is_none() {
            return Ok(None);
        }
        let files = self.files(&folder, workload.image.as_deref().unwrap_or_default())?;
        let path = path_of(&folder)?;
        let mut names = files.children(path, "")?;
        names.sort();
        let mut list = Vec::new();
        for name in &names {
            if let [pod_start, workload, _, "jsonl"] = name.split('.').collect::<Vec<_>>()[..]
                && let Ok(pod_start) = pod_start.parse()
            {
                list.push(Part { path: remote::join(path, name), pod_start, workload: workload.to_owned() });
            }
        }
        let Some(last) = list.iter().rposition(|part| part.workload == workload.name) else { return Ok(None) };
        list.truncate(last + 1);
        Ok(Some(Parts { files, list }))
    }

    /// The last steps of the attempt's last pod.
    pub(super) fn last_kept_steps(&self, record: &Record) -> Result<Vec<Value>> {
        let Some(parts) = self.parts(record)? else { return Ok(Vec::new()) };
        let last_start = parts.list.last().map(|part| part.pod_start);
        let mut bytes = Vec::new();
        for part in &parts.list[parts.list.len().saturating_sub(2)..] {
            if Some(part.pod_start) == last_start {
                bytes.extend(parts.read(part)?);
            }
        }
        Ok(last_steps(&bytes))
    }

    /// From the start of each of the attempt's pods to its last sign of life.
    pub(super) fn kept_times(&self, record: &Record) -> Result<Held> {
        let mut held = Held::default();
        let Some(parts) = self.parts(record)? else { return Ok(held) };
        for of_pod in parts.list.chunk_by(|one, other| one.pod_start == other.pod_start) {
            let Some(last) = of_pod.last().filter(|part| record.workload_name() == Some(&part.workload)) else {
                continue;
            };
            for event in events(&parts.read(last)?) {
                if let Event::Time(end) = event {
                    held.add(Timestamp::from_millisecond(last.pod_start)?, Timestamp::from_millisecond(end)?);
                }
            }
        }
        Ok(held)
    }

    /// The steps of an attempt, after those of the attempts that it continues. Absent if its pods have kept none.
    pub(super) fn gather_steps(&self, record: &Record) -> Result<Option<Kept>> {
        let Some(mut parts) = self.parts(record)? else { return Ok(None) };
        let file = NamedTempFile::new()?;
        let output = BufWriter::new(file.reopen()?);
        let mut series = Series {
            output,
            last_number: None,
            stages: Vec::new(),
            has_ended: false,
            is_success: record.has_succeeded(),
        };

        // Of an attempt whose pods have kept nothing, there is only what was read from its log.
        let predecessors = self.predecessors(record)?;
        let is_kept = |earlier: &Record| parts.list.iter().any(|part| earlier.workload_name() == Some(&part.workload));
        if let Some(position) = predecessors.iter().position(|earlier| earlier.summary.steps > 0 && !is_kept(earlier)) {
            self.inherit_steps(&predecessors[position..], |curve| {
                curve.into_lines().try_for_each(|line| series.write(line))
            })?;
            parts.list.retain(|part| part.pod_start > predecessors[position].started.as_millisecond());
        }

        let mut pod_start = None;
        for batch in parts.list.chunks(FILES_AT_ONCE) {
            let contents = self.project.session.http.pool.map(batch, |part| parts.read(part))?;
            for (part, bytes) in batch.iter().zip(contents) {
                if pod_start.replace(part.pod_start) != Some(part.pod_start) {
                    series.begin_pod()?;
                }
                events(&bytes).try_for_each(|event| series.add(event))?;
            }
        }
        series.output.flush().on_path("write", file.path())?;
        Ok(Some(Kept { file, stages: series.stages, is_whole: series.has_ended }))
    }

    /// Gives an attempt that has ended the kept steps in place of its log's, and says whether it then has them all.
    ///
    /// `record` has the figures of the log. The caller holds the run's lock.
    pub(super) fn complete_steps(&self, job: &Job<'_>, record: &mut Record) -> Result<()> {
        let folder = self.history().folder(record.attempt);
        if only_trains(job) && has_holes(&folder.join(record::STEPS))? {
            record.is_partial = true;
        }
        if record.output.is_none() {
            return Ok(());
        }
        if folder.join(EXHAUSTED).exists() {
            record.is_partial = true;
            return Ok(());
        }
        let have_pods_ended = self.pods(super::workload(record)?, &Which::Host(0))?.iter().all(Pod::has_ended);
        match self.gather_steps(record) {
            Ok(Some(kept)) => take_steps(job, record, &folder, &kept)?,
            Ok(None) => {}
            Err(error) if error.is(Class::Interrupted) => return Err(error),
            Err(error) => {
                self.reporter().warn(format!("cannot read the steps that the pods of {} have kept: {error}", self.id));
                record.is_partial = true;
                return Ok(());
            }
        }
        if record.is_partial && have_pods_ended {
            files::write(&folder.join(EXHAUSTED), b"")?;
        }
        Ok(())
    }
}

/// A pod that is killed outright loses its last seconds, so a log that was followed can have more.
fn take_steps(job: &Job<'_>, record: &mut Record, folder: &Path, kept: &Kept) -> Result<()> {
    let summary = Summary::read(kept.file.path(), job.spec.warm_up)?;
    let logged = &record.summary;
    if !kept.is_whole && logged.steps >= summary.steps {
        return Ok(());
    }
    record.is_partial = !kept.is_whole;
    if logged.steps > summary.steps && last_number(logged) == last_number(&summary) {
        return Ok(());
    }
    record.summary = summary;
    record.stages.clear();
    for (position, started) in &kept.stages {
        if let Some(name) = job.spec.steps.get(*position).and_then(|step| step.name.as_ref()) {
            record.stages.push(Stage { name: name.to_string(), started: *started });
        }
    }
    let mut progress = Progress::read(folder);
    files::replace(&folder.join(record::STEPS), |steps| {
        progress.lengths[1] = std::io::copy(&mut kept.file.reopen()?, steps)?;
        Ok(())
    })?;
    progress.stages.clone_from(&record.stages);
    progress.write(folder)
}
