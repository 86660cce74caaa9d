//! The programs of `mxb` that run in pods and on hosts. They need only Python 3.10.

/// What the programs share, each with the start of the line that imports it.
const MODULES: [(&str, &str); 3] = [
    ("from bucket import ", include_str!("bucket.py")),
    ("from child import ", include_str!("child.py")),
    ("from files import ", FILES),
];
pub const FILES: &str = include_str!("files.py");
pub const CARRY: &str = include_str!("carry.py");
pub const KEEP: &str = include_str!("keep.py");
pub const RELAY: &str = include_str!("relay.py");
pub const SERVE: &str = include_str!("serve.py");
pub const STAGE: &str = include_str!("stage.py");

/// The command line that starts a program, with each shared module in place of its import.
pub fn command(source: &str) -> Vec<String> {
    let mut whole = String::new();
    for line in source.split_inclusive('\n') {
        whole += MODULES.iter().find(|(import, _)| line.starts_with(import)).map_or(line, |(_, module)| module);
    }
    // With `-I`, no module of the run's own takes the place of one of Python's.
    ["python3", "-I", "-u", "-c", &whole].map(str::to_owned).into()
}
