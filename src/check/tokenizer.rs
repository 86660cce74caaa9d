//! Whether a tokenizer's path suits its type.

use super::Report;
use super::config::Config;
use crate::error;
use crate::manifest::spec::Check;
use crate::shell::has_hole;

const PATH: &str = "tokenizer_path";
const TYPE: &str = "tokenizer_type";
/// Only these kinds of data go by the type. Hugging Face's own always take its tokenizers.
const TYPED_DATA: [&str; 2] = ["grain", "tfds"];
/// How the files of the other types are named, or the folders that hold them.
const FILE_WORDS: [&str; 5] = ["tokenizer", "assets", ".model", ".tiktoken", "spm"];

pub fn check(report: &mut Report<'_>, config: &Config<'_>) {
    let text = |key: &str| config.value(key).and_then(|value| value.as_str().map(str::to_owned));
    let (Some(path), Some(kind), Some(data)) = (config.call.written(PATH), text(TYPE), text("dataset_type")) else {
        return;
    };
    if kind == "huggingface" || !TYPED_DATA.contains(&data.as_str()) || !is_hub_name(path) {
        return;
    }
    if !report.job.has_container() && report.job.host_folder().join(path).exists() {
        return;
    }
    let error = error!("`{path}` looks like a model on Hugging Face, and `{TYPE}` is `{kind}`, which reads a file");
    let help = format!("set `{TYPE} = \"huggingface\"`");
    report.add(Check::TokenizerType, false, error.at(config.call.place_of(PATH)).help(help));
}

fn is_hub_name(path: &str) -> bool {
    let is_part = |part: &str| part.starts_with(char::is_alphanumeric) && !part.contains(['/', ':', '$']);
    let has_two_parts = path.split_once('/').is_some_and(|(owner, name)| is_part(owner) && is_part(name));
    has_two_parts && !has_hole(path) && !FILE_WORDS.iter().any(|word| path.contains(word))
}
