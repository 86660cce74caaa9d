//! Gets each call's verdict: from the cache, or from one start of the tracer for all calls that share their imports.

use std::path::Path;

use indexmap::{IndexMap, IndexSet};

use super::subject::Subject;
use crate::check::rehearsal;
use crate::digest::Digest;
use crate::error;
use crate::error::place::Placed;
use crate::error::{Error, Result};
use crate::manifest::NodeId;
use crate::manifest::spec::MaxText;
use crate::maxtext::trace::{self, Case, Order, Stage, Verdict};
use crate::project::{Known, Project};
use crate::run::environment::Environment;
use crate::run::maxtext;
use crate::secret::scrub;
use crate::store::files;
use crate::system::mutex::locked;
use crate::system::process;
use crate::text;

const PATIENCE_SECONDS: u32 = 300;
/// Each is a few threads of the tracer.
const MOST_DEVICES: u32 = 4096;
/// Each takes about a gigabyte.
const MOST_AT_ONCE: usize = 8;
/// Tracing loads no runtime of an accelerator, so these are not even downloaded.
const RUNTIMES: [&str; 4] = ["libtpu", "nvidia-", "jax-cuda", "jax-rocm"];

#[derive(Clone)]
pub struct Answer {
    pub verdict: Verdict,
    pub is_cached: bool,
}

/// One for each subject. An error says why it could not be traced.
pub fn answer(project: &Project<'_>, subjects: &[Subject<'_>]) -> Result<Vec<Result<Answer>>> {
    let mut groups: IndexMap<Digest, IndexMap<Digest, &Subject<'_>>> = IndexMap::new();
    for subject in subjects {
        groups.entry(subject.group).or_default().entry(subject.key).or_insert(subject);
    }
    let store = &project.session.store;
    let mut answers = IndexMap::new();
    for (group, members) in groups {
        let _alone = store.lock(&group)?;
        let mut open = Vec::new();
        for (key, subject) in members {
            if let Some(verdict) = store.record(&key) {
                answers.insert(key, Ok(Answer { verdict, is_cached: true }));
            } else if let Err(error) = require_traceable(subject) {
                answers.insert(key, Err(error));
            } else {
                open.push(subject);
            }
        }
        if open.is_empty() {
            continue;
        }
        let verdicts = trace(project, &open).unwrap_or_else(|error| vec![Err(error); open.len()]);
        process::check_interrupt()?;
        for (subject, verdict) in open.into_iter().zip(verdicts) {
            if let Some(verdict) = verdict.as_ref().ok().filter(|verdict| is_lasting(subject, verdict)) {
                store.remember(&subject.key, verdict)?;
            }
            answers.insert(subject.key, verdict.map(|verdict| Answer { verdict, is_cached: false }));
        }
    }
    Ok(subjects.iter().map(|subject| answers[&subject.key].clone()).collect())
}

fn require_traceable(subject: &Subject<'_>) -> Result<()> {
    subject.job.permit_on_host()?;
    let devices = subject.stand_in.devices();
    if devices > MOST_DEVICES {
        let error = error!("it has {devices} devices, and the limit is {MOST_DEVICES}");
        return Err(error.help("trace it with fewer `slices`"));
    }
    Ok(())
}

/// The key does not cover this machine's libraries, or code that the manifest does not declare.
fn is_lasting(subject: &Subject<'_>, verdict: &Verdict) -> bool {
    subject.call.is_sure
        && verdict.failure.as_ref().is_none_or(|failure| failure.is_certain && failure.stage != Stage::Tokenizer)
}

fn without_runtimes<'a>(project: &Project<'a>) -> Project<'a> {
    let mut lock = project.lock.clone();
    for wheels in lock.wheels.values_mut() {
        wheels.packages.retain(|package| !RUNTIMES.iter().any(|start| package.name.starts_with(start)));
    }
    let slim = Project::new(project.workspace, lock);
    locked(&slim.scanned).clone_from(&locked(&project.scanned));
    slim
}

fn trace(project: &Project<'_>, subjects: &[&Subject<'_>]) -> Result<Vec<Result<Verdict>>> {
    let session = project.session;
    let first = subjects[0];
    let scratch = session.store.scratch()?;
    let identity_of = |id: &NodeId| first.sources.get(id).copied().map(Into::into);
    let mut environment = rehearsal::environment(
        &without_runtimes(project),
        first.job,
        &first.call,
        first.shared_variables.iter(),
        &Known::new(&identity_of),
        scratch.path(),
    )?;
    // The image's own are among each call's.
    environment.variables.retain(|name, _| !first.own_variables.contains_key(name));
    environment.variables.insert("JAX_ENABLE_COMPILATION_CACHE".to_owned(), "false".to_owned());

    let mut cases = Vec::new();
    for (position, subject) in subjects.iter().enumerate() {
        cases.push(case_of(subject, &environment, &scratch.path().join(position.to_string()))?);
    }
    let order = Order { cases, jobs: session.cpu.size().min(MOST_AT_ONCE), patience: PATIENCE_SECONDS };
    let command = trace::install(&scratch.path().join("tracer"), &order)?;
    let runs: IndexSet<String> = subjects.iter().map(|subject| subject.job.id.to_string()).collect();
    let _progress = session.reporter.progress("Tracing", text::list(&Vec::from_iter(runs), 3), None);
    let shared_log = scratch.path().join("imports.log");
    rehearsal::run(&environment, &command, &shared_log)?;

    let read = |path: &Path| String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned();
    let said_on_import = read(&shared_log);
    let mut verdicts = Vec::new();
    for (subject, case) in subjects.iter().zip(&order.cases) {
        let said = said_on_import.clone() + &read(&case.log);
        let log = project.state_folder()?.join("trace").join(format!("{}.log", subject.job.id.name));
        files::write(&log, scrub(&said).as_bytes())?;
        let shown = log.strip_prefix(&project.manifest.folder).unwrap_or(&log);
        verdicts.push(files::read_json(&case.verdict).ok_or_else(|| cut_short(&said, shown)));
    }
    Ok(verdicts)
}

fn cut_short(said: &str, log: &Path) -> Error {
    let last = scrub(said.lines().next_back().unwrap_or("nothing")).into_owned();
    let error = error!("the tracer ended early, and last said: {}", text::shorten(&last, 200));
    error.help(format!("its whole output is in {}", log.display()))
}

/// `files` is the stem of the paths that the case may write.
fn case_of(subject: &Subject<'_>, environment: &Environment, files: &Path) -> Result<Case> {
    let call = &subject.call;
    let program = MaxText {
        settings: subject.settings.clone(),
        places: IndexMap::new(),
        module: Some(Placed { value: subject.module.clone(), place: call.place.clone() }),
        config: call.config.clone(),
    };
    let start = maxtext::on_host(subject.job, &program, environment, files)?;
    let arguments = start.arguments.into_iter().skip_while(|word| *word != subject.module).skip(1).collect();
    let variables = subject.own_variables.iter().map(|(name, value)| (name.clone(), environment.translate(value)));
    Ok(Case {
        module: subject.module.clone(),
        compiler: subject.compiler.clone(),
        depth: subject.depth,
        arguments,
        variables: variables.collect(),
        hardware: subject.stand_in.clone(),
        verdict: files.with_extension("json"),
        log: files.with_extension("log"),
    })
}
