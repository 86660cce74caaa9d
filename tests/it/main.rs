//! The integration tests. They run the real binary against wheels that they make and servers on loopback.

mod commands;
mod engine;
mod images;
mod indexes;
mod lock;
mod manifest;
mod runs;
mod source_packages;
mod sources;
mod support;
mod wheels;
