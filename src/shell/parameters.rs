//! `$NAME`, and what braces do to it.

use brush_parser::word::{Parameter, ParameterExpr, ParameterTestType, SpecialParameter, SubstringMatchKind};

use super::words::pattern;
use super::{Shell, has_hole, hole, is_hole};
use crate::error::Result;

/// Matching a pattern against each end of a longer value would take too long.
const LONGEST_CUT: usize = 4096;

fn is_absent(pattern: &Option<String>) -> bool {
    pattern.as_deref().is_none_or(str::is_empty)
}

impl Shell {
    pub(super) fn value(&self, name: &str) -> String {
        if let Some(value) = self.variables.get(name).or_else(|| self.arrays.get(name)?.first()) {
            return value.clone();
        }
        match name {
            _ if !self.is_users => hole(""),
            "PWD" => ".".to_owned(),
            _ => hole(name),
        }
    }

    pub(super) fn elements(&self, name: &str) -> Vec<String> {
        let single = || self.variables.get(name).cloned().into_iter().collect();
        self.arrays.get(name).cloned().unwrap_or_else(single)
    }

    /// The words of `$@` or of a whole array, and whether quotes join them.
    pub(super) fn words_of(&self, parameter: &Parameter) -> Option<(Vec<String>, bool)> {
        match parameter {
            Parameter::Special(SpecialParameter::AllPositionalParameters { concatenate }) if self.is_users => {
                Some((self.arguments.clone().unwrap_or_default(), *concatenate))
            }
            Parameter::NamedWithAllIndices { name, concatenate } if self.is_users || self.arrays.contains_key(name) => {
                Some((self.elements(name), *concatenate))
            }
            _ => None,
        }
    }

    /// Its value, and whether it is one that a user may leave unset.
    fn look_up(&mut self, parameter: &Parameter) -> Result<(String, bool)> {
        let name = match parameter {
            Parameter::Named(name) => name.clone(),
            Parameter::Positional(number) if self.is_users => match &self.arguments {
                Some(arguments) => {
                    let argument = arguments.get((*number as usize).wrapping_sub(1));
                    return Ok((argument.cloned().unwrap_or_default(), argument.is_none()));
                }
                None => number.to_string(),
            },
            Parameter::Special(SpecialParameter::PositionalParameterCount) if self.is_users => {
                return Ok((self.arguments.as_ref().map_or(0, Vec::len).to_string(), false));
            }
            Parameter::Special(SpecialParameter::LastExitStatus) if self.is_users => {
                return Ok(("0".to_owned(), false));
            }
            Parameter::NamedWithIndex { name, index } => {
                let elements = self.elements(name);
                let index = self.arithmetic(index)?.filter(|_| !elements.iter().any(|element| *element == hole("")));
                let position = index.and_then(|index| match usize::try_from(index) {
                    Ok(position) => Some(position),
                    Err(_) => elements.len().checked_add_signed(index.try_into().ok()?),
                });
                return Ok((position.and_then(|position| elements.get(position)).cloned().unwrap_or(hole("")), false));
            }
            other => return Ok((self.words_of(other).map_or(hole(""), |(words, _)| words.join(" ")), false)),
        };
        let value = self.value(&name);
        let is_unset = self.is_users && value == hole(&name);
        Ok((value, is_unset))
    }

