//! Credentials. A [`Secret`] cannot be printed, and every message passes through [`scrub`] in case a helper echoes one.

use std::borrow::Cow;
use std::fmt;
use std::sync::Mutex;

use percent_encoding::percent_decode_str;
use url::Url;

use super::mutex::locked;

static KNOWN: Mutex<Vec<String>> = Mutex::new(Vec::new());
/// Hiding a shorter value would hide ordinary words too.
const SHORTEST_SCRUBBED: usize = 6;
const HIDDEN: &str = "****";

#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn new(value: impl Into<String>) -> Self {
        let value = value.into();
        let mut known = locked(&KNOWN);
        if value.len() >= SHORTEST_SCRUBBED && !known.contains(&value) {
            known.push(value.clone());
        }
        Self(value)
    }

    /// A value that a run may print. Its output is scrubbed line by line, so each line is a secret too.
    pub fn of_lines(value: &str) -> Self {
        value.lines().for_each(|line| _ = Self::new(line));
        Self::new(value.trim_end_matches('\n'))
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(HIDDEN)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Login {
    pub username: String,
    pub password: Secret,
}

impl Login {
    /// Removes the user and password from `url`, and returns them.
    pub fn take_from(url: &mut Url) -> Option<Self> {
        if url.username().is_empty() && url.password().is_none() {
            return None;
        }
        let decode = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let login =
            Self { username: decode(url.username()), password: Secret::new(decode(url.password().unwrap_or(""))) };
        // Both succeed on any URL that could hold a user.
        let _ = (url.set_username(""), url.set_password(None));
        Some(login)
    }
}

/// An address without its user, password and query, any of which may be a token. Other text is returned as it is.
pub fn public_address(address: &str) -> String {
    let Some(mut url) = Url::parse(address).ok().filter(Url::has_host) else { return address.to_owned() };
    if url.password().is_some() || !url.scheme().ends_with("ssh") {
        Login::take_from(&mut url);
    }
    url.set_query(None);
    url.into()
}

/// Hides known secrets, and the user and password of any HTTP address.
pub fn scrub(text: &str) -> Cow<'_, str> {
    let mut text = Cow::Borrowed(text);
    for secret in locked(&KNOWN).iter() {
        if text.contains(secret.as_str()) {
            text = text.replace(secret.as_str(), HIDDEN).into();
        }
    }
    let mut from = 0;
    while let Some(found) = text[from..].find("://") {
        let scheme = &text[..from + found];
        from += found + 3;
        let authority = text[from..].split(|c: char| c.is_whitespace() || "/\"`".contains(c)).next().unwrap_or("");
        if let Some(at) = authority.rfind('@').filter(|_| scheme.ends_with("http") || scheme.ends_with("https")) {
            // The same width keeps a diagnostic's underline in place.
            let hidden = "*".repeat(authority[..at].chars().count());
            text.to_mut().replace_range(from..from + at, &hidden);
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_lose_their_credentials() {
        assert_eq!(public_address("https://me:pw@example.com/a?token=1"), "https://example.com/a");
        assert_eq!(public_address("ssh://git@example.com/a"), "ssh://git@example.com/a");
        assert_eq!(scrub("see https://me:pw@example.com/a@b"), "see https://*****@example.com/a@b");
    }
}
