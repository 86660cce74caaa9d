//! A binary search that can pass over positions which give no verdict.

use std::collections::BTreeSet;
use std::fmt::{self, Display};

use crate::error::Result;
use crate::text;

const LONGEST_CAUSE: usize = 200;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    Good,
    /// With the cause.
    Bad(String),
    Skipped(String),
}

impl Verdict {
    pub fn word(&self) -> &'static str {
        match self {
            Self::Good => "good",
            Self::Bad(_) => "bad",
            Self::Skipped(_) => "skipped",
        }
    }

    pub fn cause(&self) -> Option<&str> {
        match self {
            Self::Good => None,
            Self::Bad(cause) | Self::Skipped(cause) => Some(cause),
        }
    }
}

impl Display for Verdict {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.word())?;
        match self.cause().and_then(|cause| cause.lines().next_back()) {
            Some(cause) => write!(formatter, ": {}", text::shorten(cause.trim(), LONGEST_CAUSE)),
            None => Ok(()),
        }
    }
}

/// A good position and a bad one, with only skipped ones between.
#[derive(Debug, PartialEq, Eq)]
pub struct Boundary {
    pub good: usize,
    pub bad: usize,
}

/// How many probes it takes to find one of `candidates`, if none is skipped.
pub fn most_probes(candidates: usize) -> u32 {
    candidates.max(1).next_power_of_two().ilog2()
}

pub fn narrow(mut known: Boundary, mut probe: impl FnMut(usize) -> Result<Verdict>) -> Result<Boundary> {
    let mut skipped = BTreeSet::new();
    loop {
        let middle = known.good.midpoint(known.bad);
        let open = (known.good + 1..known.bad).filter(|position| !skipped.contains(position));
        // What cannot be tried often has neighbours like it, so the next try keeps its distance.
        let distance_to_skipped = |position: &usize| {
            let within = skipped.range(known.good..known.bad);
            within.map(|other: &usize| other.abs_diff(*position)).min().unwrap_or(usize::MAX)
        };
        let room =
            |position: &usize| distance_to_skipped(position).min(position - known.good).min(known.bad - position);
        let Some(next) = open.max_by_key(|position| (room(position), *position == middle)) else { return Ok(known) };
        match probe(next)? {
            Verdict::Good => known.good = next,
            Verdict::Bad(_) => known.bad = next,
            Verdict::Skipped(_) => _ = skipped.insert(next),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn the_first_bad_position_is_found_or_lies_among_skipped_ones(
            (count, first_bad) in (1_usize..300).prop_flat_map(|count| (Just(count), 1..=count)),
            skipped in prop::collection::btree_set(0_usize..300, 0..4),
        ) {
            let mut probes = 0;
            let found = narrow(Boundary { good: 0, bad: count }, |position| {
                probes += 1;
                Ok(if skipped.contains(&position) {
                    Verdict::Skipped(String::new())
                } else if position < first_bad {
                    Verdict::Good
                } else {
                    Verdict::Bad(String::new())
                })
            }).unwrap();
            prop_assert!(found.good < first_bad && first_bad <= found.bad);
            prop_assert!((found.good + 1..found.bad).all(|position| skipped.contains(&position)));
            prop_assert!(!skipped.is_empty() || probes <= most_probes(count));
        }
    }
}
