//! Debian packages, without apt or dpkg: resolved against a base's own status, verified, and unpacked.

mod control;
mod deb;
mod effects;
mod fetch;
mod index;
mod install;
mod resolve;
mod signature;
mod sources;

use jiff::Timestamp;

pub use control::{Control, installed};
pub use fetch::fetch;
pub use install::install;
pub use resolve::Request;
pub use sources::Source;

use crate::base::error::Result;
use crate::base::platform::Platform;
use crate::lockfile::Deb;
use crate::session::Session;

/// Every package that some repositories offer.
pub struct Catalog {
    offers: Vec<index::Offer>,
}

impl Catalog {
    pub fn read(
        session: &Session<'_>,
        sources: &[Source],
        platform: Platform,
        as_of: Option<Timestamp>,
    ) -> Result<Self> {
        let read = |source: &Source| index::read(session, source, platform, as_of);
        Ok(Self { offers: session.http.pool.map(sources, read)?.into_iter().flatten().collect() })
    }

    /// What a Debian system cannot do without.
    pub fn essential(&self) -> Vec<Request> {
        // A system built from nothing has a merged /usr from the start, and needs no program to merge it.
        let wanted =
            |control: &&Control| control.essential || matches!(control.name.as_str(), "usr-is-merged" | "mawk");
        self.offers
            .iter()
            .map(|offer| &offer.control)
            .filter(wanted)
            .map(|control| Request::named(&control.name))
            .collect()
    }

    /// The packages to add to `system`, which then holds them too. A version in `preferred` is kept where it still fits.
    pub fn resolve(&self, system: &mut Vec<Control>, requests: &[Request], preferred: &[&Deb]) -> Result<Vec<Deb>> {
        resolve::resolve(&self.offers, system, requests, preferred)
    }
}
