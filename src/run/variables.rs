//! The environment variables that follow from a run's settings, on any cluster.

use std::collections::BTreeMap;

use super::job::Job;
use crate::maxtext::hosts;
pub use crate::maxtext::hosts::Seat;
use crate::names::accelerator::Hardware;
use crate::system::chips;

pub type Variables = BTreeMap<String, String>;

/// The variables of its machine that a run without a container keeps.
pub const KEPT: &[&str] =
    &["PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "TERM", "TZ", "TMPDIR", "CUDA_VISIBLE_DEVICES"];
pub const DEBUG_LOGS: [(&str, &str); 4] = [
    ("TPU_STDERR_LOG_LEVEL", "0"),
    ("TPU_MIN_LOG_LEVEL", "0"),
    ("TF_CPP_MIN_LOG_LEVEL", "0"),
    ("TPU_VMODULE", "real_program_continuator=1"),
];
/// jaxlib aborts at these, wherever it runs.
const LIBTPU_ONLY: [&str; 5] = ["--xla_tpu_", "--xla_sc_", "--xla_jf_", "--megascale_", "--2a886c8_"];
pub const DUMP: &str = "--xla_dump_";
/// These are for jaxlib, also beside a TPU.
const JAXLIB_ONLY: [&str; 4] = ["--xla_gpu_", "--xla_cpu_", DUMP, "--xla_force_host_"];

fn is_among(flag: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| flag.starts_with(prefix))
}

pub fn is_for_libtpu(flag: &str) -> bool {
    is_among(flag, &LIBTPU_ONLY)
}

pub fn is_for_jaxlib(flag: &str) -> bool {
    is_among(flag, &JAXLIB_ONLY)
}

/// With Pathways, it is the proxy that compiles for the TPUs, and so dumps.
pub fn is_for_client(flag: &str) -> bool {
    is_for_jaxlib(flag) && !flag.starts_with(DUMP)
}

pub fn is_for_gpus(flag: &str) -> bool {
    flag.starts_with(JAXLIB_ONLY[0])
}

/// What `debug-logs` and `xla-flags` set. They are laid over `env`, and take in what it says of the same variables.
pub fn of_settings(job: &Job<'_>) -> Variables {
    let mut variables = Variables::new();
    if job.spec.debug_logs {
        for (name, value) in DEBUG_LOGS {
            if !job.spec.env.contains_key(name) {
                variables.insert(name.to_owned(), value.to_owned());
            }
        }
    }
    let is_for_tpu = has_tpu_flags(job);
    let mut flags: Vec<&str> = job.spec.xla_flags.iter().map(|flag| flag.as_str()).collect();
    if job.pathways().is_some() {
        // The servers get the others.
        flags.retain(|flag| is_for_client(flag));
    }
    let (libtpu, jaxlib): (Vec<&str>, Vec<&str>) =
        flags.into_iter().partition(|flag| is_for_libtpu(flag) || (is_for_tpu && !is_for_jaxlib(flag)));
    for (name, flags) in [("LIBTPU_INIT_ARGS", libtpu), ("XLA_FLAGS", jaxlib)] {
        if !flags.is_empty() {
            let words: Vec<&str> = job.variable(name).into_iter().chain(flags).collect();
            variables.insert(name.to_owned(), words.join(" "));
        }
    }
    variables
}

/// Flags that were written for a TPU stay with libtpu when the run is tried on a CPU.
fn has_tpu_flags(job: &Job<'_>) -> bool {
    match job.hardware() {
        Hardware::Tpu => true,
        Hardware::Gpu => false,
        Hardware::Cpu => {
            let accelerator = job.accelerator().or(job.spec.scheduling.accelerator.as_deref());
            accelerator.is_some_and(|accelerator| accelerator.hardware == Hardware::Tpu)
                || job.spec.xla_flags.iter().any(|flag| is_for_libtpu(flag))
                || (job.is_local() && job.variable("JAX_PLATFORMS") != Some("cpu") && chips::has_tpu())
        }
    }
}

/// What one host needs to meet the others on CPUs and GPUs, unless the run's `env` sets it.
pub fn of_host(job: &Job<'_>, seat: &Seat<'_>) -> Variables {
    let mut variables = Variables::new();
    for (name, value) in hosts::variables(seat, job.slices, job.hosts_per_slice) {
        if !job.spec.env.contains_key(name) {
            variables.insert(name.to_owned(), value);
        }
    }
    variables
}

/// What joins several slices of TPUs. Each slice's own hosts meet without help.
pub fn of_slices(job: &Job<'_>, slice: &str, coordinator: &str) -> Variables {
    let mut variables = Variables::new();
    if job.slices > 1 {
        variables.insert("MEGASCALE_COORDINATOR_ADDRESS".to_owned(), coordinator.to_owned());
        variables.insert("MEGASCALE_NUM_SLICES".to_owned(), job.slices.to_string());
        variables.insert("MEGASCALE_SLICE_ID".to_owned(), slice.to_owned());
    }
    variables
}

/// [`of_host`], for one of several processes that share a loopback interface.
pub fn of_process(job: &Job<'_>, index: u32) -> Variables {
    match job.hosts() {
        1 => Variables::new(),
        _ => of_host(job, &Seat { slice: "0", index: &index.to_string(), coordinator: "127.0.0.1" }),
    }
}
