//! `mxb shell`.

use std::io::{IsTerminal, Write};
use std::process::ExitCode;

use clap::Args;
use rustix::termios::{self, OptionalActions, Termios};
use signal_hook::consts::SIGWINCH;
use signal_hook::iterator::Signals;

use super::context::Context;
use super::output;
use mxb::error::{Class, Context as _, Error, Result};
use mxb::ops::load;
use mxb::ops::shell::{self, Destination};
use mxb::project::Workspace;
use mxb::remote::console::{Channel, Console, Feed, Input};
use mxb::run::attempts::Attempts;
use mxb::system::process;

/// As a shell reports a program that SIGPIPE has ended.
const READER_GONE_EXIT: u8 = 141;

/// A host of a live run.
#[derive(Args)]
pub struct Place {
    #[arg(value_name = "RUN")]
    target: String,
    /// The host's number, counted through all slices
    #[arg(long, value_name = "N", default_value_t = 0)]
    host: u32,
    /// Look for the run on this cluster
    #[arg(long, value_name = "CLUSTER")]
    on: Option<String>,
}

impl Place {
    pub fn visit<T>(&self, context: &Context<'_>, work: impl FnOnce(&Destination<'_>) -> Result<T>) -> Result<T> {
        let on = self.on.as_deref();
        let session = context.session()?;
        let mut manifest = context.manifest_for_attempts(&session)?;
        let runs = load::runs_on(&mut manifest, std::slice::from_ref(&self.target), on)?;
        let workspace = Workspace::new(&session, &manifest);
        let project = load::unlocked_project(&workspace);
        let destination = Destination::find(&Attempts::new(&project), &runs, on, self.host)?;
        work(&destination)
    }
}

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    place: Place,
    /// [default: bash, or else sh]
    #[arg(value_name = "COMMAND", last = true)]
    command: Vec<String>,
}

pub fn run(context: &Context<'_>, arguments: &Arguments) -> Result<ExitCode> {
    let ended = arguments.place.visit(context, |destination| {
        let host = destination.enter()?;
        let is_terminal = std::io::stdin().is_terminal() && std::io::stdout().is_terminal();
        let mut print = print;
        let (feed, console) = Console::new(is_terminal, &mut print);
        let mut _raw = None;
        if is_terminal {
            _raw = Some(RawMode::enter()?);
            report_sizes(feed.clone())?;
        }
        // Nothing can end a read of the terminal, so this thread is left to end with the process.
        std::thread::spawn(move || feed.copy_from(std::io::stdin()));
        shell::run(&*host, &arguments.command, console)
    });
    match ended {
        Ok(code) => Ok(u8::try_from(code).map_or(ExitCode::FAILURE, ExitCode::from)),
        Err(error) if error.is(Class::Interrupted) && !process::interrupted() => Ok(READER_GONE_EXIT.into()),
        Err(error) => Err(error),
    }
}

pub(super) fn print(channel: Channel, bytes: &[u8]) -> Result<()> {
    let is_read = match channel {
        Channel::Output => output::write(bytes)?,
        Channel::Error => std::io::stderr().write_all(bytes).is_ok(),
    };
    if is_read { Ok(()) } else { Err(Error::interrupted()) }
}

/// Sends the terminal's size now, and whenever it changes.
fn report_sizes(feed: Feed) -> Result<()> {
    let mut changes = Signals::new([SIGWINCH]).context(|| "cannot follow the terminal's size")?;
    let report = move || {
        if let Ok(size) = termios::tcgetwinsize(std::io::stdout()) {
            feed.send(Input::Resize { columns: size.ws_col, rows: size.ws_row });
        }
    };
    report();
    std::thread::spawn(move || {
        for _ in changes.forever() {
            report();
        }
    });
    Ok(())
}

/// Until it is dropped, every key goes to the command, Ctrl-C too.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> Result<Self> {
        let failure = || "cannot set up the terminal";
        let before = termios::tcgetattr(std::io::stdin()).context(failure)?;
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(std::io::stdin(), OptionalActions::Now, &raw).context(failure)?;
        Ok(Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        // It fails only if the terminal has gone.
        let _ = termios::tcsetattr(std::io::stdin(), OptionalActions::Drain, &self.0);
    }
}
