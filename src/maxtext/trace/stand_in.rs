//! What the tracer's devices say of themselves.

use serde::Serialize;

use crate::names::accelerator::{Accelerator, Hardware};

/// By family: jax's `device_kind`, and how many cores act as one device.
const KINDS: [(&str, &str, u32); 12] = [
    ("v4", "TPU v4", 2),
    ("v5litepod", "TPU v5 lite", 1),
    ("v5p", "TPU v5", 2),
    ("v6e", "TPU v6 lite", 1),
    ("tpu7", "TPU7", 1),
    ("tpu7x", "TPU7x", 1),
    ("l4", "NVIDIA L4", 1),
    ("a100", "NVIDIA A100-SXM4-40GB", 1),
    ("h100", "NVIDIA H100 80GB HBM3", 1),
    ("h200", "NVIDIA H200", 1),
    ("b200", "NVIDIA B200", 1),
    ("gb200", "NVIDIA GB200", 1),
];

#[derive(Debug, Clone, Serialize)]
pub struct StandIn {
    platform: &'static str,
    kind: &'static str,
    devices_per_slice: u32,
    slices: u32,
    processes: u32,
    devices_per_chip: u32,
    cores_per_device: u32,
    /// The sides of a slice of TPUs, in chips.
    topology: Vec<u32>,
}

impl StandIn {
    pub fn of_cpus(devices_per_process: u32, processes: u32) -> Self {
        Self {
            platform: "cpu",
            kind: "cpu",
            devices_per_slice: devices_per_process.saturating_mul(processes),
            slices: 1,
            processes,
            devices_per_chip: 1,
            cores_per_device: 1,
            topology: Vec::new(),
        }
    }

    /// To jax, each machine with GPUs is a slice.
    pub fn of(accelerator: &Accelerator, slices: u32, processes: u32) -> Self {
        let known = KINDS.iter().find(|(family, ..)| *family == accelerator.family());
        let (_, kind, cores_per_device) = *known.unwrap_or(&("", "", 1));
        let chips = accelerator.hosts * accelerator.chips_per_host;
        let sides = accelerator.topology.iter().flat_map(|topology| topology.split('x'));
        let mut topology: Vec<u32> = sides.filter_map(|side| side.parse().ok()).collect();
        if topology.iter().product::<u32>() != chips || topology.is_empty() {
            topology = vec![chips, 1];
        }
        Self {
            platform: if accelerator.hardware == Hardware::Gpu { "gpu" } else { "tpu" },
            kind,
            devices_per_slice: chips * accelerator.devices_per_chip,
            slices,
            processes,
            devices_per_chip: accelerator.devices_per_chip,
            cores_per_device,
            topology,
        }
    }

    pub fn devices(&self) -> u32 {
        self.devices_per_slice.saturating_mul(self.slices)
    }
}
