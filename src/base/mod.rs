//! What every other module stands on. Nothing here knows of manifests, nodes or the cache.

pub mod accelerator;
pub mod allocator;
pub mod compression;
pub mod digest;
pub mod error;
pub mod host;
pub mod json;
pub mod lines;
pub mod mutex;
pub mod place;
pub mod platform;
pub mod pool;
pub mod process;
pub mod reach;
pub mod reference;
pub mod report;
pub mod requirement;
pub mod secret;
pub mod text;
pub mod zip;

/// The time of every file that `mxb` makes: the start of 1980, the earliest that a zip can hold.
pub const FIXED_TIME: u64 = 315_532_800;

/// Property tests try the same cases every time, and leave no file behind.
#[cfg(test)]
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases, ..Config::default() }
}
