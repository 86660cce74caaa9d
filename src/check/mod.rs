//! Preflight: what would doom a run, found from the manifest, the lock and the locked MaxText.
//! `plan` and `apply` also ask a cluster what it mounts by itself, if a path is on no other mount.
//!
//! Only what is certain is an error. What `mxb` cannot see, it leaves alone or warns of.

pub mod calls;
mod checkpoints;
pub mod compile;
mod config;
mod flags;
mod hardware;
mod installed;
mod keys;
mod loads;
mod mesh;
mod packages;
mod paths;
mod rehearsal;
mod scripts;
mod tokenizer;
pub mod trace;
pub mod upgrade;
mod wheels;

use std::collections::{BTreeMap, HashMap};

use checkpoints::Folders;
use config::Config;
use installed::Installed;

use crate::error;
use crate::error::{Error, Result};
use crate::manifest::NodeId;
use crate::manifest::spec::{Check, Program};
use crate::project::Project;
use crate::run::backend::{Connect, Connection};
use crate::run::job::Job;
use crate::run::{metrics, variables};
use crate::system::process;
use crate::text;

pub struct Finding {
    pub check: Check,
    pub is_error: bool,
    pub problem: Error,
    /// The members of a matrix often share one.
    pub runs: Vec<NodeId>,
}

impl Finding {
    /// With its runs, and the name of its check.
    pub fn diagnostic(&self) -> Error {
        let runs: Vec<String> = self.runs.iter().map(ToString::to_string).collect();
        self.with_way_out().within(text::list(&runs, 3))
    }

    /// With the name of its check.
    pub fn with_way_out(&self) -> Error {
        let allow = format!("if this is meant, add `allow = [\"{}\"]` to the run", self.check.name());
        let help = self.problem.advice().map_or(allow.clone(), |help| format!("{help}\n{allow}"));
        self.problem.clone().help(help)
    }
}

/// The findings of one run.
struct Report<'a> {
    job: &'a Job<'a>,
    /// The folders that its cluster mounts by itself. Absent if that is not asked.
    cluster_mounts: &'a dyn Fn() -> Option<Vec<String>>,
    found: Vec<(Check, bool, Error)>,
}

impl Report<'_> {
    fn add(&mut self, check: Check, is_certain: bool, problem: Error) {
        if !self.job.spec.allow.contains(&check) {
            self.found.push((check, is_certain, problem));
        }
    }
}

/// The findings of several runs, by their place and their text.
#[derive(Default)]
struct Findings(BTreeMap<(Position, bool), Finding>);
type Position = (Option<(String, usize)>, String);

impl Findings {
    fn add(&mut self, report: Report<'_>) {
        for (check, is_error, problem) in report.found {
            let key = (problem.position(), is_error);
            let finding = self.0.entry(key).or_insert_with(|| Finding { check, is_error, problem, runs: Vec::new() });
            if finding.runs.last() != Some(report.job.id) {
                finding.runs.push(report.job.id.clone());
            }
        }
    }

    /// In the order of the manifest's text.
    fn sorted(self) -> Vec<Finding> {
        self.0.into_values().collect()
    }
}

/// Each run's MaxText, which is looked for once for all the runs that share it.
#[derive(Default)]
struct Copies<'a>(HashMap<installed::Setting<'a>, Result<Option<Installed>>>);

impl<'a> Copies<'a> {
    fn of(&mut self, project: &Project<'_>, job: &Job<'a>) -> &Result<Option<Installed>> {
        self.0.entry(installed::setting(job)).or_insert_with(|| Installed::of(project, job))
    }
}

/// Reports the warnings among `findings`.
pub fn warn(project: &Project<'_>, findings: &[Finding]) {
    let warnings: Vec<Error> = findings.iter().filter(|finding| !finding.is_error).map(Finding::diagnostic).collect();
    project.session.reporter.cautions(&warnings);
}

