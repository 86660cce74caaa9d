//! Finds the tokens in a script, so that none is written into a manifest or a note.

use crate::shell::{has_hole, hole};

const ENDINGS: [&str; 7] = ["TOKEN", "SECRET", "PASSWORD", "API_KEY", "ACCESS_KEY", "PRIVATE_KEY", "WANDB_KEY"];

pub fn is_secret(name: &str) -> bool {
    ENDINGS.iter().any(|ending| name.to_uppercase().replace('-', "_").ends_with(ending))
}

/// A number is a setting, such as `BOS_TOKEN=1`.
pub fn holds_secret(name: &str, value: &str) -> bool {
    is_secret(name) && value.parse::<i64>().is_err()
}

/// A command with a named hole in place of each token.
pub fn redact(command: &str) -> String {
    let (mut text, mut earlier) = (String::new(), ["", ""]);
    for piece in command.split_inclusive(char::is_whitespace) {
        let word = piece.trim_end();
        let (name, value) = match (earlier, word.split_once('=')) {
            (_, Some(assignment)) => assignment,
            (["wandb", "login"], _) => ("WANDB_API_KEY", word),
            ([_, option], _) if option.starts_with("--") => (option, word),
            _ => ("", word),
        };
        let value = value.trim_matches(['"', '\'', ';']);
        let is_hugging_faces =
            value.strip_prefix("hf_").is_some_and(|rest| rest.len() >= 30 && rest.chars().all(char::is_alphanumeric));
        let name = if is_hugging_faces { "HF_TOKEN" } else { name };
        if holds_secret(name, value) && value.starts_with(char::is_alphanumeric) && !has_hole(value) {
            let (before, after) = piece.rsplit_once(value).unwrap_or_default();
            let variable = hole(&crate::base::host::variable_part(name.trim_matches(['-', '"', '\''])));
            text += &format!("{}{variable}{}", before.replace('\'', "\""), after.replace('\'', "\""));
        } else {
            text += piece;
        }
        earlier = if word.is_empty() { earlier } else { [earlier[1], word] };
    }
    text
}
