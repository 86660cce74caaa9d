//! The manifests that `mxb init` starts from. The first line of each says what it is for.

use clap::builder::{PossibleValue, PossibleValuesParser};

const TEMPLATES: &[(&str, &str)] = &[("tiny", include_str!("../../maxtext.toml.example"))];

pub fn parser() -> PossibleValuesParser {
    let summary = |text: &'static str| text.lines().next().unwrap_or("").trim_start_matches("# ").trim_end_matches('.');
    PossibleValuesParser::new(TEMPLATES.iter().map(|(name, text)| PossibleValue::new(name).help(summary(text))))
}

/// `name` has passed [`parser`].
pub fn text(name: &str) -> &'static str {
    TEMPLATES.iter().find(|(own, _)| *own == name).map_or("", |(_, text)| text)
}
