//! A job as processes of this machine.

use std::io::{PipeReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::Signal;

use super::environment::Environment;
use super::isolate;
use super::job::Job;
use super::launch::{self, Call};
use super::maxtext::{self, Layout};
use super::record::{History, Record};
use super::supervise::{self, Exit, Process};
use super::variables::{self, Variables};
use crate::base::error::Result;
use crate::base::mutex::locked;
use crate::base::process::{self, Running, Target};
use crate::error;
use crate::manifest::spec::MaxText;
use crate::project::{Known, Project};
use crate::store::files;

pub fn execute(project: &Project<'_>, job: &Job<'_>, record: Record, known: &Known<'_>) -> Result<Record> {
    let folder = History::of(project.manifest, job.id).folder(record.attempt);
    let staging = Staging(folder.join("sources"));
    let mut environment = Environment::prepare(project, job.id, known, &staging.0)?;
    let output = folder.join("output");
    environment.set("MXB_OUTPUT_DIR", &output);
    environment.variables.insert("MXB_RUN_NAME".to_owned(), job.id.name.clone());
    let translate = |text: &str| environment.translate(text);
    let call = launch::compose(job.spec, translate, |call| start_maxtext(job, call, &environment, &output))?;
    environment.variables.extend(call.variables);
    files::create_folder(&output)?;
    let is_group = job.hosts() > 1;
    let _turn = (is_group && job.spec.network).then(|| supervise::take_ports(project, job)).transpose()?;
    let explain = |error: crate::base::error::Error| {
        let denied = !job.spec.network && isolate::was_denied(&error);
        let help = "a list is the program and its arguments; for a shell's syntax, give one string";
        error.at(&job.spec.steps[0].program.place).help(if denied { isolate::HELP } else { help })
    };
    // Processes of one job are isolated together, not from each other.
    let shared = (is_group && !job.spec.network).then(isolate::Shared::new).transpose().map_err(explain)?;
    environment.network |= shared.is_some();
    let start = |index: u32| {
        let mut command = environment.command(&call.arguments)?;
        shared.iter().try_for_each(|shared| shared.admit(&mut command))?;
        command.envs(variables::of_process(job, index));
        Child::start(command).map_err(explain)
    };
    supervise::supervise(project, job, record, || (0..job.hosts()).map(start).collect())
}

pub fn start_maxtext(job: &Job<'_>, call: &MaxText, environment: &Environment, output: &Path) -> Result<Call> {
    let search_path = environment.variables.get("PYTHONPATH").cloned().unwrap_or_default();
    let importable: Vec<PathBuf> =
        search_path.split(':').filter(|part| !part.is_empty()).map(|part| environment.folder.join(part)).collect();
    let needed = environment.variables.iter().filter(|(name, _)| name.starts_with("MXB_SOURCE_"));
    let sources = environment.mapped.iter().map(|(_, path)| path.clone()).chain(needed.map(|(_, path)| path.into()));
    let roots = importable.iter().cloned().chain(sources.flat_map(|root| [root.join("src"), root]));
    let roots: Vec<String> =
        roots.chain(environment.site_packages.clone()).map(|root| root.display().to_string()).collect();
    let layout =
        Layout::find(&roots, |path| Some(PathBuf::from(path)).filter(|path| path.is_file())).ok_or_else(|| {
            error!("MaxText is in neither the wheels nor the sources of this run")
                .help("add \"maxtext[tpu]\" to `requirements`, or copy a MaxText checkout into the image")
        })?;
    let mut variables = Variables::new();
    if !importable.iter().chain(&environment.site_packages).any(|root| *root == Path::new(&layout.root)) {
        variables
            .insert("PYTHONPATH".to_owned(), format!("{}:{search_path}", layout.root).trim_end_matches(':').to_owned());
    }
    // This keeps a folder named `maxtext` beside the manifest from shadowing the locked one.
    if layout.is_module && !environment.variables.contains_key("PYTHONSAFEPATH") {
        variables.insert("PYTHONSAFEPATH".to_owned(), "1".to_owned());
    }
    let mut call = call.clone();
    call.settings
        .values_mut()
        .chain(call.config.as_mut().map(|config| &mut config.value))
        .for_each(|value| *value = environment.translate(value));
    // A config that is named as from the image's working folder is inside the checkout.
    if let Some(config) =
        call.config.as_mut().map(|config| &mut config.value).filter(|config| !environment.folder.join(config).exists())
    {
        let places = Path::new(&layout.root).ancestors().take(2).map(|root| root.join(&*config));
        *config =
            places.into_iter().find(|path| path.exists()).map_or(config.clone(), |path| path.display().to_string());
    }
    let settings = maxtext::settings(job, &call, &output.display().to_string());
    Ok(Call { arguments: [vec!["python".to_owned()], layout.start(&call)?, settings].concat(), variables })
}

/// Copied sources, which last as long as the run, as they would in a container.
struct Staging(PathBuf);

impl Drop for Staging {
    fn drop(&mut self) {
        let _ = files::remove_folder(&self.0);
    }
}

struct Child {
    running: Mutex<Running>,
    group: Target,
    pipe: PipeReader,
    is_stopping: AtomicBool,
    has_ended: AtomicBool,
}

impl Child {
    fn start(mut command: Command) -> Result<Self> {
        // One pipe for both streams keeps their lines in order.
        let (pipe, writer) = std::io::pipe()?;
        let running = Running::start_group(command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer))?;
        Ok(Self {
            group: running.target,
            running: Mutex::new(running),
            pipe,
            is_stopping: false.into(),
            has_ended: false.into(),
        })
    }

    /// Reads what the child wrote up to its end. A daemon that it started may go on writing for ever.
    fn drain(&self, mut output: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        use rustix::event::{PollFd, PollFlags, Timespec, poll};
        let (patience, mut buffer) = (Timespec { tv_sec: 0, tv_nsec: 100_000_000 }, vec![0; 64 << 10]);
        let (mut pipe, mut is_bounded) = ((&self.pipe).take(u64::MAX), false);
        loop {
            if !is_bounded && self.has_ended.load(Ordering::SeqCst) {
                pipe.set_limit(rustix::io::ioctl_fionread(&self.pipe)?);
                is_bounded = true;
            } else if is_bounded
                || poll(&mut [PollFd::new(&self.pipe, PollFlags::IN)], Some(&patience)).is_ok_and(|ready| ready > 0)
            {
                match pipe.read(&mut buffer)? {
                    0 => return Ok(()),
                    count => output(&buffer[..count])?,
                }
            }
        }
    }
}

impl Process for Child {
    fn follow(&self, output: &mut (dyn FnMut(usize, &[u8]) -> Result<()> + Send)) -> Result<Exit> {
        std::thread::scope(|scope| {
            let reading =
                scope.spawn(|| self.drain(|piece| output(0, piece)).inspect_err(|_| self.signal(Signal::KILL)));
            let status = locked(&self.running).wait_for_group(|| self.is_stopping.load(Ordering::SeqCst));
            self.has_ended.store(true, Ordering::SeqCst);
            let status = reading.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(status)?;
            Ok(Exit { code: process::exit_code(status), description: process::describe_exit(status) })
        })
    }

    fn signal(&self, signal: Signal) {
        self.is_stopping.store(true, Ordering::SeqCst);
        // Ctrl-C has sent its own SIGTERM, and a second one would cut a handler short.
        if !self.has_ended.load(Ordering::SeqCst) && (signal == Signal::KILL || !process::interrupted()) {
            self.group.signal(signal);
        }
    }
}
