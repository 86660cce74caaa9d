//! Text as people save and read it.

pub mod json;
pub mod lines;

use std::io::Read;
use std::path::Path;

use crate::error::{Context, Result};
use crate::{bail, error};

/// The largest manifest or requirements file.
pub const MAX_TEXT_BYTES: u64 = 16 << 20;

/// Reads a file that a user wrote: UTF-8, or what its BOM says. Any line ending gives the same text.
pub fn read(path: &Path) -> Result<String> {
    let bytes = read_bytes(path, MAX_TEXT_BYTES)?;
    decode(&bytes).on_path("read", path).map_err(|error| error.help("save it as UTF-8"))
}

/// Reads a file of at most `limit` bytes.
pub fn read_bytes(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let file = std::fs::File::open(path).on_path("read", path)?;
    let mut bytes = Vec::new();
    file.take(limit + 1).read_to_end(&mut bytes).on_path("read", path)?;
    if bytes.len() as u64 > limit {
        return Err(error!("{} is larger than the limit of {}", path.display(), size(limit))
            .help("check that it is the file that was meant, and that it is whole"));
    }
    Ok(bytes)
}

/// As [`read`], for a file's bytes.
pub fn decode(bytes: &[u8]) -> Result<String> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let text = normalize(&text);
    let line_of = |character: char| text.split(character).next().unwrap_or("").split('\n').count();
    if text.contains('\0') {
        bail!("line {} holds a NUL byte, as UTF-16 without a BOM and binary files do", line_of('\0'));
    }
    if is_malformed {
        bail!("line {} is not {}", line_of(char::REPLACEMENT_CHARACTER), encoding.name());
    }
    Ok(text)
}

