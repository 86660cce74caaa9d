//! `mxb exec`: a command takes this process's place, and so has its terminal, its signals and its exit code.

mod checkpoints;

use std::collections::HashMap;
use std::convert::Infallible;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

use super::lock;
use crate::digest::Digest;
use crate::error;
use crate::error::{Class, Error, Result};
use crate::manifest::reference::Reference;
use crate::manifest::{Kind, Manifest, NodeId, Selection};
use crate::output::Location;
use crate::plan::{Planner, Purpose, Repeats};
use crate::project::{Known, Project, Workspace};
use crate::run::backend::Clusters;
use crate::run::environment::{Environment, User};
use crate::run::history::History;
use crate::run::job::Job;
use crate::run::outputs::Folders;
use crate::run::reads::{self, Read, Values};
use crate::run::{isolate, launch, maxtext, undeclared};
use crate::store::files;
use crate::text;

/// In a staging folder: a symlink to the folder of [`Values::links`].
const LINKS: &str = "links";

/// Without `words`, the target is a run, and its own program starts.
pub fn exec(workspace: &Workspace<'_>, target: Option<&str>, words: &[String], locked: bool) -> Result<Infallible> {
    let session = workspace.session;
    let id = find_target(workspace.manifest, target, words).map_err(|error| error.class(Class::Misuse))?;
    let selection = workspace.manifest.select_ids(vec![id.clone()])?;
    let project = lock::refresh(workspace, &selection.nodes, locked)?;
    // Only sources and wheels are needed: no image is built, and no other run starts.
    let digests = scan_sources(&project, &selection)?;
    let staging = staging_folder(&project.state_folder()?.join("exec"));
    let identity_of = |id: &NodeId| digests.get(id).copied().map(Into::into);
    let known = Known::new(&identity_of);
    let mut environment;
    let mut words = words.to_vec();
    if id.kind == Kind::Run {
        let written = Job::of(project.manifest, &id)?;
        let mut spec = written.spec.with_values(&values(&project, &selection, &written, words.is_empty(), &staging)?);
        if words.is_empty() {
            checkpoints::require_redirected(&written)?;
            spec = checkpoints::redirect(&written, spec, &staging.join("output"));
        }
        let job = written.with(&spec);
        environment = Environment::of_job(&project, &job, User::Caller, &known, &staging.join("sources"))?;
        words = words.iter().map(|word| environment.translate(word)).collect();
        if words.is_empty() {
            words = own_program(&project, job, &mut environment, &staging.join("output"))?;
        }
    } else {
        environment = Environment::prepare(&project, &id, User::Caller, &known, &staging.join("sources"))?;
        environment.folder = session.host.folder.clone();
        words = words.iter().map(|word| environment.translate(word)).collect();
    }
    if !environment.network {
        // Only a process with one thread can enter a user namespace, and this one has several by now.
        let own = session.host.executable.display().to_string();
        words.splice(..0, [own, "exec-isolated".to_owned(), "--".to_owned()]);
        environment.network = true;
    }
    let mut command = environment.command(&words)?;
    session.store.keep_across_exec();
    if let Some(python) = &environment.python {
        python.keep_across_exec()?;
    }
    Err(replace_process(&mut command))
}

/// The digest of each selected source.
pub(super) fn scan_sources<'a>(project: &Project<'_>, selection: &'a Selection) -> Result<HashMap<&'a NodeId, Digest>> {
    let mut digests = HashMap::new();
    for source in selection.nodes.iter().filter(|id| id.kind == Kind::Source) {
        let tree = project.source(source)?.scan()?;
        let digest = tree.digest();
        tree.save(&project.session.store, digest)?;
        digests.insert(source, digest);
    }
    Ok(digests)
}

/// The run's command line as `apply` would start it, but for one host and with a scratch folder for its `output`.
fn own_program(
    project: &Project<'_>,
    mut job: Job<'_>,
    environment: &mut Environment,
    output: &Path,
) -> Result<Vec<String>> {
    let reporter = project.session.reporter;
    job.permit_on_host()?;
    let history = History::of(job.manifest, job.id);
    let writes_in_project = job.spec.may_write_anywhere() || !job.spec.fixed_outputs().is_empty();
    if writes_in_project && let Some(other) = history.attended()? {
        let error = error!("attempt {} of {} is running, and both would write the same files", other.attempt, job.id);
        return Err(error.help(format!("wait for it, or stop it with `mxb cancel {}`", job.id)));
    }
    undeclared::note_exec(&job)?;
    if job.hosts() > 1 {
        reporter.note(format!("{} has {} hosts, and a terminal serves one; it starts alone", job.id, job.hosts()));
        job.slices = 1;
        job.hosts_per_slice = 1;
    }
    files::create_folder(output)?;
    reporter.note(format!("this leaves no record, and its output is in {} until the next `exec`", output.display()));
    environment.set("MXB_OUTPUT_DIR", output);
    environment.variables.insert("MXB_RUN_NAME".to_owned(), job.own_name());
    let translate = |text: &str| environment.translate(text);
    let call = launch::compose(job.spec, translate, |call| maxtext::on_host(&job, call, environment, output))?;
    environment.variables.extend(call.variables);
    Ok(call.arguments)
}