    /// `None` for what is not known.
    pub(super) fn parameter(&mut self, expression: &ParameterExpr) -> Result<Option<String>> {
        use ParameterExpr as E;
        let (E::Parameter { parameter, indirect: false }
        | E::IndicateErrorIfNullOrUnset { parameter, indirect: false, .. }
        | E::UseDefaultValues { parameter, indirect: false, .. }
        | E::AssignDefaultValues { parameter, indirect: false, .. }
        | E::UseAlternativeValue { parameter, indirect: false, .. }
        | E::ParameterLength { parameter, indirect: false }
        | E::Substring { parameter, indirect: false, .. }
        | E::UppercasePattern { parameter, indirect: false, .. }
        | E::LowercasePattern { parameter, indirect: false, .. }
        | E::RemoveSmallestSuffixPattern { parameter, indirect: false, .. }
        | E::RemoveLargestSuffixPattern { parameter, indirect: false, .. }
        | E::RemoveSmallestPrefixPattern { parameter, indirect: false, .. }
        | E::RemoveLargestPrefixPattern { parameter, indirect: false, .. }
        | E::ReplaceSubstring { parameter, indirect: false, .. }) = expression
        else {
            return Ok(None);
        };
        let (value, is_unset) = self.look_up(parameter)?;
        let lacks =
            |test: &ParameterTestType| is_unset || (value.is_empty() && matches!(test, ParameterTestType::UnsetOrNull));
        let list = self.words_of(parameter);
        Ok(match expression {
            E::UseDefaultValues { test_type, default_value, .. } if lacks(test_type) => {
                Some(self.text(default_value.as_deref().unwrap_or(""))?)
            }
            E::AssignDefaultValues { test_type, default_value, .. } if lacks(test_type) => {
                let default = self.text(default_value.as_deref().unwrap_or(""))?;
                self.assign(parameter.to_string().trim_matches(['$', '{', '}']).to_owned(), default.clone());
                Some(default)
            }
            E::UseAlternativeValue { test_type, .. } if lacks(test_type) => Some(String::new()),
            E::UseAlternativeValue { .. } if is_hole(&value) => None,
            E::UseAlternativeValue { alternative_value, .. } => {
                Some(self.text(alternative_value.as_deref().unwrap_or(""))?)
            }
            E::Parameter { .. }
            | E::IndicateErrorIfNullOrUnset { .. }
            | E::UseDefaultValues { .. }
            | E::AssignDefaultValues { .. } => Some(value),
            E::ParameterLength { .. } if let Some((words, _)) = &list => {
                (!words.contains(&hole(""))).then(|| words.len().to_string())
            }
            _ if list.is_some() => None,
            _ if value == hole("USER") => Some(value),
            // What a user gives is taken to have no slash at its end.
            E::RemoveSmallestSuffixPattern { pattern: Some(slash), .. } if slash == "/" => {
                Some(value.strip_suffix('/').unwrap_or(&value).to_owned())
            }
            _ if has_hole(&value) || value.len() > LONGEST_CUT => None,
            _ => self.transform(expression, &value)?,
        })
    }

    fn transform(&mut self, expression: &ParameterExpr, value: &str) -> Result<Option<String>> {
        use ParameterExpr as E;
        let cuts: Vec<usize> = value.char_indices().map(|(at, _)| at).chain([value.len()]).collect();
        let mut matcher =
            |written: &Option<String>| self.text(written.as_deref().unwrap_or("")).map(|text| pattern(&text));
        Ok(match expression {
            E::ParameterLength { .. } => Some(value.chars().count().to_string()),
            E::UppercasePattern { pattern, .. } if is_absent(pattern) => Some(value.to_uppercase()),
            E::LowercasePattern { pattern, .. } if is_absent(pattern) => Some(value.to_lowercase()),
            E::Substring { offset, length, .. } => {
                let mut count = |written: &str| {
                    Ok::<_, crate::error::Error>(
                        self.arithmetic(written)?.and_then(|count| usize::try_from(count).ok()),
                    )
                };
                let offset = count(&offset.value)?;
                let length = match length {
                    Some(length) => count(&length.value)?,
                    None => Some(usize::MAX),
                };
                offset.zip(length).map(|(offset, length)| value.chars().skip(offset).take(length).collect())
            }
            E::RemoveSmallestSuffixPattern { pattern, .. } | E::RemoveLargestSuffixPattern { pattern, .. } => {
                matcher(pattern)?.map(|pattern| {
                    let mut found = cuts.iter().filter(|cut| pattern.is_match(&value[**cut..]));
                    let is_largest = matches!(expression, E::RemoveLargestSuffixPattern { .. });
                    let end = if is_largest { found.next() } else { found.next_back() };
                    value[..*end.unwrap_or(&value.len())].to_owned()
                })
            }
            E::RemoveSmallestPrefixPattern { pattern, .. } | E::RemoveLargestPrefixPattern { pattern, .. } => {
                matcher(pattern)?.map(|pattern| {
                    let mut found = cuts.iter().filter(|cut| pattern.is_match(&value[..**cut]));
                    let is_largest = matches!(expression, E::RemoveLargestPrefixPattern { .. });
                    let start = if is_largest { found.next_back() } else { found.next() };
                    value[*start.unwrap_or(&0)..].to_owned()
                })
            }
            E::ReplaceSubstring { pattern, replacement, match_kind, .. } => {
                let old = self.text(pattern)?;
                let new = self.text(replacement.as_deref().unwrap_or(""))?;
                match match_kind {
                    _ if old.is_empty()
                        || has_hole(&old)
                        || old.contains(['*', '?', '['])
                        || new.len() > LONGEST_CUT =>
                    {
                        None
                    }
                    SubstringMatchKind::Anywhere => Some(value.replace(&old, &new)),
                    SubstringMatchKind::FirstOccurrence => Some(value.replacen(&old, &new, 1)),
                    _ => None,
                }
            }
            _ => None,
        })
    }
}
