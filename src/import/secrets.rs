//! Finds the tokens in a script, so that none is written into a manifest or a note.
//!
//! A token comes from the environment of whoever applies the run.

use std::collections::{HashMap, HashSet};

use super::program::Program;
use crate::maxtext::settings::{VARIABLE_PREFIX, variable_of};
use crate::secret::{literal, real};
use crate::shell::{self, has_hole, hole};
use crate::system::host::variable_part;

const ENDINGS: [&str; 7] = ["TOKEN", "SECRET", "PASSWORD", "API_KEY", "ACCESS_KEY", "PRIVATE_KEY", "WANDB_KEY"];

fn is_secret(name: &str) -> bool {
    let variable = variable_part(name);
    ENDINGS.iter().any(|ending| variable.ends_with(ending)) && !real::is_tokenizers(name)
}

/// A number is a setting, and a value such as `<|endoftext|>` or `[PAD]` is a tokenizer's.
pub fn holds_secret(name: &str, value: &str) -> bool {
    let is_marker = value.starts_with(['<', '[']) && value.ends_with(['>', ']']);
    is_secret(name) && value.parse::<i64>().is_err() && !is_marker
}

/// What to set a variable to, if the script has its value written out.
const WRITTEN: &str = "the value that the script has";

/// An entry of a run's `secrets`.
pub struct Taken {
    /// As the run sees it.
    pub variable: String,
    /// The variable of this machine that gives its value.
    pub origin: String,
    /// What to set that to, unless the script reads the same variable.
    pub stands_for: Option<String>,
}

/// The variables that stand for tokens. Two different tokens never share one.
#[derive(Default)]
pub struct Tokens {
    /// By the token.
    variables: HashMap<String, String>,
    /// Those, and the script's own variables that it uses as passwords.
    names: HashSet<String>,
}

impl Tokens {
    fn hole_for(&mut self, token: &str, wanted: &str) -> String {
        if let Some(variable) = self.variables.get(token) {
            return hole(variable);
        }
        let mut variable = wanted.to_owned();
        let mut number = 1;
        while !self.names.insert(variable.clone()) {
            number += 1;
            variable = format!("{wanted}_{number}");
        }
        self.variables.insert(token.to_owned(), variable.clone());
        hole(&variable)
    }

    fn is_secret(&self, name: &str) -> bool {
        is_secret(name) || self.names.contains(name)
    }

    /// A text with a named hole in place of each token that a manifest would be refused for.
    pub fn remove_literals(&mut self, text: &str) -> String {
        let mut clean = String::new();
        let mut copied = 0;
        for token in literal::in_text(text) {
            clean += &text[copied..token.span.start];
            clean += &self.hole_for(&text[token.span.clone()], &token.variable);
            copied = token.span.end;
        }
        clean + &text[copied..]
    }

    /// As [`Tokens::remove_literals`], and also for whatever has a name like a token's. The user reads the result.
    pub fn redact(&mut self, command: &str) -> String {
        let command = self.remove_literals(command);
        for password in literal::logins(&command).into_iter().filter_map(|login| login.password) {
            self.names.extend(holes(&command[password]));
        }
        let is_curl = command.split_whitespace().any(|word| word == "curl");
        let mut text = String::new();
        let mut earlier = ["", ""];
        let mut rest = command.as_str();
        while !rest.is_empty() {
            let (piece, later) = rest.split_at(length_of_piece(earlier[1], rest));
            rest = later;
            let word = piece.trim_end();
            let (name, value) = match (earlier, word.split_once('=')) {
                ([_, "-u" | "--user"], _) if is_curl => ("CURL_PASSWORD", word.split_once(':').unwrap_or_default().1),
                (_, Some(assignment)) => assignment,
                (["wandb", "login"], _) => ("WANDB_API_KEY", word),
                ([_, option], _) if option.starts_with("--") => (option, word),
                _ => ("", word),
            };
            // In an address, the name follows the `?`.
            let name = name.rsplit('?').next().unwrap_or(name).trim_matches(['-', '"', '\'']);
            let value = value.trim_matches(['"', '\'', ';']);
            if holds_secret(name, value) && value.starts_with(char::is_alphanumeric) && !has_hole(value) {
                let (before, after) = piece.rsplit_once(value).unwrap_or_default();
                text += &format!("{before}{}{after}", self.hole_for(value, &variable_part(name)));
            } else {
                text += piece;
            }
            if !word.is_empty() {
                earlier = [earlier[1], word];
            }
        }
        text
    }

