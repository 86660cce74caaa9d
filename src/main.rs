//! `mxb`, a declarative build system for MaxText. `docs/architecture.md` maps these modules.

mod apply;
mod apt;
mod base;
mod check;
mod cli;
mod cloud;
mod image;
mod import;
mod lock;
mod lockfile;
mod manifest;
mod plan;
mod project;
mod python;
mod remote;
mod rootfs;
mod run;
mod session;
mod shell;
mod source;
mod store;

fn main() -> std::process::ExitCode {
    cli::main()
}
