//! `compile.<run>`: MaxText's own ahead-of-time compilation of the training step, on this CPU and without a network.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::calls::{self, Call};
use super::installed::Installed;
use super::rehearsal;
use crate::digest::{Digest, Fields};
use crate::error;
use crate::error::place::Placed;
use crate::error::{Error, Result};
use crate::manifest::spec::{Compile, MaxText};
use crate::manifest::{Kind, NodeId};
use crate::maxtext::compiler::{self, Refusal, is_left_out, topology};
use crate::maxtext::settings::key_of;
use crate::project::{Known, Project};
use crate::run::job::Job;
use crate::run::maxtext;
use crate::secret::scrub;
use crate::shell::{has_hole, hole};
use crate::system::process;
use crate::text;

pub const KEY_VERSION: &str = "compile/1";

/// What the compiler said. A refusal is kept too, since the same inputs would give it again.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Verdict {
    pub topology: String,
    /// On each device, in bytes.
    pub peak_hbm: Option<u64>,
    pub hbm_limit: Option<u64>,
    /// Its cause, and the next step.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusal: Option<(String, String)>,
}

impl Verdict {
    pub fn into_result(self, project: &Project<'_>, id: &NodeId) -> Result<Self> {
        match self.refusal {
            Some((cause, help)) => Err(Error::new(cause).at(&project.manifest.node(id).place).help(help)),
            None => Ok(self),
        }
    }
}

/// The run's call of the trainer, and the settings and variables that the compiler gets from it.
fn trainer(job: &Job<'_>) -> Result<(Call, IndexMap<String, String>)> {
    job.permit_on_host()?;
    let place = &job.spec.steps[0].program.place;
    let mut trainers = calls::of(job).into_iter().filter(|call| call.entry.is_trainer());
    let (Some(mut call), None) = (trainers.next(), trainers.next()) else {
        let error = error!("{} does not start MaxText's trainer exactly once", job.id).at(place);
        return Err(error.help("give each training its own run, or remove `compile`"));
    };
    let is_secret = |value: &str| job.spec.secrets.keys().any(|name| value.contains(&hole(name)));
    call.variables.retain(|name, value| {
        if is_secret(value) {
            return false;
        }
        match key_of(name) {
            Some(key) => !is_left_out(&key),
            None => matches!(name.as_str(), "LIBTPU_INIT_ARGS" | "XLA_FLAGS") || !has_hole(value),
        }
    });
    let settings = call.settings.iter().filter(|(key, setting)| !is_left_out(key) && !is_secret(&setting.value));
    let settings: IndexMap<String, String> =
        settings.map(|(key, setting)| (key.clone(), setting.value.clone())).collect();
    if call.is_open || settings.values().chain(call.variables.values()).any(|value| has_hole(value)) {
        let error = error!("some arguments or flags of the trainer are known only when {} runs", job.id).at(place);
        return Err(error.help("set their variables in `env`"));
    }
    Ok((call, settings))
}

/// Runs that differ only in their name, output or cluster share one result.
pub fn fields(project: &Project<'_>, id: &NodeId, known: &mut Known<'_>) -> Result<Fields> {
    let (manifest, mut fields) = (project.manifest, Fields::new());
    let spec = manifest.compile(id)?;
    let job = Job::of(manifest, &spec.run)?;
    let (call, settings) = trainer(&job)?;
    fields
        .set("topology", topology(&spec.accelerator))
        .set("slices", spec.slices)
        .set_some("config", call.config.as_deref());
    let own = call.config.iter().flat_map(|config| super::config::host_texts(&job, config));
    fields.set_list("the config's files", own.map(|text| Digest::of(text).short()));
    settings.iter().for_each(|(key, value)| _ = fields.set(format!("maxtext/maxtext.{key}"), value));
    call.variables.iter().for_each(|(name, value)| _ = fields.set(format!("env/env.{name}"), value));
    let copies = job.images.iter().flat_map(|image| &image.copy);
    fields.set_list("copy", copies.map(|copy| format!("{} {:?} {}", copy.source, copy.from, copy.to)));
    for input in manifest.graph.dependencies(id) {
        match input.kind {
            Kind::Wheels => _ = fields.extend(project.wheels(input)?.fields()),
            _ if manifest.node(id).needs.contains(input) => {}
            _ => known.add(&mut fields, &input.to_string(), input),
        }
    }
    Ok(fields)
}

