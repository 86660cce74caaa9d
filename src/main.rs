//! The `mxb` program: arguments in, text out. What a command does is in the library.

mod cli;

use std::os::fd::AsFd;

#[cfg(target_os = "linux")]
use mxb::python::environment::watcher;
use mxb::run::keeper;

/// A large plan makes millions of small allocations, on two threads.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    // A keeper starts for each run of a sweep, and needs nothing that a command sets up.
    if std::env::args_os().nth(1).is_some_and(|first| first == keeper::ARGUMENT) {
        return keeper::main(std::io::stdin().as_fd(), std::io::stdout().as_fd());
    }
    #[cfg(target_os = "linux")]
    if let [_, first, prefix, folder] = &Vec::from_iter(std::env::args_os())[..]
        && first == watcher::ARGUMENT
    {
        let has_failed = watcher::server::serve(prefix.as_ref(), folder.as_ref()).is_err();
        return u8::from(has_failed).into();
    }
    cli::main()
}
