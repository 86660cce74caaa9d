//! Child processes and Ctrl-C. Every child is registered while it works, so that an interruption stops them all.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::error;
use crate::error::{Class, Context, Error, Result};
use crate::system::mutex::locked;
use crate::system::table::Table;

pub const INTERRUPTED_EXIT: u8 = 130;
/// How long a helper has to end after SIGTERM, and a [`Hold`] to tidy up.
const GRACE: Duration = Duration::from_secs(10);
/// How long threads have to notice an interruption. One blocked on a socket never does, and every write is atomic.
const WIND_DOWN: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(20);
/// A failed helper's error has this many of its last lines.
const LINES_IN_ERROR: usize = 40;

static INTERRUPTED: AtomicBool = AtomicBool::new(false);
static OUT_OF_PATIENCE: AtomicBool = AtomicBool::new(false);
static CHILDREN: Mutex<Vec<Target>> = Mutex::new(Vec::new());

#[derive(Clone, Copy, PartialEq)]
enum Target {
    Process(Pid),
    Group(Pid),
    /// Something that its owner stops, and which has this long to end.
    Held(Duration),
}

impl Target {
    fn signal(self, signal: Signal) {
        // It fails only if the child has already ended.
        let _ = match self {
            Self::Process(pid) => rustix::process::kill_process(pid, signal),
            Self::Group(pid) => rustix::process::kill_process_group(pid, signal),
            Self::Held(_) => Ok(()),
        };
    }

    /// How long an interrupted `mxb` waits for it.
    fn patience(self) -> Duration {
        match self {
            Self::Process(_) | Self::Group(_) => GRACE,
            Self::Held(grace) => grace.saturating_add(GRACE),
        }
    }
}

pub fn interrupted() -> bool {
    INTERRUPTED.load(Ordering::Relaxed)
}

/// Whether the grace after an interruption is over, so that what still runs has to be killed.
pub fn out_of_patience() -> bool {
    OUT_OF_PATIENCE.load(Ordering::Relaxed)
}

pub fn check_interrupt() -> Result<()> {
    if interrupted() { Err(Error::interrupted()) } else { Ok(()) }
}

/// Sleeps, but wakes for an interruption.
pub fn pause(duration: Duration) -> Result<()> {
    let end = Instant::now() + duration;
    while let Some(left) = end.checked_duration_since(Instant::now()) {
        check_interrupt()?;
        std::thread::sleep(left.min(Duration::from_millis(50)));
    }
    Ok(())
}

/// The signals that stop `mxb`. A hang-up that `nohup` has ignored stays so, for its children too.
///
/// A script's `&` ignores SIGINT in the same way, but that script may still send one, and means it.
fn interrupts() -> Vec<libc::c_int> {
    if is_ignored(SIGHUP) { vec![SIGINT, SIGTERM] } else { vec![SIGINT, SIGTERM, SIGHUP] }
}

fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and with no new action the call only reads the present one into it.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

/// On Ctrl-C, asks children to end, and kills them after their grace or at a second Ctrl-C.
pub fn handle_interrupts() -> Result<()> {
    let mut signals = signal_hook::iterator::Signals::new(interrupts()).context(|| "cannot handle signals")?;
    std::thread::spawn(move || {
        signals.forever().next();
        INTERRUPTED.store(true, Ordering::SeqCst);
        signal_children(Signal::TERM);
        let started = Instant::now();
        while locked(&CHILDREN).iter().any(|child| started.elapsed() < child.patience()) {
            // Only Ctrl-C cuts the grace short: a closing terminal and `timeout` each send their signal twice.
            if signals.pending().any(|signal| signal == SIGINT) {
                break;
            }
            if started.elapsed() >= GRACE {
                signal_children(Signal::KILL);
            }
            std::thread::sleep(POLL);
        }
        OUT_OF_PATIENCE.store(true, Ordering::SeqCst);
        signal_children(Signal::KILL);
        std::thread::sleep(WIND_DOWN);
        std::process::exit(INTERRUPTED_EXIT.into());
    });
    Ok(())
}

