"""Traces the training step with MaxText's own ahead-of-time compiler, which is stopped before it compiles."""

import math
from types import ModuleType, SimpleNamespace
from typing import Any

import jax

# The parts of a state's path under which an optimizer keeps its own.
OPTIMIZER = {"opt_state", "optimizer"}
# What stands in a parameter's path in some versions only.
WRAPPERS = {"model", "params"}


class Stop(BaseException):
    """Ends MaxText's program once it has shown enough. MaxText catches no such exception."""


class Tracer:
    def __init__(self, compiler: ModuleType, is_whole: bool) -> None:
        """Unless `is_whole`, only the model and its optimizer are made."""
        self.compiler = compiler
        self.is_whole = is_whole
        self.mesh: Any = None
        self.state: Any = None
        self.shardings: Any = None

    def run(self, argv: list[str]) -> None:
        make_mesh = self.compiler.get_topology_mesh

        def keep_mesh(config: Any) -> Any:
            self.mesh = make_mesh(config)
            return self.mesh

        slice_ = SimpleNamespace(
            platform="tpu", topology_name=None, chip_config_name=None, chips_per_host_bounds=None, wrap=None
        )
        vars(self.compiler).update(
            validate_config=lambda config: None,
            accelerator_to_spec_map=SimpleNamespace(get_system_characteristics=lambda name: slice_),
            get_topology_desc=lambda **_: SimpleNamespace(devices=jax.devices()),
            get_topology_mesh=keep_mesh,
            jax=JaxThatOnlyTraces(self),
        )
        try:
            self.compiler.main(argv)
        except Stop:
            return

    def leaves(self) -> list[tuple[list[str], Any, Any]]:
        """The path, the shape and the sharding of each array of the state."""
        shardings = {names(path): leaf for path, leaf in jax.tree_util.tree_leaves_with_path(self.shardings)}
        found = []
        for path, leaf in jax.tree_util.tree_leaves_with_path(self.state):
            if not jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key) and "rngs" not in names(path):
                found.append((list(names(path)), leaf, shardings.get(names(path)) or leaf.sharding))
        return found

    def parameters(self) -> dict[str, Any]:
        found = {}
        for path, leaf, sharding in self.leaves():
            if not OPTIMIZER.intersection(path) and leaf.shape:
                name = "/".join(part for part in path if part not in WRAPPERS)
                found[name] = jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding)
        return found

    def memory(self, config: Any) -> dict[str, int]:
        """The bytes on each device. What is kept in the host's memory does not count."""
        sizes = {"parameters": 0, "optimizer": 0}
        is_offloaded = {
            "parameters": getattr(config, "parameter_memory_host_offload", False),
            "optimizer": getattr(config, "optimizer_memory_host_offload", False),
        }
        for path, leaf, sharding in self.leaves():
            part = "optimizer" if OPTIMIZER.intersection(path) else "parameters"
            if not is_offloaded[part]:
                sizes[part] += math.prod(sharding.shard_shape(leaf.shape)) * leaf.dtype.itemsize
        return sizes


def names(path: Any) -> tuple[str, ...]:
    parts = (str(getattr(key, "key", getattr(key, "name", getattr(key, "idx", key)))) for key in path)
    return tuple(part for part in parts if part not in ("value", "raw_value"))


class JaxThatOnlyTraces:
    """What the compiler's module takes for jax."""

    def __init__(self, tracer: Tracer) -> None:
        self.tracer = tracer

    def __getattr__(self, name: str) -> Any:
        return getattr(jax, name)

    def jit(self, function: Any, **options: Any) -> Any:
        jitted = jax.jit(function, **options)

        def lower(*arguments: Any, **named: Any) -> None:
            self.tracer.state = arguments[0]
            self.tracer.shardings = options["in_shardings"][0]
            if self.tracer.is_whole:
                jitted.trace(*arguments, **named)
            raise Stop

        return SimpleNamespace(lower=lower, trace=lower)
