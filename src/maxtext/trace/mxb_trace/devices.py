"""CPU devices that pass for a run's own. MaxText chooses its kernels, and jax its mesh, by what a device says."""

import itertools
from typing import Any

import jax
import jax.extend


def release() -> None:
    """Ends any backend that an import has started, since its threads would not survive a fork."""
    jax.extend.backend.clear_backends()


def stand_in(hardware: dict[str, Any]) -> None:
    per_slice = hardware["devices_per_slice"]
    count = per_slice * hardware["slices"]
    jax.config.update("jax_num_cpu_devices", count)
    device_class = type(jax.devices()[0])
    jax.process_count = lambda backend=None: hardware["processes"]
    jax.local_device_count = lambda backend=None: count // hardware["processes"]
    if hardware["platform"] == "cpu":
        return

    jax.default_backend = lambda: hardware["platform"]
    traits = {
        "platform": lambda _: hardware["platform"],
        "device_kind": lambda _: hardware["kind"],
        "slice_index": lambda device: device.id // per_slice,
    }
    if hardware["platform"] == "tpu":
        per_chip = hardware["devices_per_chip"]
        sides = [*hardware["topology"], 1][:3]
        chips = [[x, y, z] for z, y, x in itertools.product(*(range(side) for side in reversed(sides)))]
        traits["coords"] = lambda device: chips[device.id % per_slice // per_chip]
        traits["core_on_chip"] = lambda device: device.id % per_chip
        traits["num_cores"] = lambda _: hardware["cores_per_device"]
    for name, trait in traits.items():
        setattr(device_class, name, property(trait))