/// Text with `\n` for each line ending, and without the marks that editors put at its start and end.
pub fn normalize(text: &str) -> String {
    let text = text.trim_start_matches('\u{FEFF}').trim_end_matches('\u{1A}');
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// Whether a path from an archive stays below the folder that it is unpacked into.
pub fn is_safe_path(path: &str) -> bool {
    !path.contains('\0') && path.split('/').all(|part| !matches!(part, "" | "." | ".."))
}

/// Whether `path` is `folder`, or inside it.
pub fn is_below(path: &str, folder: &str) -> bool {
    path.strip_prefix(folder.trim_end_matches('/')).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// The path of an archive's entry, cleaned. One that could lead out of the archive is refused.
pub fn archive_path(raw: &[u8]) -> Result<String> {
    let written = String::from_utf8_lossy(raw);
    let path = written.split('/').filter(|part| !matches!(*part, "" | ".")).collect::<Vec<_>>().join("/");
    let leads_out = written.starts_with(['/', '\\']) || written.split(['/', '\\']).any(|part| part == "..");
    if leads_out || written.contains(['\0', char::REPLACEMENT_CHARACTER]) {
        bail!("it holds the unsafe path `{}`", written.escape_debug());
    }
    Ok(path)
}

/// The candidate that `word` is most likely a slip for.
pub fn nearest<S: AsRef<str>>(word: &str, candidates: impl IntoIterator<Item = S>) -> Option<S> {
    let word = word.to_lowercase();
    let distance = |candidate: &str| {
        let candidate = candidate.to_lowercase();
        let edits = strsim::damerau_levenshtein(&word, &candidate);
        let related =
            word.len() >= 3 && candidate.len() >= 3 && (candidate.starts_with(&word) || word.starts_with(&candidate));
        (related || edits <= (word.len().max(candidate.len()) / 3).max(1)).then_some(edits)
    };
    let scored = candidates.into_iter().filter_map(|candidate| Some((distance(candidate.as_ref())?, candidate)));
    scored.min_by_key(|(edits, _)| *edits).map(|(_, candidate)| candidate)
}

/// The next step after an unknown name: the nearest one, or else those that exist.
pub fn suggest<S: AsRef<str>>(word: &str, candidates: impl IntoIterator<Item = S>) -> String {
    let candidates: Vec<S> = candidates.into_iter().collect();
    match nearest(word, &candidates) {
        Some(candidate) => format!("did you mean `{}`?", candidate.as_ref()),
        None if candidates.is_empty() => "none is declared yet; declare it, or remove this".to_owned(),
        None => format!("use one of: {}", list(&candidates, 20)),
    }
}

/// The first `most` items, and how many more there are.
pub fn list(items: &[impl AsRef<str>], most: usize) -> String {
    let shown = items.iter().take(most).map(AsRef::as_ref).collect::<Vec<_>>().join(", ");
    if items.len() > most { format!("{shown} and {} more", items.len() - most) } else { shown }
}

/// The first `most` characters, and an ellipsis if there are more.
pub fn shorten(text: &str, most: usize) -> String {
    text.char_indices().nth(most).map_or_else(|| text.to_owned(), |(end, _)| format!("{}…", &text[..end]))
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Such as `2h 5m 30s`.
pub fn duration(duration: std::time::Duration) -> String {
    format!("{:#}", jiff::SignedDuration::from_secs(duration.as_secs().cast_signed()))
}

/// Seconds, or a text such as `1h 30m`.
pub fn parse_duration(written: &str) -> Option<std::time::Duration> {
    let with_units = || {
        let span = written.trim().parse::<jiff::Span>().ok()?;
        span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
    };
    written.trim().parse().ok().map(std::time::Duration::from_secs).or_else(with_units)
}

/// As Docker reads a size: `2g`, `2GB` and `2Gi` are all 2³¹ bytes.
pub fn parse_size(written: &str) -> Option<u64> {
    let written = written.to_lowercase();
    let (digits, unit) = written.split_at(written.find(|c: char| !c.is_ascii_digit()).unwrap_or(written.len()));
    let unit = unit.trim().trim_end_matches('b').trim_end_matches('i');
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == unit)?;
    digits.parse::<u64>().ok()?.checked_mul(1 << (10 * power))
}

/// What follows the number in one of Kubernetes' quantities, and its factor.
const SUFFIXES: [(&str, f64); 13] = [
    ("", 1.0),
    ("k", 1e3),
    ("M", 1e6),
    ("G", 1e9),
    ("T", 1e12),
    ("P", 1e15),
    ("E", 1e18),
    ("Ki", 1024.0),
    ("Mi", 1_048_576.0),
    ("Gi", 1_073_741_824.0),
    ("Ti", 1_099_511_627_776.0),
    ("Pi", 1_125_899_906_842_624.0),
    ("Ei", 1_152_921_504_606_846_976.0),
];

/// As Kubernetes reads a quantity: `1k` is 1000, and `500m` is a half.
pub fn parse_quantity(written: &str) -> Option<f64> {
    let (number, suffix) = written.split_at(written.trim_end_matches(char::is_alphabetic).len());
    let number: f64 = number.parse().ok()?;
    if suffix == "m" {
        return Some(number / 1e3);
    }
    SUFFIXES.iter().find(|(own, _)| *own == suffix).map(|(_, factor)| number * factor)
}

pub fn size(bytes: u64) -> String {
    indicatif::HumanBytes(bytes).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(unit).collect()
    }

    #[test]
    fn every_way_of_saving_gives_the_same_text() {
        let marked = "\u{FEFF}a = \"é\"\r\n";
        let little = utf16(marked, u16::to_le_bytes);
        let big = utf16(marked, u16::to_be_bytes);
        for bytes in [marked.as_bytes(), "a = \"é\"\r".as_bytes(), &little, &big] {
            assert_eq!(decode(bytes).unwrap(), "a = \"é\"\n");
        }
    }

    #[test]
    fn no_encoding_is_guessed() {
        assert_eq!(decode(b"a\n\xE9").unwrap_err().to_string(), "line 2 is not UTF-8");
        assert_eq!(decode(b"\xFF\xFEa\0b").unwrap_err().to_string(), "line 1 is not UTF-16LE");
        for unit in [u16::to_le_bytes, u16::to_be_bytes] {
            let error = decode(&utf16("a = \"é\"\n", unit)).unwrap_err();
            assert!(error.to_string().contains("UTF-16 without a BOM"), "{error}");
        }
    }
}
