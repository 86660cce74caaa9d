//! `mxb iap-tunnel`, which ssh starts as its `ProxyCommand` for a TPU VM that has no external address.

use std::process::ExitCode;

use clap::Args;

use super::context::Context;
use super::shell;
use mxb::error::Result;
use mxb::remote::console::Console;
use mxb::remote::google::Instance;

#[derive(Args)]
pub struct Arguments {
    project: String,
    zone: String,
    instance: String,
}

pub fn run(context: &Context<'_>, arguments: &Arguments) -> Result<ExitCode> {
    let session = context.session()?;
    let mut print = shell::print;
    let (feed, console) = Console::new(false, &mut print);
    // Nothing can end a read of the input, so this thread is left to end with the process.
    std::thread::spawn(move || feed.copy_from(std::io::stdin()));
    let instance = Instance { project: &arguments.project, zone: &arguments.zone, name: &arguments.instance };
    session.google().tunnel(&instance, console)?;
    Ok(ExitCode::SUCCESS)
}
