//! The manifests that `mxb init` starts from. The first line of each says what it is for.

use crate::error;
use crate::error::Result;

const TEMPLATES: &[(&str, &str)] = &[
    ("tiny", include_str!("../../maxtext.toml.example")),
    ("hello", include_str!("../../recipes/hello.toml")),
    ("dev", include_str!("../../recipes/dev.toml")),
    ("finetune", include_str!("../../recipes/finetune/maxtext.toml")),
    ("sweep", include_str!("../../recipes/sweep.toml")),
    ("tpu", include_str!("../../recipes/images/tpu.toml")),
    ("tpu-nightly", include_str!("../../recipes/images/tpu-nightly.toml")),
    ("tpu-jax", include_str!("../../recipes/images/tpu-jax.toml")),
    ("tpu-stable-stack", include_str!("../../recipes/images/tpu-stable-stack.toml")),
    ("tpu-custom-wheels", include_str!("../../recipes/images/tpu-custom-wheels.toml")),
    ("tpu-custom-libtpu", include_str!("../../recipes/images/tpu-custom-libtpu.toml")),
    ("tpu-post-training", include_str!("../../recipes/images/tpu-post-training.toml")),
    ("gpu", include_str!("../../recipes/images/gpu.toml")),
    ("gpu-nightly", include_str!("../../recipes/images/gpu-nightly.toml")),
    ("gpu-jax", include_str!("../../recipes/images/gpu-jax.toml")),
    ("gpu-pinned", include_str!("../../recipes/images/gpu-pinned.toml")),
    ("gpu-stable-stack", include_str!("../../recipes/images/gpu-stable-stack.toml")),
    ("prebuilt", include_str!("../../recipes/images/prebuilt.toml")),
    ("nightly-images", include_str!("../../recipes/nightly-images.toml")),
    ("unit-tests", include_str!("../../recipes/unit-tests.toml")),
    ("ironwood-lustre", include_str!("../../recipes/ironwood-lustre.toml")),
    ("rl", include_str!("../../recipes/rl.toml")),
    ("mixtral-8x7b", include_str!("../../recipes/mixtral-8x7b.toml")),
];

/// What goes beside the manifest of `finetune`.
const FINETUNE_FILES: &[(&str, &str)] = &[
    ("model.yml", include_str!("../../recipes/finetune/model.yml")),
    ("prepare.py", include_str!("../../recipes/finetune/prepare.py")),
    ("convert.py", include_str!("../../recipes/finetune/convert.py")),
    ("evaluate.py", include_str!("../../recipes/finetune/evaluate.py")),
    ("train.jsonl", include_str!("../../recipes/finetune/train.jsonl")),
    ("eval.jsonl", include_str!("../../recipes/finetune/eval.jsonl")),
];

/// Each template's name, and what it is for.
pub fn summaries() -> impl Iterator<Item = (&'static str, &'static str)> {
    TEMPLATES.iter().map(|(name, text)| {
        let first_line = text.lines().next().unwrap_or_default();
        (*name, first_line.trim_start_matches("# ").trim_end_matches('.'))
    })
}

/// A template's manifest, for a project of the name `project`, which has to need no escaping.
///
/// A recipe's `lockfile` is a path in this repository, so it is left out.
pub fn text(name: &str, project: &str) -> Result<String> {
    let Some((_, recipe)) = TEMPLATES.iter().find(|(own, _)| *own == name) else {
        return Err(error!("there is no template `{name}`").help("`mxb init --help` lists them"));
    };
    let mut text = String::new();
    let mut is_in_project = false;
    for line in recipe.split_inclusive('\n') {
        if line.starts_with('[') {
            is_in_project = line.starts_with("[project]");
        }
        if is_in_project && line.starts_with("name = ") {
            text += &format!("name = \"{project}\"   # clusters know your runs and resources by it\n");
        } else if !line.starts_with("lockfile = ") {
            text += line;
        }
    }
    Ok(text)
}

/// The name and the text of each file that goes beside a template's manifest.
pub fn files(name: &str) -> &'static [(&'static str, &'static str)] {
    if name == "finetune" { FINETUNE_FILES } else { &[] }
}
