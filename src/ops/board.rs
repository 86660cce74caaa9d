//! `mxb board`: finds the folders with runs' event files, and runs TensorBoard on them until it is stopped.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;
use walkdir::WalkDir;

use super::best::Chosen;
use super::status;
use crate::error;
use crate::error::{Class, Context, Result};
use crate::lockfile::Lock;
use crate::manifest::NodeId;
use crate::maxtext::settings::{OUTPUT_DIRECTORY, RUN_NAME};
use crate::maxtext::tiers::Tiers;
use crate::output::Location;
use crate::project::Project;
use crate::python::environment::{Held, Scrutiny};
use crate::run::attempts::Attempts;
use crate::run::environment;
use crate::run::job::Job;
use crate::run::record::Record;
use crate::run::{keyed_steps, output_folder, own_checkpoints};
use crate::store::files;
use crate::system::process::{self, Running};
use crate::text;

const PROGRAM: &str = "tensorboard";
/// Linux takes no argument above 128 KiB.
const LONGEST_LIST: usize = 120 << 10;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Folder {
    Here(PathBuf),
    /// Such as `gs://bucket/prefix`.
    Url(String),
}

pub struct Address<'a> {
    pub host: &'a str,
    /// Without one, TensorBoard takes the first free port from 6006.
    pub port: Option<u16>,
}

pub fn serve(attempts: &Attempts<'_>, chosen: &Chosen, on: Option<&str>, address: &Address<'_>) -> Result<()> {
    let project = attempts.project;
    let session = project.session;
    let folders = find_folders(attempts, chosen, on)?;
    let in_buckets = folders.keys().any(|folder| matches!(folder, Folder::Url(_)));
    if in_buckets && session.http.offline {
        return Err(error!("TensorBoard would read a bucket").help("leave out --offline, or name runs of this machine"));
    }
    let (mut command, _python) = program(project, folders.values().flatten().copied().collect())?;
    let links = TempDir::with_prefix_in("mxb-", "/tmp")?;
    command.arg(format!("--logdir_spec={}", list(&folders, links.path())?)).arg(format!("--host={}", address.host));
    command.args(address.port.map(|port| format!("--port={port}")));
    let names: Vec<String> = folders.values().flatten().map(|id| id.name.to_string()).collect();
    session.reporter.status("Starting", format!("TensorBoard on {}; Ctrl-C ends it", text::list(&names, 5)));
    let status = Running::start_group(command.stdin(Stdio::null()))?.wait()?;
    if status.success() || process::interrupted() {
        return Ok(());
    }
    let help = if in_buckets {
        "see its message above; to read a bucket it needs the package gcsfs, and application default credentials"
    } else {
        "see its message above; if its port is taken, pass another with --port"
    };
    Err(error!("TensorBoard {}", process::describe_exit(status)).help(help))
}

/// Each folder, with the runs that write to it.
fn find_folders<'a>(
    attempts: &Attempts<'a>,
    chosen: &'a Chosen,
    on: Option<&str>,
) -> Result<BTreeMap<Folder, Vec<&'a NodeId>>> {
    let project = attempts.project;
    let rows = status::last_attempts(attempts, &chosen.runs, on)?;
    let present = status::present(project.workspace, &rows);
    let mut folders = BTreeMap::<Folder, Vec<&NodeId>>::new();
    let mut silent = Vec::new();
    for row in &rows {
        let id = row.id;
        let Some(record) = chosen.records.get(id).or(row.attempt().map(|attempt| &attempt.record)) else { continue };
        let mut own = match folders_of(&Job::of(project.manifest, id)?, record) {
            Ok(own) => own,
            Err(error) => {
                project.session.reporter.cautions(&[error.within(format!("{id} is left out"))]);
                continue;
            }
        };
        // A run that is under way may write its first event later.
        own.retain(|folder| record.is_running() || may_have_events(folder));
        if own.is_empty() {
            silent.push(id.to_string());
        } else if present.has_outdated(id, record) == Some(true) {
            project.session.reporter.warn(format!("{id} is outdated, so its curves are of earlier settings"));
        }
        for folder in own {
            folders.entry(folder).or_default().push(id);
        }
    }
    if !silent.is_empty() {
        project.session.reporter.note(format!("there are no event files of {}", text::list(&silent, 5)));
    }
    if folders.is_empty() {
        let help = "start a run with `mxb apply`; MaxText writes events unless `enable_tensorboard` is off, \
                    and any other program can write them below $MXB_OUTPUT_DIR";
        return Err(error!("none of these runs has anything for TensorBoard").help(help));
    }
    Ok(folders)
}

fn may_have_events(folder: &Folder) -> bool {
    let Folder::Here(path) = folder else { return true };
    WalkDir::new(path).into_iter().flatten().any(|entry| entry.file_name().to_string_lossy().contains("tfevents"))
}

/// By the settings that the attempt had, which may not be today's.
fn folders_of(job: &Job<'_>, record: &Record) -> Result<BTreeSet<Folder>> {
    let mut folders = BTreeSet::new();
    for step in keyed_steps::read(&record.fields) {
        let get = |key: &str| step.setting(key).map(|value| value.trim_matches(['\'', '"']));
        let is_maxtext = step.command.is_none();
        // MaxText's own folder spares TensorBoard the checkpoints, and the other runs below a shared directory.
        let run_name = get(RUN_NAME).or(is_maxtext.then_some(&job.id.name));
        let may_be_renamed = Tiers::of(get) == Some(Tiers::Replicated);
        let inner =
            run_name.filter(|name| !name.contains("${") && !may_be_renamed).map(|name| format!("{name}/{PROGRAM}"));
        folders.insert(match get(OUTPUT_DIRECTORY) {
            Some(directory) => named_folder(job, record, directory, inner.as_deref())?,
            None => in_output(job, record, inner.as_deref().filter(|_| is_maxtext))?,
        });
    }
    // A command's folder may hold that of a MaxText step, whose curves would then be drawn twice.
    if let Ok(whole) = in_output(job, record, None)
        && folders.contains(&whole)
    {
        folders.retain(|folder| *folder == whole || !is_inside(folder, &whole));
    }
    Ok(folders)
}

