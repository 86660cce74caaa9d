"""One case: MaxText's validation, its step, and what its trainer sets up around that."""

import contextlib
import importlib
import os
import sys
import traceback
from collections.abc import Callable
from types import ModuleType
from typing import Any

from . import causes, devices
from .step import Stop, Tracer

# These would reach other hosts, or write outside the trace's folder.
SILENCED = ("maybe_initialize_jax_distributed_system", "maybe_dump_jaxpr", "write_config_raw_keys_for_gcs")
# The kinds of data whose tokenizer `tokenizer_type` chooses.
TYPED_DATA = ("grain", "tfds")


def owners(name: str) -> list[ModuleType]:
    """The loaded modules of MaxText that have a function. Each version keeps it elsewhere."""
    modules = [module for own, module in list(sys.modules.items()) if own.split(".")[0] in causes.PACKAGES]
    return [module for module in modules if callable(vars(module).get(name))]


def find(name: str, in_module: str = "") -> Any:
    return next((vars(module)[name] for module in owners(name) if module.__name__.endswith(in_module)), None)


def replace(name: str, function: Callable[..., Any]) -> None:
    for module in owners(name):
        vars(module)[name] = function


def prepare(cases: list[dict[str, Any]]) -> None:
    """Imports what the cases share. What fails here fails again in each of them."""
    for case in cases:
        if case["depth"] in ("model", "step"):
            with contextlib.suppress(Exception):
                importlib.import_module(case["compiler"])
                importlib.import_module(case["compiler"].split(".")[0] + ".input_pipeline.input_pipeline_interface")
    devices.release()


def judge(case: dict[str, Any]) -> dict[str, Any]:
    trial = Trial(case)
    try:
        trial.run()
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        is_meshless = trial.stage == "step" and trial.tracer is not None and trial.tracer.mesh is None
        trial.verdict["failure"] = causes.describe("mesh" if is_meshless else trial.stage, error)
    return trial.verdict


def raise_again(error: Exception) -> None:
    raise error


class Trial:
    def __init__(self, case: dict[str, Any]) -> None:
        self.case = case
        self.stage = "devices"
        self.verdict: dict[str, Any] = {}
        self.argv: list[str] = [str(sys.modules[case["module"]].__file__), *case["arguments"]]
        self.config: Any = None
        self.tracer: Tracer | None = None

    def run(self) -> None:
        depth = self.case["depth"]
        if depth == "import":
            return
        devices.stand_in(self.case["hardware"])
        # The backend has read its own flags by now, and would abort at those of another.
        os.environ.update(self.case["variables"])
        for name in SILENCED:
            replace(name, lambda *_, **__: None)
        replace("_handle_config_exception", raise_again)

        self.stage = "config"
        self.validate()
        self.verdict["scan_layers"] = getattr(self.config, "scan_layers", None)
        if depth == "config":
            return
        if depth == "step":
            self.set_up()
        self.stage = "step"
        self.trace(is_whole=depth == "step")

    def validate(self) -> None:
        """Runs the program up to its config, so that it adds its own settings and chooses its own class."""
        loader = next(module for module in owners("initialize") if module.__name__.endswith("pyconfig"))
        names: list[str] = ["initialize", "initialize_pydantic"]
        originals = {name: vars(loader)[name] for name in names if name in vars(loader)}

        def stopping(original: Callable[..., Any]) -> Callable[..., Any]:
            def initialize(argv: list[str], *more: Any, **named: Any) -> None:
                vars(loader).update(originals)
                self.argv = list(argv)
                # The oldest versions return nothing.
                self.config = original(argv, *more, **named) or loader.config
                raise Stop

            return initialize

        vars(loader).update({name: stopping(original) for name, original in originals.items()})
        with contextlib.suppress(Stop):
            sys.modules[self.case["module"]].main(self.argv)

    def set_up(self) -> None:
        config = self.config
        if validate := find("validate_train_config"):
            validate(config)

        self.stage = "profiler"
        if (profiler := find("Profiler", ".profiler")) and not getattr(config, "managed_mldiagnostics", False):
            profiler(config)

        self.stage = "tokenizer"
        is_typed = config.dataset_type in TYPED_DATA and getattr(config, "tokenize_train_data", True)
        is_file = getattr(config, "tokenizer_type", "huggingface") != "huggingface"
        if is_typed and is_file and os.path.isfile(config.tokenizer_path) and (build := find("build_tokenizer")):
            build(config.tokenizer_path, config.tokenizer_type, False, False, None)

    def trace(self, is_whole: bool) -> None:
        config = self.config
        self.tracer = Tracer(importlib.import_module(self.case["compiler"]), is_whole)
        self.tracer.run(self.argv)

        self.stage = "state"
        parameters = self.tracer.parameters()
        self.verdict["shapes"] = {name: list(leaf.shape) for name, leaf in parameters.items()}
        memory = self.tracer.memory(config)
        # Adapters are laid over the model later, and only those have a state in the optimizer.
        if getattr(getattr(config, "lora", None), "enable_lora", False):
            memory["optimizer"] = 0
        self.verdict["memory"] = memory
        if not is_whole:
            return

        self.stage = "sharding"
        is_exempt = any(getattr(config, key, False) for key in ("using_pipeline_parallelism", "use_multimodal"))
        if (require := find("assert_params_sufficiently_sharded")) and not is_exempt:
            if not getattr(config, "enable_diloco", False):
                require(parameters, self.tracer.mesh, config.sharding_tolerance)

        self.stage = "data"
        # Which hosts load data is not known here, and nothing is to be read.
        if config.dataset_type != "synthetic" and config.expansion_factor_real_data <= 1:
            if (create := find("create_data_iterator")) and owners("create_process_specific_iterator"):
                replace("create_process_specific_iterator", lambda *_, **__: None)
                create(config, self.tracer.mesh)
