//! The integration tests. They run the real binary against wheels that they make and servers on loopback.

mod apt;
mod bundles;
mod bytecode;
mod check;
mod commands;
mod docker;
mod engine;
mod images;
mod import;
mod indexes;
mod jobs;
mod lock;
mod manifest;
mod publish;
mod render;
mod results;
mod runs;
mod shared_cache;
mod sharing;
mod source_packages;
mod sources;
mod support;
mod system_python;
mod templates;
mod wheels;