/// The value of each of a run's references. Unless `needs_all`, only those in its `env` have to be known.
fn values<'a>(
    project: &'a Project<'a>,
    selection: &'a Selection,
    job: &Job<'a>,
    needs_all: bool,
    staging: &Path,
) -> Result<Vec<String>> {
    let is_needed = |reference: &Reference| {
        needs_all || job.spec.env.values().any(|value| value.contains(&reference.placeholder()))
    };
    let mut values = vec![String::new(); job.spec.references.len()];
    if !job.spec.references.iter().any(is_needed) {
        return Ok(values);
    }
    let mut found = Vec::new();
    Planner::new(project, Purpose::Keys).visit(selection, &Repeats::default(), |id, _, known| {
        if id == job.id {
            found = reads::of(job, known)?;
        }
        Ok(())
    })?;
    let folders = Folders { project, backends: &Clusters, run: job.id };
    let mut reads = Vec::new();
    for (reference, read) in job.spec.references.iter().zip(found).filter(|(reference, _)| is_needed(reference)) {
        let here = |folder: PathBuf, digest: Digest| Read::Folder { location: Location::Here(folder), digest };
        reads.push(match read {
            Read::Number(_) => read,
            Read::Folder { location, digest } => here(folders.fetch(&location, &digest)?, digest),
            Read::Data { digest, .. } => here(project.data(&reference.node)?.fetch()?.folder, digest),
            Read::Awaits(id) => return Err(reads::still_to_run(&id).at(&reference.place)),
        });
    }
    let Values { texts, links } = Values::of(project.manifest, &reads)?;
    if let Some(links) = links {
        files::symlink(&links.keep().to_string_lossy(), &staging.join(LINKS))?;
    }
    let needed = values.iter_mut().zip(&job.spec.references).filter(|(_, reference)| is_needed(reference));
    for ((value, _), text) in needed.zip(texts) {
        *value = text;
    }
    Ok(values)
}

/// Leaves the network, and becomes the command. Nothing before this may start a thread.
pub fn exec_isolated(words: &[String]) -> Result<Infallible> {
    let (program, arguments) = words.split_first().ok_or_else(|| error!("the command is empty"))?;
    let mut command = Command::new(program);
    isolate::without_network(command.args(arguments))?;
    let error = replace_process(&mut command);
    Err(if isolate::was_denied(&error) { error.help(isolate::help()) } else { error })
}

fn replace_process(command: &mut Command) -> Error {
    Error::from(command.exec())
        .within(format!("cannot start `{}`", command.get_program().display()))
        .help("write `mxb exec [TARGET] -- PROGRAM ARGUMENT…`")
}

/// A folder for this process's copy of the sources. Nothing of `mxb` outlives the command, so the next `exec` removes it.
fn staging_folder(parent: &Path) -> PathBuf {
    for entry in std::fs::read_dir(parent).into_iter().flatten().flatten() {
        let owner = entry.file_name().to_str().and_then(|name| Pid::from_raw(name.parse::<i32>().ok()?.max(0)));
        if owner.is_none_or(|owner| test_kill_process(owner) == Err(Errno::SRCH)) {
            // Another `exec` may be removing it too.
            if let Ok(links) = entry.path().join(LINKS).read_link() {
                reads::remove_links(&links);
            }
            let _ = files::remove_folder(&entry.path());
        }
    }
    let own = parent.join(std::process::id().to_string());
    // An earlier process may have had the same number.
    let _ = files::remove_folder(&own);
    own
}

/// The node whose environment is meant.
fn find_target(manifest: &Manifest, target: Option<&str>, words: &[String]) -> Result<NodeId> {
    let has_environment = |id: &NodeId| match id.kind {
        Kind::Run => true,
        Kind::Wheels | Kind::Image => !words.is_empty(),
        _ => false,
    };
    let all = manifest.graph.order();
    let mut found = match target {
        Some(target) if words.is_empty() => manifest.find(target).unwrap_or_default(),
        Some(target) => manifest.find(target)?,
        None => all.iter().filter(|id| id.kind == Kind::Wheels).cloned().collect(),
    };
    found.retain(has_environment);
    if let [id] = &found[..] {
        return Ok(id.clone());
    }
    let error = if words.is_empty() {
        let program = target.filter(|target| manifest.find(target).is_err()).unwrap_or("COMMAND");
        error!("`exec` needs one run to start, or a command after `--`, as in `mxb exec -- {program}`")
    } else {
        error!("`exec` needs one set of wheels, image or run, as in `mxb exec TARGET -- COMMAND`")
    };
    let choices = all.iter().filter(|id| has_environment(id)).map(ToString::to_string);
    Err(error.help(text::suggest(target.unwrap_or_default(), choices)))
}