/// Reports the warnings about `runs`, and returns the errors.
pub fn doomed<'a>(
    project: &'a Project<'a>,
    backends: &dyn Connect,
    runs: impl IntoIterator<Item = &'a NodeId>,
) -> Result<Vec<Finding>> {
    let cluster_mounts = |job: &Job<'a>| match backends.connect(project, job.id, &job.spec.cluster) {
        Ok(Connection::Ready(backend)) => backend.own_mounts(job).ok(),
        Ok(Connection::NotCreated) => Some(Vec::new()),
        _ => None,
    };
    let mut findings = examine_all(project, runs, &cluster_mounts)?;
    warn(project, &findings);
    findings.retain(|finding| finding.is_error);
    Ok(findings)
}

/// What is wrong with `runs`, in the order of the manifest's text.
pub fn run<'a>(project: &Project<'a>, runs: impl IntoIterator<Item = &'a NodeId>) -> Result<Vec<Finding>> {
    examine_all(project, runs, &|_| None)
}

fn examine_all<'a>(
    project: &Project<'a>,
    runs: impl IntoIterator<Item = &'a NodeId>,
    cluster_mounts: &dyn Fn(&Job<'a>) -> Option<Vec<String>>,
) -> Result<Vec<Finding>> {
    let mut copies = Copies::default();
    let mut folders = Folders::default();
    let mut sets = wheels::Sets::default();
    let mut findings = Findings::default();
    for id in runs {
        process::check_interrupt()?;
        let job = Job::of(project.manifest, id)?;
        let mut report = Report { job: &job, cluster_mounts: &|| cluster_mounts(&job), found: Vec::new() };
        let calls = calls::of(&job);
        let installed = if calls.is_empty() { &Ok(None) } else { copies.of(project, &job) };
        examine(project, &mut report, &mut folders, &calls, installed);
        sets.check(project, &mut report);
        findings.add(report);
    }
    Ok(findings.sorted())
}

fn examine(
    project: &Project<'_>,
    report: &mut Report<'_>,
    folders: &mut Folders,
    calls: &[calls::Call],
    installed: &Result<Option<Installed>>,
) {
    let job = report.job;
    hardware::check(report);
    paths::check_output_folder(project, report);
    for (name, expected) in job.spec.expect.iter().flatten() {
        if let Some(near) = metrics::slip_for(name)
            && !job.spec.metrics.contains_key(name)
        {
            let error = error!("MaxText's steps have no `{name}`").at(&expected.place);
            report.add(Check::UnknownKey, false, error.help(format!("did you mean `{near}`?")));
        }
    }
    packages::check(report, &project.lock, calls.iter().any(|call| call.is_sure && call.is_first));
    for step in &calls::with_holes(job).steps {
        if let Program::Script(script) = &*step.program
            && script.to_lowercase().contains("maxtext")
            && let Err(problem) = crate::shell::parse(script)
        {
            let error = error!("its command is not checked: {problem}").at(&step.program.place);
            report.add(Check::Unchecked, false, error.help("see whether `bash -n` takes it"));
        }
    }
    scripts::check(project, report);
    if calls.is_empty() {
        let set = variables::of_settings(job);
        let value = |name: &str| set.get(name).map(String::as_str).or(job.variable(name)).map(str::to_owned);
        flags::check(report, value, &job.spec.steps[0].program.place);
    }
    for call in calls {
        flags::check(report, |name| call.variables.get(name).cloned(), &call.place);
        loads::check(report, call, folders);
        if call.is_open && call.entry.is_trainer() {
            let error = error!("its mesh and batch are not checked, because only its shell knows some of its keys");
            report.add(Check::Unchecked, false, error.at(&call.entry.place).help("set their variables in `env`"));
        }
        let unchecked = match installed {
            Ok(Some(installed)) => {
                config::check_entry(report, call, installed);
                let config = Config::read(report, call, installed);
                keys::check(report, &config, &installed.name);
                mesh::check(report, &config);
                paths::check(report, call, Some(&config));
                tokenizer::check(report, &config);
                folders.check(report, &config);
                packages::check_jax(report, &project.lock, call, installed);
                continue;
            }
            Ok(None) => error!("its keys are not checked, because mxb sees no MaxText in its wheels or sources")
                .help("lock MaxText as a requirement, or copy its checkout into the image"),
            Err(problem) => problem.clone().within("its keys are not checked"),
        };
        paths::check(report, call, None);
        report.add(Check::Unchecked, false, unchecked.at(&call.entry.place));
    }
}
