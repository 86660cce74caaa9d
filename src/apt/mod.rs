//! Debian packages, without apt or dpkg: resolved against a base's own status, verified, and unpacked.

mod control;
mod database;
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
pub use fetch::{address, fetch};
pub use install::install;
pub use resolve::Request;
pub use sources::Source;

use crate::base::error::Result;
use crate::base::platform::Platform;
use crate::base::process;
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

    /// Offers again the locked packages that Debian's indexes have dropped, so that an edit moves no other pin.
    pub fn recall(&mut self, session: &Session<'_>, sources: &[Source], locked: &[&Deb]) -> Result<()> {
        let is_listed = |deb: &Deb| {
            self.offers.iter().any(|offer| offer.control.name == deb.name && offer.control.version == deb.version)
        };
        let dropped: Vec<&Deb> =
            locked.iter().copied().filter(|deb| sources::is_debian(&deb.repository) && !is_listed(deb)).collect();
        for deb in dropped {
            let read = || {
                fetch(session, std::slice::from_ref(deb), || Ok(sources.to_vec()))?;
                deb::Unpacked::of(session, deb, session.store.scratch()?.path())?.describe()
            };
            match read() {
                Ok(control) => self.offers.push(index::Offer::of_locked(deb, control)),
                Err(error) if process::interrupted() => return Err(error),
                Err(error) => session.reporter.warn(format!("the locked {} cannot be kept: {error}", deb.name)),
            }
        }
        Ok(())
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
