//! What other tools call an accelerator, in `mxb`'s words.

use super::{Fate, Importer};
use crate::names::accelerator::{self, Accelerator, Hardware};
use crate::shell::{has_hole, hole};

#[derive(Default)]
pub struct Asked {
    /// An accelerator's name, a machine type, or the value of GKE's label.
    pub kind: Option<String>,
    pub topology: Option<String>,
    pub slices: Option<String>,
    /// The machines of each slice, if they have no TPUs.
    pub nodes: Option<String>,
    /// Of each machine, if `kind` is a label.
    pub gpus: Option<u32>,
}

/// The TPU family of a machine type such as `ct6e-standard-4t`, or of an accelerator label.
fn family_of(written: &str) -> &str {
    let first = written.trim_start_matches("tpu-").split('-').next().unwrap_or("");
    match first {
        _ if has_hole(written) => written,
        "ct6e" => "v6e",
        "ct5p" => "v5p",
        "ct5lp" | "v5" => "v5e",
        "ct4p" => "v4",
        family => family,
    }
}

impl Asked {
    /// A run's `accelerator` and `slices`.
    pub fn translate(mut self, importer: &mut Importer<'_>) -> (Option<String>, Option<String>) {
        let name = self.name(importer);
        let hardware = name.as_ref().and_then(|name| name.parse::<Accelerator>().ok()).map(|own| own.hardware);
        let slices = match (self.slices, self.nodes.filter(|nodes| nodes != "1")) {
            (slices, None) => slices,
            (slices, Some(nodes)) if hardware == Some(Hardware::Tpu) => {
                importer.note(Fate::NotImported, format!("{nodes} nodes, since a slice of TPUs has its own number"));
                slices
            }
            (None, nodes) => nodes,
            (Some(slices), nodes) if slices == "1" => nodes,
            (Some(slices), Some(nodes)) => {
                importer.note(Fate::Changed, format!("{slices} groups of {nodes} machines become one group"));
                let product = slices.parse::<u64>().ok().zip(nodes.parse::<u64>().ok());
                Some(product.map_or(hole("MACHINES"), |(slices, nodes)| slices.saturating_mul(nodes).to_string()))
            }
        };
        (name, slices)
    }

    fn name(&mut self, importer: &mut Importer<'_>) -> Option<String> {
        let Some(kind) = self.kind.take() else {
            self.topology.iter().for_each(|shape| importer.note(Fate::NotImported, format!("the topology {shape}")));
            return None;
        };
        let name = match &self.topology {
            Some(topology) => format!("{}-{topology}", family_of(&kind)),
            None => kind.clone(),
        };
        if has_hole(&name) || name.parse::<Accelerator>().is_ok() {
            return Some(name);
        }
        let is_it = |gpu: &&Accelerator| {
            gpu.machine_type == kind || (gpu.label == Some(&kind) && gpu.chips_per_host == self.gpus.unwrap_or(1))
        };
        if let Some(gpu) = accelerator::gpus().iter().find(is_it) {
            return Some(gpu.to_string());
        }
        if kind.ends_with('t')
            && let Some(chips) = kind.rsplit('-').next().and_then(|size| size.trim_end_matches('t').parse::<u32>().ok())
        {
            let family = family_of(&kind);
            let cores = if matches!(family, "v6e" | "v5e") { chips } else { chips * 2 };
            return Some(format!("{family}-{cores}")).filter(|name| name.parse::<Accelerator>().is_ok());
        }
        if format!("{kind}-1").parse::<Accelerator>().is_ok_and(|own| own.hardware == Hardware::Cpu) {
            return Some(format!("{kind}-{}", self.nodes.take().as_deref().unwrap_or("1")));
        }
        importer.note(Fate::NotImported, format!("{name}, which mxb knows as no accelerator; it is a var"));
        Some(hole("ACCELERATOR"))
    }
}
