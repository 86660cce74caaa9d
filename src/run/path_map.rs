//! Without a container, a path in the image has to be rewritten to where its files are.

use std::path::PathBuf;

/// Paths in the image, each with its real place.
pub type PathMap = [(String, PathBuf)];

fn translate_path(mapped: &PathMap, path: &str) -> String {
    let mut fitting = Vec::new();
    for (root, real) in mapped {
        if let Some(rest) = path.strip_prefix(root.as_str())
            && (rest.is_empty() || rest.starts_with('/'))
        {
            fitting.push((root.len(), real, rest));
        }
    }
    match fitting.into_iter().max_by_key(|(length, ..)| *length) {
        Some((_, real, rest)) => format!("{}{rest}", real.display()),
        None => path.to_owned(),
    }
}

/// The path may be the whole text, follow `key=`, or be in a list with `:`. Anything else, such as a script, stays as it is.
pub fn translate(mapped: &PathMap, text: &str) -> String {
    let is_key = |key: &str| key.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    let (key, value) = match text.split_once('=') {
        Some((key, _)) if is_key(key) => text.split_at(key.len() + 1),
        _ => ("", text),
    };
    if value.contains(char::is_whitespace) && !value.starts_with('/') {
        return text.to_owned();
    }
    let paths: Vec<String> = value.split(':').map(|path| translate_path(mapped, path)).collect();
    format!("{key}{}", paths.join(":"))
}
