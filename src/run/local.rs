//! Starts a run's process, follows its output, and records how it ended.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{ExitStatus, Stdio};

use jiff::Timestamp;

use super::environment::Environment;
use super::metrics::Step;
use super::record::{self, History, Record, State};
use super::{isolate, maxtext};
use crate::base::digest::{Digest, Fields};
use crate::base::error::{Context, Error, Result};
use crate::base::process::{self, Running};
use crate::base::secret::scrub;
use crate::base::text;
use crate::error;
use crate::manifest::NodeId;
use crate::manifest::spec::{Program, RunSpec};
use crate::project::{Known, Project};
use crate::store::files;

/// A longer line is cut into pieces, so that memory stays bounded.
const LONGEST_LINE: u64 = 1 << 20;
const LINES_IN_ERROR: usize = 10;

/// The caller holds the run's lock.
pub fn execute(
    project: &Project<'_>,
    id: &NodeId,
    key: Digest,
    inputs: Digest,
    fields: &Fields,
    known: &Known<'_>,
) -> Result<Record> {
    let (spec, history) = (project.manifest.run(id)?, History::of(project.manifest, id));
    let attempt = history.next_attempt();
    let folder = history.folder(attempt);
    let staging = Staging(folder.join("sources"));
    let mut environment = Environment::prepare(project, id, known, &staging.0)?;
    let output = folder.join("output");
    environment.set("MXB_OUTPUT_DIR", &output);
    environment.variables.insert("MXB_RUN_NAME".to_owned(), id.name.clone());
    let arguments = match &*spec.program {
        Program::Arguments(arguments) => arguments.iter().map(|argument| environment.translate(argument)).collect(),
        Program::Script(script) => ["bash", "-e", "-o", "pipefail", "-c", script].map(str::to_owned).to_vec(),
        Program::MaxText(config) => maxtext::arguments(&mut environment, config, &id.name, &output)
            .map_err(|error| error.at(&spec.program.place))?,
    };
    files::create_folder(&output)?;
    let mut record = Record {
        format: record::FORMAT,
        key,
        inputs,
        attempt,
        state: State::Running,
        started: Timestamp::now(),
        finished: None,
        exit_code: None,
        steps: 0,
        first_step: None,
        last_step: None,
        fields: fields.clone(),
    };
    let mut follower = Follower::new(project, id, &folder)?;
    history.save(&record)?;
    project.session.reporter.status("Running", id);
    let ended = supervise(&environment, &arguments, spec, &mut follower, &mut record);
    (record.finished, record.exit_code) =
        (Some(Timestamp::now()), ended.as_ref().ok().map(|status| process::exit_code(*status)));
    // A program that tidies up after SIGTERM may exit with 0, but it has not finished its work.
    record.state = match &ended {
        _ if process::interrupted() => State::Interrupted,
        Ok(status) if status.success() => State::Succeeded,
        _ => State::Failed,
    };
    history.save(&record)?;
    match (record.state, ended?) {
        (State::Succeeded, _) => Ok(record),
        (State::Interrupted, _) => Err(Error::interrupted()),
        (_, status) => {
            let last: String = follower.last_lines.iter().map(|line| format!("\n  {line}")).collect();
            let after = if last.is_empty() { "" } else { ", after printing:" };
            Err(error!("it {}{after}{last}", process::describe_exit(status))
                .help(format!("see the whole log with `mxb logs {id}`")))
        }
    }
}

/// Copied sources, which last as long as the run, as they would in a container.
struct Staging(std::path::PathBuf);

impl Drop for Staging {
    fn drop(&mut self) {
        let _ = files::remove_folder(&self.0);
    }
}

fn supervise(
    environment: &Environment,
    arguments: &[String],
    spec: &RunSpec,
    follower: &mut Follower<'_>,
    record: &mut Record,
) -> Result<ExitStatus> {
    // One pipe for both streams keeps their lines in order.
    let (reader, writer) = std::io::pipe()?;
    let mut command = environment.command(arguments)?;
    command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
    let mut running = Running::start_group(&mut command).map_err(|error| {
        let denied = !spec.network && isolate::was_denied(&error);
        error.at(&spec.program.place).help(if denied {
            isolate::HELP
        } else {
            "a list is the program and its arguments; for a shell's syntax, give one string"
        })
    })?;
    drop(command);
    let ended = std::sync::atomic::AtomicBool::new(false);
    std::thread::scope(|scope| {
        let following = scope.spawn(|| follower.follow(UntilEnded { pipe: reader, ended: &ended, left: None }, record));
        let status = running.wait();
        ended.store(true, std::sync::atomic::Ordering::SeqCst);
        following.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(status)
    })
}

/// Reads what a run wrote to a pipe up to its end. A daemon that the run started may go on writing for ever.
struct UntilEnded<'a> {
    pipe: std::io::PipeReader,
    ended: &'a std::sync::atomic::AtomicBool,
    /// Once the run has ended, how much of what the pipe held then is still unread.
    left: Option<u64>,
}

impl Read for UntilEnded<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        use rustix::event::{PollFd, PollFlags, Timespec, poll};
        loop {
            if let Some(left) = &mut self.left {
                let count = (&self.pipe).take(*left).read(buffer)?;
                *left -= count as u64;
                return Ok(count);
            }
            let patience = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
            if self.ended.load(std::sync::atomic::Ordering::SeqCst) {
                self.left = Some(rustix::io::ioctl_fionread(&self.pipe)?);
            } else if poll(&mut [PollFd::new(&self.pipe, PollFlags::IN)], Some(&patience))? > 0 {
                return self.pipe.read(buffer);
            }
        }
    }
}

struct Follower<'a> {
    project: &'a Project<'a>,
    origin: String,
    log: File,
    steps: File,
    last_lines: VecDeque<String>,
}

impl<'a> Follower<'a> {
    fn new(project: &'a Project<'a>, id: &NodeId, folder: &Path) -> Result<Self> {
        let (log, steps) =
            (files::create(&folder.join("log"), false)?, files::create(&folder.join("steps.jsonl"), false)?);
        Ok(Self { project, origin: id.to_string(), log, steps, last_lines: VecDeque::new() })
    }

    fn follow(&mut self, output: impl Read, record: &mut Record) -> Result<()> {
        let (mut output, mut bytes) = (BufReader::new(output), Vec::new());
        let mut last_number = None;
        while (&mut output).take(LONGEST_LINE).read_until(b'\n', &mut bytes)? > 0 {
            let raw = String::from_utf8_lossy(&bytes);
            let line = scrub(&raw);
            self.log
                .write_all(if line == raw { &bytes } else { line.as_bytes() })
                .context(|| "cannot write the log")?;
            let line = line.trim_end_matches(['\n', '\r']);
            self.project.session.reporter.output(&self.origin, line);
            // Every process of a job prints each step.
            if let Some(step) = Step::parse(line).filter(|step| last_number.replace(step.number) != Some(step.number)) {
                self.steps.write_all(format!("{}\n", step.json()).as_bytes()).context(|| "cannot write the steps")?;
                record.steps += 1;
                record.first_step.get_or_insert_with(|| step.json());
                record.last_step = Some(step.json());
            }
            self.last_lines.push_back(text::shorten(line, 300));
            if self.last_lines.len() > LINES_IN_ERROR {
                self.last_lines.pop_front();
            }
            bytes.clear();
        }
        Ok(())
    }
}