/// Makes this process deaf to the signals that stop `mxb`. Its children still hear them, as they would not if it ignored them.
pub fn withstand_interrupts() -> io::Result<()> {
    for signal in interrupts() {
        signal_hook::flag::register(signal, Arc::default())?;
    }
    Ok(())
}

fn signal_children(signal: Signal) {
    for child in locked(&CHILDREN).iter() {
        child.signal(signal);
    }
}

fn unregister(target: Target) {
    let mut children = locked(&CHILDREN);
    if let Some(position) = children.iter().position(|child| *child == target) {
        children.remove(position);
    }
}

/// Keeps an interrupted `mxb` alive while it stops something that is no registered child, such as a container.
pub struct Hold(Target);

impl Hold {
    pub fn new() -> Result<Self> {
        Self::with_grace(Duration::ZERO)
    }

    /// For something that has `grace` to end by itself first.
    pub fn with_grace(grace: Duration) -> Result<Self> {
        Self::on(Target::Held(grace))
    }

    /// For a helper in a group of its own that is idle at other times. An interruption stops that group.
    pub fn on_group(helper: &Child) -> Result<Self> {
        Self::on(Target::Group(Pid::from_child(helper)))
    }

    fn on(target: Target) -> Result<Self> {
        let mut children = locked(&CHILDREN);
        check_interrupt()?;
        children.push(target);
        Ok(Self(target))
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        unregister(self.0);
    }
}

/// Has a child killed when the thread that starts it dies. It would otherwise work on without the locks that `mxb` held.
pub fn die_with_parent(command: &mut Command) {
    #[cfg(target_os = "linux")]
    // SAFETY: the closure makes one system call and allocates nothing.
    unsafe {
        command.pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?));
    }
}

/// A registered child. Dropping it kills whatever is left of it.
pub struct Running {
    pub child: Child,
    target: Target,
    ended: bool,
}

impl Running {
    /// Starts a helper that shares the terminal, so that it can ask for a passphrase.
    pub fn start(command: &mut Command) -> Result<Self> {
        die_with_parent(command);
        Self::register(command, Target::Process)
    }

    /// Starts a child in a process group of its own, so that signals reach all that it starts.
    pub fn start_group(command: &mut Command) -> Result<Self> {
        die_with_parent(command.process_group(0));
        Self::register(command, Target::Group)
    }

    fn register(command: &mut Command, target: fn(Pid) -> Target) -> Result<Self> {
        // Holding the list across the spawn leaves no moment at which a signal would miss the child.
        let mut children = locked(&CHILDREN);
        check_interrupt()?;
        let child = command.spawn().context(|| format!("cannot start `{}`", command.get_program().display()))?;
        let target = target(Pid::from_child(&child));
        children.push(target);
        Ok(Self { child, target, ended: false })
    }

    /// Waits for the child, then ends what it left behind in its group.
    pub fn wait(&mut self) -> Result<ExitStatus> {
        let status = self.child.wait().context(|| "cannot wait for a child process")?;
        self.ended = true;
        if let Target::Group(group) = self.target {
            // After SIGTERM the shell of a pipeline ends first, and its programs still deserve their grace.
            while interrupted() && Table::read().is_some_and(|table| table.has_living_member(group)) {
                std::thread::sleep(POLL);
            }
            self.target.signal(Signal::KILL);
        }
        unregister(self.target);
        Ok(status)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if !self.ended {
            self.target.signal(Signal::KILL);
            let _ = self.wait();
        }
    }
}

fn read_all(pipe: Option<impl Read>) -> Vec<u8> {
    let mut bytes = Vec::new();
    if let Some(mut pipe) = pipe {
        // The helper's exit status says whether this is all.
        let _ = pipe.read_to_end(&mut bytes);
    }
    bytes
}

/// Runs a helper to its end, and collects what it prints.
pub fn output(command: &mut Command) -> Result<Output> {
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut running = Running::start(command)?;
    let output_pipe = running.child.stdout.take();
    let error_pipe = running.child.stderr.take();
    let (stdout, stderr) = std::thread::scope(|scope| {
        let stderr = scope.spawn(|| read_all(error_pipe));
        (read_all(output_pipe), stderr.join().unwrap_or_default())
    });
    let status = running.wait()?;
    check_interrupt()?;
    Ok(Output { status, stdout, stderr })
}