pub fn execute(project: &Project<'_>, id: &NodeId, key: &Digest, known: &Known<'_>) -> Result<Verdict> {
    project.session.store.memo(key, |_| true, || compile(project, id, known))?.into_result(project, id)
}

fn compile(project: &Project<'_>, id: &NodeId, known: &Known<'_>) -> Result<Verdict> {
    let (session, spec) = (project.session, project.manifest.compile(id)?);
    let (job, scratch) = (Job::of(project.manifest, &spec.run)?, session.store.scratch()?);
    let (call, mut settings) = trainer(&job)?;
    let installed = Installed::of(project, &job)?.ok_or_else(|| {
        error!("mxb sees no MaxText in the wheels or sources of {}", job.id).help("lock MaxText, or remove `compile`")
    })?;
    let variables = call.variables.iter();
    let mut environment = rehearsal::environment(project, &job, &call, variables, known, scratch.path())?;
    // Without this, two compilations meet at libtpu's lock file.
    environment.variables.insert("ALLOW_MULTIPLE_LIBTPU_LOAD".to_owned(), "1".to_owned());

    settings.extend(compiler::target(&spec.accelerator, spec.slices));
    let module = Placed { value: installed.trainer.compiler(), place: call.place.clone() };
    let program = MaxText { settings, places: IndexMap::new(), module: Some(module), config: call.config };
    let start = maxtext::on_host(&job, &program, &environment, scratch.path())?;
    environment.variables.extend(start.variables);

    let log = project.state_folder()?.join("compile").join(format!("{}.log", id.name));
    let _permit = session.cpu.acquire()?;
    let _progress =
        session.reporter.progress("Compiling", format!("{} for {}", job.id, spec.accelerator.device_type), None);
    let status = rehearsal::run(&environment, &start.arguments, &log)?;

    let said = String::from_utf8_lossy(&std::fs::read(&log)?).into_owned();
    let shown = log.strip_prefix(&project.manifest.folder).unwrap_or(&log).display().to_string();
    judge(&scrub(&said), status.success(), spec).ok_or_else(|| {
        let last: Vec<String> = said.lines().rev().take(8).map(|line| text::shorten(line, 300)).collect();
        let last: Vec<String> = last.into_iter().rev().collect();
        error!("the compiler {}:\n{}", process::describe_exit(status), last.join("\n"))
            .help(format!("its whole output is in {shown}"))
    })
}

/// `None` for a failure that is not the compiler's verdict, and so may pass.
fn judge(said: &str, has_succeeded: bool, spec: &Compile) -> Option<Verdict> {
    let mut verdict = Verdict {
        topology: topology(&spec.accelerator),
        hbm_limit: spec.accelerator.hbm_bytes(),
        ..Verdict::default()
    };
    if has_succeeded {
        verdict.peak_hbm = compiler::peak_memory(said);
        return Some(verdict);
    }
    let (cause, help) = match compiler::refusal(said)? {
        Refusal::OutOfMemory(cause) => (
            format!("out of memory: {cause}"),
            "lower `per_device_batch_size`, offload or recompute more, or take more chips",
        ),
        Refusal::Unsupported(cause) => (
            cause.to_owned(),
            "change the flag or setting that it names, or pin the libtpu that the recipe was made for",
        ),
        Refusal::Flag(cause) => (cause.to_owned(), "correct or remove the flag"),
    };
    Some(Verdict { refusal: Some((text::shorten(cause.trim(), 600), help.to_owned())), ..verdict })
}
