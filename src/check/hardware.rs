//! Whether the cluster has what a run asks for, and its image suits those machines.

use super::Report;
use crate::error;
use crate::manifest::spec::Check;
use crate::names::accelerator::{Accelerator, Hardware};
use crate::names::platform::Platform;
use crate::text;

pub fn check(report: &mut Report<'_>) {
    let job = report.job;
    let (Some(cluster), Some(asked)) = (job.cluster, &job.scheduling.accelerator) else { return };
    let (name, offered) = (&*job.spec.cluster, &cluster.scheduling);
    // Only a cluster whose pools mxb makes is sure to have no others. It also has one of CPUs.
    let is_ours = cluster.gke.as_ref().is_some_and(|gke| !gke.identity.existing) || job.is_on_hosts();
    let (slices, most) = (job.scheduling.slices.unwrap_or(1), offered.slices.or(is_ours.then_some(1)));
    match offered.accelerator.as_deref() {
        _ if asked.hardware == Hardware::Cpu && !job.is_on_hosts() && offered.accelerator.as_deref() != Some(asked) => {
        }
        own if own != Some(asked) && (is_ours || own.is_some()) => {
            // Two shapes can have the same count.
            let spell = |accelerator: &Accelerator| {
                if own.is_some_and(|own| own.device_type == asked.device_type) {
                    accelerator.to_string()
                } else {
                    accelerator.device_type.clone()
                }
            };
            let error = error!(
                "the run asks for {}, and cluster.{name} has {}",
                spell(asked),
                own.map_or("no accelerator".to_owned(), spell)
            )
            .at(&asked.place);
            report.add(Check::ClusterCapacity, is_ours, error.help("change one of the two, or use another cluster"));
        }
        _ => {
            if let Some(most) = most.filter(|most| slices > *most) {
                let error = error!(
                    "the run asks for {slices} slices, and cluster.{name} has {}",
                    text::count(most as usize, "slice")
                );
                let place = job.spec.slices_place.as_ref().unwrap_or(&job.spec.cluster.place);
                report.add(
                    Check::ClusterCapacity,
                    is_ours,
                    error.at(place).help("raise the cluster's `slices`, or lower the run's"),
                );
            }
        }
    }
    let needed = if asked.is_arm { Platform::Arm64 } else { Platform::Amd64 };
    if let Some((id, image)) =
        job.spec.image.as_ref().zip(job.images.last()).filter(|(_, image)| image.platform() != needed)
    {
        let error =
            error!("{id} is for {}, and the machines of {} are {needed}", image.platform(), **asked).at(&asked.place);
        report.add(Check::ImagePlatform, true, error.help(format!("give {id} `platform = \"{needed}\"`")));
    }
}
