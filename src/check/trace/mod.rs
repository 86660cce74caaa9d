//! `check --trace`: the locked MaxText judges each call of a run, on stand-in devices and with no network.
//!
//! What the stand-in may have caused is a warning that the run is not traced, and never an error.

mod batch;
mod blame;
mod fit;
mod subject;

use std::collections::HashMap;

use subject::Subject;

use super::checkpoints::Folders;
use super::{Copies, Finding, Findings, Report, calls, loads};
use crate::error;
use crate::error::{Class, Result};
use crate::manifest::NodeId;
use crate::manifest::spec::Check;
use crate::maxtext::trace::Verdict;
pub use crate::maxtext::trace::{Depth, Memory};
use crate::project::Project;
use crate::run::job::Job;
use crate::text;

/// A call that MaxText has accepted as far as it was followed.
pub struct Passed {
    pub run: NodeId,
    pub module: String,
    pub depth: Depth,
    pub devices: u32,
    /// Absent on CPUs.
    pub accelerator: Option<String>,
    pub memory: Option<Memory>,
    /// Of each device, in bytes.
    pub memory_limit: Option<u64>,
    pub is_cached: bool,
}

#[derive(Default)]
pub struct Traced {
    pub findings: Vec<Finding>,
    pub passed: Vec<Passed>,
}

/// Whether a run has anything to trace, and has not declined.
pub fn is_wanted(project: &Project<'_>, job: &Job<'_>) -> bool {
    let wheels = job.wheels().and_then(|id| project.lock.wheels.get(id.name.as_str()));
    // Without jax or MaxText, the other checks have said so.
    let has_jax = wheels.is_some_and(|wheels| {
        wheels.package("jax").is_some() || wheels.system.iter().any(|system| system.packages.contains_key("jax"))
    });
    has_jax && !job.spec.allow.contains(&Check::Trace) && !calls::of(job).is_empty()
}

pub fn run<'a>(project: &Project<'a>, runs: impl IntoIterator<Item = &'a NodeId>) -> Result<Traced> {
    let manifest = project.manifest;
    let mut jobs = Vec::new();
    for id in runs {
        jobs.push(Job::of(manifest, id)?);
    }
    jobs.retain(|job| is_wanted(project, job));
    let asked = jobs.len();
    let mut folders = Folders::default();
    add_writers(project, &mut jobs, &mut folders)?;

    let mut copies = Copies::default();
    let mut subjects = Vec::new();
    for job in &jobs {
        if let Ok(Some(installed)) = copies.of(project, job) {
            for call in calls::of(job) {
                subjects.extend(Subject::of(project, job, call, installed)?);
            }
        }
    }
    let answers = batch::answer(project, &subjects)?;
    let mut verdicts: HashMap<&NodeId, &Verdict> = HashMap::new();
    for (subject, answer) in subjects.iter().zip(&answers) {
        if let Ok(answer) = answer
            && subject.doubt.is_none()
            && loads::only_call(subject.job).is_some()
        {
            verdicts.insert(subject.job.id, &answer.verdict);
        }
    }

    let mut findings = Findings::default();
    let mut passed = Vec::new();
    for (subject, answer) in subjects.iter().zip(&answers) {
        let job = subject.job;
        if jobs[asked..].iter().any(|writer| writer.id == job.id) {
            continue;
        }
        let mut report = Report { job, cluster_mounts: &|| None, found: Vec::new() };
        match answer {
            Err(error) if error.is(Class::Interrupted) => return Err(error.clone()),
            Err(error) => {
                let problem = error.clone().within("it is not traced").at(&subject.call.entry.place);
                report.add(Check::Unchecked, false, problem);
            }
            Ok(answer) => {
                judge(&mut report, subject, &answer.verdict);
                fit::check(&mut report, subject, &answer.verdict, &verdicts, &mut folders);
                if answer.verdict.failure.is_none() {
                    passed.push(subject.passed(&answer.verdict, answer.is_cached));
                }
            }
        }
        findings.add(report);
    }
    Ok(Traced { findings: findings.sorted(), passed })
}

/// The runs whose checkpoints are loaded are traced too, for the shapes that they write.
fn add_writers<'a>(project: &Project<'a>, jobs: &mut Vec<Job<'a>>, folders: &mut Folders) -> Result<()> {
    let mut writers = Vec::new();
    for job in jobs.iter() {
        for call in calls::of(job) {
            writers.extend(loads::of(job, &call, folders).into_iter().flat_map(|load| load.writers));
        }
    }
    for id in writers {
        let writer = Job::of(project.manifest, &project.manifest.node(&id).id)?;
        if jobs.iter().all(|job| *job.id != id) && is_wanted(project, &writer) {
            jobs.push(writer);
        }
    }
    Ok(())
}

fn judge(report: &mut Report<'_>, subject: &Subject<'_>, verdict: &Verdict) {
    if let Some(failure) = &verdict.failure {
        let (check, is_certain, problem) = blame::explain(subject, failure);
        report.add(check, is_certain, problem);
    }
    let (Some(memory), Some(accelerator)) = (verdict.memory, subject.accelerator) else { return };
    if let Some(limit) = accelerator.hbm_bytes().filter(|limit| memory.parameters + memory.optimizer > *limit) {
        let error = error!(
            "each device would hold {} of parameters and {} of optimizer state, and one of {} has {}",
            text::size(memory.parameters),
            text::size(memory.optimizer),
            accelerator.device_type,
            text::size(limit)
        );
        let help = "take more chips, shard the model over more of them, or set `optimizer_memory_host_offload`";
        let is_certain = subject.doubt.is_none() && subject.depth == Depth::Step;
        report.add(Check::Memory, is_certain, error.at(subject.call.place_of("model_name")).help(help));
    }
}
