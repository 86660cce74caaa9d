//! The command line. Data goes to standard output, and everything else to standard error.

mod arguments;
mod destroy;
mod exec;
mod files;
mod graph;
mod init;
mod lock;
mod logs;
mod output;
mod steps;
mod templates;
mod why;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::Parser;

use crate::base::error::{Class, Result};
use crate::base::host::Host;
use crate::base::process;
use crate::base::report::{Reporter, Style};
use crate::manifest::{Manifest, Selection};
use crate::project::Project;
use crate::python::Tools;
use crate::session::Session;
use arguments::{Arguments, Command, Global};
use output::Output;

const MISUSE_EXIT: u8 = 2;

pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let host = Host::read();
    let variable = |name| host.as_ref().ok().and_then(|host| host.variable(name));
    let terminal = std::io::stderr().is_terminal() && variable("TERM") != Some("dumb");
    let reporter = Reporter::new(Style {
        terminal,
        colour: terminal && variable("NO_COLOR").is_none(),
        quiet: arguments.global.quiet,
    });
    match host.and_then(|host| dispatch(&arguments, host, &reporter)) {
        Ok(code) => code,
        Err(_) if process::interrupted() => {
            reporter.warn("interrupted; finished work is kept");
            process::INTERRUPTED_EXIT.into()
        }
        Err(error) => {
            let code = if error.is(Class::Misuse) { MISUSE_EXIT.into() } else { ExitCode::FAILURE };
            reporter.error(error);
            code
        }
    }
}

/// What every command but `init` starts from.
struct Invocation<'a> {
    global: &'a Global,
    session: &'a Session<'a>,
    manifest: &'a Manifest,
    tools: &'a Tools<'a>,
    output: Output,
}

impl Invocation<'_> {
    /// The project, with the lock brought up to date for `selection`.
    fn project(&self, selection: &Selection) -> Result<Project<'_>> {
        self.project_with(selection, false)
    }

    /// With `keep_going`, a node that cannot be locked fails only when it is applied.
    fn project_with(&self, selection: &Selection, keep_going: bool) -> Result<Project<'_>> {
        let options = crate::lock::Options { locked: self.global.locked, keep_going, ..Default::default() };
        let (project, changes) = crate::lock::update(self.tools, &selection.nodes, &options)?;
        lock::announce(self.session.reporter, &changes);
        Ok(project)
    }
}

fn dispatch(arguments: &Arguments, host: Host, reporter: &Reporter) -> Result<ExitCode> {
    let (global, output) = (&arguments.global, Output { json: arguments.global.json });
    match &arguments.command {
        Command::Init(init) => return init::run(&host, global, init, output).map(|()| ExitCode::SUCCESS),
        Command::ExecIsolated(arguments) => return exec::isolated(arguments).map(|()| ExitCode::SUCCESS),
        _ => {}
    }
    process::handle_interrupts()?;
    let path = global.file.clone().map_or_else(|| Manifest::discover(&host), Ok)?;
    let manifest = Manifest::load(&path, &host, &global.vars)?;
    let session = Session::new(host, reporter, global.offline, global.jobs.map(usize::from))?;
    let invocation =
        Invocation { global, session: &session, manifest: &manifest, tools: &Tools::new(&session, &manifest), output };
    match &arguments.command {
        Command::Init(_) | Command::ExecIsolated(_) => {}
        Command::Plan(arguments) => return steps::plan(&invocation, arguments),
        Command::Lock(arguments) => lock::run(&invocation, arguments)?,
        Command::Apply(arguments) => steps::apply(&invocation, arguments)?,
        Command::Export(arguments) => files::export(&invocation, arguments)?,
        Command::Destroy(arguments) => destroy::run(&invocation, arguments)?,
        Command::Fetch(arguments) => files::fetch(&invocation, arguments)?,
        Command::Graph(arguments) => graph::run(&invocation, arguments)?,
        Command::Why(arguments) => why::run(&invocation, arguments)?,
        Command::Exec(arguments) => exec::run(&invocation, arguments)?,
        Command::Logs(arguments) => logs::run(&invocation, arguments)?,
    }
    Ok(ExitCode::SUCCESS)
}
