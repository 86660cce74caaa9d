//! Whether a machine has TPU chips, as JAX tells: by their PCI ids.

use std::fs;
use std::sync::LazyLock;

const DEVICES: &str = "/sys/bus/pci/devices";
const GOOGLE: &str = "0x1ae0";
const TPUS: [(&str, &str); 6] =
    [("0x0027", "v3"), ("0x005e", "v4"), ("0x0062", "v5p"), ("0x0063", "v5e"), ("0x006f", "v6e"), ("0x0076", "tpu7x")];
/// A TPU VM tells libtpu about itself in the variables that start so.
pub const TPU_VARIABLE_PREFIXES: [&str; 2] = ["TPU_", "MEGASCALE_"];

/// The family of a device whose id is given as `vendor:device`, if it is a TPU.
pub fn tpu_family(pci_id: &str) -> Option<&'static str> {
    let device = pci_id.strip_prefix(GOOGLE)?.strip_prefix(':')?;
    TPUS.iter().find(|(id, _)| *id == device).map(|(_, family)| *family)
}

pub fn has_tpu() -> bool {
    static FOUND: LazyLock<bool> = LazyLock::new(|| {
        fs::read_dir(DEVICES).into_iter().flatten().flatten().any(|device| {
            let read = |name: &str| fs::read_to_string(device.path().join(name)).unwrap_or_default();
            tpu_family(&format!("{}:{}", read("vendor").trim(), read("device").trim())).is_some()
        })
    });
    *FOUND
}