    /// Takes every token out of a program, and returns the secrets that give them back to it.
    pub fn take(&mut self, program: &mut Program) -> Vec<Taken> {
        let mut taken = Vec::new();
        program.env.retain(|name, value| {
            let secret = self.take_value(name, value, name.clone(), holds_secret(name, value));
            let is_kept = secret.is_none();
            taken.extend(secret);
            is_kept
        });
        if let Some(call) = &mut program.call {
            call.settings.retain(|key, value| {
                let variable = variable_of(&variable_part(key));
                let secret = self.take_value(key, value, variable, key.ends_with("access_token"));
                let is_kept = secret.is_none();
                taken.extend(secret);
                is_kept
            });
        }
        for part in program.before.iter_mut().chain(&mut program.after) {
            let redacted = self.redact(part);
            for name in holes(&redacted).into_iter().filter(|name| self.is_secret(name)) {
                let word = redacted.split_whitespace().find(|word| word.contains(&hole(&name))).unwrap_or("");
                let stands_for = if word.contains("://") {
                    Some(format!("the token in {word}"))
                } else if has_variable(part, &name) {
                    None
                } else {
                    Some(WRITTEN.to_owned())
                };
                taken.push(Taken { variable: name.clone(), origin: name, stands_for });
            }
            *part = self.expand_in_shell(&redacted);
        }
        taken
    }

    /// No shell expands a variable's or a setting's value, so one with a token in it is a secret as a whole.
    fn take_value(&mut self, name: &str, value: &str, variable: String, is_named_so: bool) -> Option<Taken> {
        let own_name = variable.trim_start_matches(VARIABLE_PREFIX).to_owned();
        if shell::is_hole(value) && is_secret(&holes(value)[0]) {
            return Some(Taken { variable, origin: holes(value)[0].to_uppercase(), stands_for: None });
        }
        let written = if value.is_empty() || shell::is_hole(value) { None } else { Some(WRITTEN.to_owned()) };
        if is_named_so {
            return Some(Taken { variable, origin: own_name, stands_for: written });
        }
        let redacted = self.redact(value);
        if holes(&redacted).iter().any(|name| self.is_secret(name)) {
            let stands_for = if shell::is_hole(&redacted) { written } else { Some(format!("the whole of {redacted}")) };
            return Some(Taken { variable, origin: own_name, stands_for });
        }
        if literal::in_setting(name, value).is_empty() {
            return None;
        }
        Some(Taken { variable, origin: own_name, stands_for: written })
    }

    /// A script that reads each token's variable where it has its hole. Other holes stay.
    fn expand_in_shell(&self, script: &str) -> String {
        let mut script = script.to_owned();
        for name in holes(&script).into_iter().filter(|name| self.is_secret(name)) {
            let Some((before, after)) = script.split_once(&hole(&name)) else { continue };
            script = if is_in_single_quotes(before) {
                // The quotes are closed around it, and any that would be empty are left out.
                let before = before.strip_suffix('\'').map_or(format!("{before}'"), str::to_owned);
                let after = after.strip_prefix('\'').map_or(format!("'{after}"), str::to_owned);
                format!("{before}\"${name}\"{after}")
            } else if after.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_') || has_hole_first(after) {
                format!("{before}${{{name}}}{after}")
            } else {
                format!("{before}${name}{after}")
            };
        }
        script
    }
}

/// Up to and with the next space. A secret's value in quotes is one piece, whatever spaces it has.
fn length_of_piece(earlier: &str, text: &str) -> usize {
    let until_space = |text: &str| text.split_inclusive(char::is_whitespace).next().map_or(0, str::len);
    let plain = until_space(text);
    let (name, start) = match text[..plain].split_once('=') {
        Some((name, _)) => (name, name.len() + 1),
        None if earlier.starts_with("--") => (earlier, 0),
        None => return plain,
    };
    let quote = text[start..].chars().next().filter(|first| matches!(first, '"' | '\''));
    match quote.and_then(|quote| text[start + 1..].find(quote)) {
        Some(length) if is_secret(name.trim_matches(['-', '"', '\''])) => {
            let end = start + 1 + length;
            end + until_space(&text[end..])
        }
        _ => plain,
    }
}

/// The name of each hole, in order.
fn holes(text: &str) -> Vec<String> {
    let mut names = Vec::new();
    shell::fill(text, |name| {
        names.push(name.to_owned());
        String::new()
    });
    names
}

fn has_variable(text: &str, name: &str) -> bool {
    text.contains(&hole(name))
}

fn has_hole_first(text: &str) -> bool {
    holes(text).first().is_some_and(|name| text.starts_with(&hole(name)))
}

/// Whether what follows `script` is inside single quotes.
fn is_in_single_quotes(script: &str) -> bool {
    let mut open = None;
    let mut previous = ' ';
    let mut characters = script.chars();
    while let Some(character) = characters.next() {
        match (open, character) {
            (Some(quote), _) if quote == character => open = None,
            (None | Some('"'), '\\') => _ = characters.next(),
            (None, '\'' | '"') => open = Some(character),
            (None, '#') if previous.is_whitespace() => _ = characters.find(|c| *c == '\n'),
            _ => {}
        }
        previous = character;
    }
    open == Some('\'')
}