fn is_inside(folder: &Folder, outer: &Folder) -> bool {
    match (folder, outer) {
        (Folder::Here(path), Folder::Here(outer)) => path.starts_with(outer),
        (Folder::Url(url), Folder::Url(outer)) => text::is_below(url, outer),
        _ => false,
    }
}

fn in_output(job: &Job<'_>, record: &Record, inner: Option<&str>) -> Result<Folder> {
    let id = job.id;
    let Some(mut location) = output_folder::of(job.manifest, id, record) else {
        return Err(error!("its files stay in its pods").help(format!("give `cluster.{}` `outputs`", record.cluster)));
    };
    if let Some(inner) = inner {
        location = location.join(inner);
    }
    match location {
        Location::Here(path) => Ok(Folder::Here(job.manifest.folder.join(path))),
        Location::Bucket { .. } => Ok(Folder::Url(location.to_string())),
        Location::Storage { .. } | Location::Host { .. } => Err(error!("only its cluster can read {location}")
            .help(format!("copy it with `mxb outputs {id} --to DIR`, and run `tensorboard --logdir DIR`"))),
    }
}

fn named_folder(job: &Job<'_>, record: &Record, directory: &str, inner: Option<&str>) -> Result<Folder> {
    let help = format!("remove `{OUTPUT_DIRECTORY}`, or start `tensorboard --logdir` on that folder yourself");
    if directory.contains("${") {
        return Err(error!("`{directory}` is filled in only when it runs").help(help));
    }
    let mut path = directory.trim_end_matches('/').to_owned();
    path.extend(inner.map(|inner| format!("/{inner}")));
    if path.contains("://") {
        return Ok(Folder::Url(path));
    }
    match own_checkpoints::path_here(job, &path) {
        Some(here) if !record.place().is_remote() => Ok(Folder::Here(here)),
        _ => Err(error!("{path} is not on this machine").help(help)),
    }
}

/// TensorBoard's `NAME:FOLDER,…`. It has no quotes, so a path with a comma is given as a symlink in `links`.
fn list(folders: &BTreeMap<Folder, Vec<&NodeId>>, links: &Path) -> Result<String> {
    let mut entries = Vec::new();
    let mut uses = BTreeMap::<String, usize>::new();
    for (folder, runs) in folders {
        let mut name = runs.iter().map(|id| id.name.as_str()).collect::<Vec<_>>().join("+");
        let count = *uses.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1);
        if count > 1 {
            name = format!("{name}#{count}");
        }
        let place = match folder {
            Folder::Url(url) if url.contains(',') => {
                return Err(error!("TensorBoard cannot be given {url}, which has a comma").help("leave that run out"));
            }
            Folder::Url(url) => url.clone(),
            Folder::Here(path) if path.to_string_lossy().contains(',') => {
                let link = links.join(entries.len().to_string());
                files::symlink(&path.display().to_string(), &link)?;
                link.display().to_string()
            }
            Folder::Here(path) => path.display().to_string(),
        };
        entries.push(format!("{name}:{place}"));
    }
    let list = entries.join(",");
    if list.len() > LONGEST_LIST {
        let error = error!("{} are too many for one TensorBoard", text::count(entries.len(), "run"));
        return Err(error.help("name fewer, as with a glob").class(Class::Misuse));
    }
    Ok(list)
}

/// That of the first run whose locked wheels have it and can run here, or else the one on `PATH`.
fn program(unlocked: &Project<'_>, runs: Vec<&NodeId>) -> Result<(Command, Option<Held>)> {
    let session = unlocked.session;
    let project = Project::new(unlocked.workspace, Lock::read(&unlocked.manifest.lockfile).unwrap_or_default());
    let mut tried = BTreeSet::new();
    for id in runs {
        let Some(wheels) = Job::of(project.manifest, id)?.wheels() else { continue };
        let has_it =
            project.lock.wheels.get(wheels.name.as_str()).is_some_and(|locked| locked.package(PROGRAM).is_some());
        if !has_it || !tried.insert(wheels) {
            continue;
        }
        let installed = project.wheels(wheels).and_then(|wheels| wheels.environment(&[], Scrutiny::EveryFile));
        match installed.context(|| wheels) {
            Ok(python) => {
                let mut command = Command::new(python.prefix().join("bin").join(PROGRAM));
                command.env_remove("PYTHONPATH").env_remove("PYTHONHOME").env("PYTHONNOUSERSITE", "1");
                command.env("PYTHONPYCACHEPREFIX", environment::bytecode::prepare(&project, Some(&python))?);
                python.share_with(&mut command);
                return Ok((command, Some(python)));
            }
            Err(error) if error.is(Class::Interrupted) => return Err(error),
            Err(error) => session.reporter.warn(format!("the locked TensorBoard is not used: {error}")),
        }
    }
    let is_program =
        |path: &PathBuf| path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0);
    let folders = session.host.variable("PATH").unwrap_or_default().split(':').filter(|folder| !folder.is_empty());
    let found = folders.map(|folder| Path::new(folder).join(PROGRAM)).find(is_program);
    found.map(|path| (Command::new(path), None)).ok_or_else(|| {
        error!("TensorBoard is neither in the locked wheels of these runs nor on PATH")
            .help("install it with `uv tool install tensorboard --with gcsfs`, which repeats no run")
    })
}
