//! A small MaxText in the shape of each era, written for these tests. The real tier holds the checks against real ones.

use super::Wheel;

const BASE: &str = "
run_name: ''
model_name: default
override_model_config: False
base_output_directory: ''
dataset_path: ''
dataset_type: tfds
steps: 100
per_device_batch_size: 12.0
profiler: ''
attention: auto
emb_dim: 64
num_pipeline_microbatches: -1
mesh_axes: [data, stage, fsdp, tensor]
logical_axis_rules: [[activation_batch, [data, fsdp]]]
ici_data_parallelism: 1
ici_pipeline_parallelism: 1
ici_fsdp_parallelism: -1
ici_tensor_parallelism: 1
dcn_data_parallelism: -1
dcn_fsdp_parallelism: 1
";

const OLD_LOADER: &str = r#"
def validate_profiler(s):
  """A docstring."""
  valid = ("", "xplane")
  if s not in valid:
    raise ValueError(s)

def validate_no_keys_overwritten_twice(a, b): ...

def validate_keys(keys):
  validate_profiler(keys["profiler"])
"#;

const NEW_LOADER: &str = r#"
def resolve_config_path(path): ...
def _resolve_or_infer_config(argv): ...

def validate_no_keys_overridden_twice(a, b):
  raise ValueError("with different values")

def _prepare_for_pydantic(raw):
  for key in raw:
    if key not in types.MaxTextConfig.model_fields:
      raise ValueError(key)
    if key in ("run_name",): ...
"#;

const TYPES: &str = r#"
class Profiler(str, Enum):
  NONE = ""
  XPLANE = "xplane"

type ModelName = Literal["default", "small-1b"]
PathStr = str

class Lora(BaseModel):
  rank: int = 0

class Run(BaseModel):
  run_name: str = Field("", description="…")
  model_name: ModelName = "default"
  override_model_config: bool = False
  base_output_directory: PathStr = ""
  dataset_path: None | PathStr = None
  dataset_type: str = "tfds"
  steps: int = Field(100, ge=-1)
  per_device_batch_size: int | float = 12
  profiler: Profiler = Profiler.NONE
  attention: str = "auto"
  emb_dim: PositiveInt = 64
  only_declared: Optional[list[PositiveInt]] = None

class Mesh(BaseModel):
  num_pipeline_microbatches: int = -1
  mesh_axes: list[str] = []
  logical_axis_rules: Any = []
  ici_data_parallelism: int = 1
  ici_pipeline_parallelism: int = 1
  ici_fsdp_parallelism: int = -1
  ici_tensor_parallelism: int = 1
  dcn_data_parallelism: int = -1
  dcn_fsdp_parallelism: int = 1

class MaxTextConfig(
    Run,  # a comment
    Mesh,
):
  lora: Lora = Field(default_factory=Lora)
"#;

/// Only the first chain refuses what is left.
const LAYER: &str = r#"
def attend(self):
  if ragged: ...
  elif self.attention_kernel == "dot" or (self.attention_kernel == "auto" and short): ...
  elif self.attention_kernel in ("flash", "auto"): ...
  elif self.attention_kernel == "paged": ...
  else:
    raise ValueError(self.attention_kernel)
  if cfg.dataset_type == "tfds": ...
  elif cfg.dataset_type == "grain": ...
  elif cfg.dataset_type == "hf": ...
  else: ...
"#;

/// Says what the real one does, and leaves a line in `CALLS` each time.
const COMPILER: &str = r#"
import os, socket, sys
open(os.environ["CALLS"], "a").write(f"{sys.argv[1:]} {os.environ.get('LIBTPU_INIT_ARGS')} {socket.if_nameindex()}\n")
if "per_device_batch_size=64" in sys.argv:
    sys.exit("JaxRuntimeError: RESOURCE_EXHAUSTED: Ran out of memory in memory space hbm. Used 40.00G of 31.24G hbm.")
if "steps=13" in sys.argv:
    sys.exit("an accident")
print("Peak memory: 2.50 GiB")
"#;

pub const OLD: [(&str, &str); 4] = [
    ("MaxText/train.py", "from MaxText import pyconfig\n"),
    ("MaxText/pyconfig.py", OLD_LOADER),
    ("MaxText/configs/base.yml", BASE),
    ("MaxText/configs/models/small-1b.yml", "emb_dim: 128\n"),
];

/// `edit` is applied to each file.
pub fn wheel(version: &str, edit: impl Fn(&str) -> String) -> Wheel {
    let files = [
        ("trainers/pre_train/train.py", "print('trained')\n"),
        ("trainers/pre_train/train_compile.py", COMPILER),
        ("inference/decode.py", ""),
        ("layers/attention_op.py", LAYER),
        ("configs/pyconfig.py", NEW_LOADER),
        ("configs/types.py", TYPES),
        ("configs/base.yml", BASE),
        ("configs/models/small-1b.yml", "emb_dim: 128\n"),
    ];
    files
        .iter()
        .fold(Wheel::new("maxtext", version), |wheel, (path, text)| wheel.file(&format!("maxtext/{path}"), edit(text)))
}