/// Runs a helper that must succeed, and returns its standard output. A failure carries the end of what it printed.
pub fn succeed(command: &mut Command) -> Result<String> {
    let output = output(command)?;
    conclude(command, &output)
}

/// As [`succeed`], for a helper that talks to a server. It is killed once it has printed nothing for `patience`.
pub fn succeed_within(command: &mut Command, patience: Duration) -> Result<String> {
    let output_file = tempfile::NamedTempFile::new()?;
    let error_file = tempfile::NamedTempFile::new()?;
    command.stdin(Stdio::null()).stdout(output_file.reopen()?).stderr(error_file.reopen()?);
    let mut running = Running::start(command)?;
    let mut printed = 0;
    let mut heard = Instant::now();
    while running.child.try_wait()?.is_none() {
        let length = output_file.as_file().metadata()?.len() + error_file.as_file().metadata()?.len();
        if length != printed {
            printed = length;
            heard = Instant::now();
        } else if heard.elapsed() > patience {
            return Err(error!("it was silent for {} s", patience.as_secs()).class(Class::Outage));
        }
        pause(Duration::from_millis(5))?;
    }
    let status = running.wait()?;
    check_interrupt()?;
    let stdout = std::fs::read(output_file)?;
    let mut stderr = Vec::new();
    for line in std::fs::read(error_file)?.split_inclusive(|byte| *byte == b'\n') {
        // A line that is drawn again and again is a progress meter.
        if !line.trim_ascii_end().contains(&b'\r') {
            stderr.extend_from_slice(line);
        }
    }
    conclude(command, &Output { status, stdout, stderr })
}

fn conclude(command: &Command, output: &Output) -> Result<String> {
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
    }
    Err(failure(command.get_program(), output))
}

/// The end of what a failed helper printed, or else how it ended.
pub fn failure(program: &OsStr, output: &Output) -> Error {
    let said = String::from_utf8_lossy(if output.stderr.is_empty() { &output.stdout } else { &output.stderr });
    let lines: Vec<&str> = said.trim().lines().collect();
    if lines.is_empty() {
        return error!("`{}` {}", program.display(), describe_exit(output.status));
    }
    Error::new(lines[lines.len().saturating_sub(LINES_IN_ERROR)..].join("\n"))
}

/// The exit code as a shell reports it.
pub fn exit_code(status: ExitStatus) -> i32 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1)
}

pub fn describe_exit(status: ExitStatus) -> String {
    match status.signal() {
        Some(signal) => format!("was killed by {}", signal_hook::low_level::signal_name(signal).unwrap_or("a signal")),
        None => format!("exited with code {}", exit_code(status)),
    }
}

/// Has a child outlive this process and its terminal. It holds none of the pipes and locks that this one has inherited.
pub fn in_own_session(command: &mut Command) -> &mut Command {
    let leave = || {
        let _ = close_files_at_exec();
        Ok(rustix::process::setsid().map(drop)?)
    };
    // SAFETY: the closure makes two system calls and allocates nothing.
    unsafe { command.pre_exec(leave) }
}

/// Leaves the next program only the three standard streams. It needs Linux 5.11.
pub fn close_files_at_exec() -> std::io::Result<()> {
    // SAFETY: it only sets a flag on descriptors.
    #[cfg(target_os = "linux")]
    if unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) } == 0 {
        return Ok(());
    }
    Err(std::io::ErrorKind::Unsupported.into())
}

/// Leaves a file open, with its lock, in the program that takes this process's place.
pub fn keep_across_exec(file: &std::fs::File) -> std::io::Result<()> {
    // Shell scripts reuse the low numbers.
    let kept = std::mem::ManuallyDrop::new(rustix::io::fcntl_dupfd_cloexec(file, 100)?);
    Ok(rustix::io::fcntl_setfd(&*kept, rustix::io::FdFlags::empty())?)
}
