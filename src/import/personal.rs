//! The user's name and the date. Scripts put them into names to be unique, and each would give a run another key.
//!
//! They are left out only where they name nothing but the run and its output. Anywhere else they are vars.

use crate::maxtext::settings::{LOADED_CHECKPOINTS, RUN_NAME};
use crate::shell::{DATE, hole};

pub const NOTE: &str = "the user's name and the date are left out, so that the run is the same for everyone";
const NAMES: [&str; 3] = ["USER", "LOGNAME", DATE];

fn without(text: &str, name: &str) -> String {
    let hole = hole(name);
    let joined =
        [format!("-{hole}"), format!("_{hole}"), format!("{hole}-"), format!("{hole}_"), format!("{hole}/"), hole];
    joined.iter().fold(text.to_owned(), |text, part| text.replace(part, ""))
}

fn names_output(word: &str) -> bool {
    let Some((key, _)) = word.split_once('=') else { return false };
    let key = key.to_lowercase();
    key.contains("output") || key.ends_with(RUN_NAME) || key.ends_with("dump_to")
}

fn names_input(word: &str) -> bool {
    let key = word.split_once('=').map_or("", |(key, _)| key);
    LOADED_CHECKPOINTS.contains(&key) || key.contains("dataset") || key.ends_with("_files")
}

/// Leaves them out of `texts`, which are all that one workload or one script says. Returns whether it has.
/// `workload` is a workload's name, for which `run` stands in.
pub fn leave_out(texts: &mut [&mut String], workload: &str, run: &str) -> bool {
    let before: Vec<String> = texts.iter().map(|text| (**text).clone()).collect();
    let words = || before.iter().flat_map(|text| text.split_whitespace());
    let is_personal = NAMES.iter().any(|name| workload.contains(&hole(name)));
    // One that is only the user's name or the date cannot be told from other text.
    let is_distinct = NAMES.iter().all(|name| workload != hole(name)) && !workload.contains(&hole(""));
    if is_personal && is_distinct && !words().any(|word| names_input(word) && word.contains(workload)) {
        for text in texts.iter_mut() {
            **text = text.replace(workload, run);
        }
    }
    for name in NAMES {
        let mut words = texts.iter().flat_map(|text| text.split_whitespace()).filter(|word| word.contains(&hole(name)));
        // A name of nothing else would be empty.
        if words.all(|word| names_output(word) && !without(word, name).trim_end_matches(['\'', '"']).ends_with('=')) {
            for text in texts.iter_mut() {
                **text = without(text, name);
            }
        }
    }
    texts.iter().zip(&before).any(|(text, before)| **text != *before)
}
