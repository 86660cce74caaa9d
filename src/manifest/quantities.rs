//! Values with a range, a unit or a fixed alphabet.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::reader::Item;
use crate::error;
use crate::text;

/// Kubernetes takes no deadline beyond 2³¹ seconds.
const LONGEST_DAYS: u64 = 3650;

impl Item<'_> {
    pub fn number(self, range: RangeInclusive<u32>) -> Option<u32> {
        let written = self.text()?;
        written.trim().parse().ok().filter(|number| range.contains(number)).or_else(|| {
            let error = error!("`{written}` is not a whole number from {} to {}", range.start(), range.end());
            self.fail(error.help("write one in that range"))
        })
    }

    pub fn duration(self) -> Option<Duration> {
        let written = self.text()?;
        text::parse_duration(&written)
            .filter(|duration| (1..=LONGEST_DAYS * 86_400).contains(&duration.as_secs()))
            .or_else(|| {
                let help =
                    format!("write a time from a second to {LONGEST_DAYS} days, such as \"90s\", \"2h 30m\" or \"7d\"");
                self.fail(error!("`{written}` is not a duration").help(help))
            })
    }

    pub fn bytes(self) -> Option<u64> {
        let written = self.text()?;
        text::parse_size(&written)
            .or_else(|| self.fail(error!("`{written}` is not a size").help("write one such as \"512m\" or \"2g\"")))
    }

    /// The name of a Kubernetes object.
    pub fn object_name(self) -> Option<String> {
        let name = self.text()?;
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        let fits = name.len() <= 253 && name.chars().all(|c| is_plain(c) || matches!(c, '-' | '.'));
        match fits && name.starts_with(is_plain) && name.ends_with(is_plain) {
            true => Some(name),
            false => self.fail(
                error!("`{name}` cannot be a name in Kubernetes").help("use lower-case letters, digits, `-` and `.`"),
            ),
        }
    }
}

/// No container starts in fewer bytes, and no machine has more CPUs.
const FEWEST_BYTES: f64 = 1e6;
const MOST_CPUS: f64 = 1e4;
const SMALLEST_PAGE: u64 = 4096;

impl Item<'_> {
    /// The size of a container's shared memory.
    pub fn shared_memory(self) -> Option<u64> {
        let bytes = self.bytes()?;
        if (1..SMALLEST_PAGE).contains(&bytes) {
            return self.fail(error!("it is {bytes} bytes").help("add a unit, as in \"512m\" or \"2g\""));
        }
        Some(bytes)
    }

    /// How much of the resource `name` a container asks for. An empty text asks for none.
    pub fn quantity(self, name: &str) -> Option<String> {
        let written = self.text()?;
        let number = written.trim_end_matches(char::is_alphabetic);
        let suffix = &written[number.len()..];
        let amount = text::parse_quantity(&written);
        let is_bytes = matches!(name, "memory" | "ephemeral-storage") || name.starts_with("hugepages-");
        let is_device = name.contains('/');
        if !is_bytes && !is_device && name != "cpu" {
            let help =
                "write `cpu`, `memory`, `ephemeral-storage`, or a name with a domain, such as \"example.com/nic\"";
            return self.fail(error!("Kubernetes has no resource `{name}`").help(help));
        }
        let problem = match amount {
            None if written.is_empty() => return Some(written),
            Some(amount) if amount < 0.0 => error!("`{written}` is less than nothing"),
            Some(count) if is_device && count.fract() != 0.0 => {
                error!("Kubernetes gives `{name}` only in whole numbers")
            }
            None => error!("`{written}` is not one of Kubernetes' quantities"),
            Some(bytes) if is_bytes && bytes > 0.0 && bytes < FEWEST_BYTES => {
                error!("to Kubernetes, `{written}` is {bytes} bytes")
            }
            Some(cpus) if name == "cpu" && cpus > MOST_CPUS => error!("to Kubernetes, `{written}` is {cpus} CPUs"),
            Some(_) => return Some(written),
        };
        let help = match suffix.chars().next() {
            Some(unit @ ('m' | 'M' | 'g' | 'G' | 't' | 'T')) if is_bytes => {
                format!("did you mean \"{number}{}i\"?", unit.to_ascii_uppercase())
            }
            _ if is_bytes => "write one such as \"512Mi\" or \"2Gi\"".to_owned(),
            _ if is_device => "write one such as \"1\"".to_owned(),
            _ => "write one such as \"4\" or \"500m\"".to_owned(),
        };
        self.fail(problem.help(help))
    }
}
