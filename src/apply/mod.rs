//! Applying, in two halves that every caller uses. [`prepare()`] plans, checks and rehearses, and asks nothing.
//! [`execute`] carries out that [`Proposal`], and cannot be called without a [`Consent`] to it.
//!
//! Each node is planned again once its inputs are known, which is what cuts work off early.

mod artifacts;
mod code;
mod consent;
mod detach;
mod executor;
mod head_start;
mod machines;
mod outcome;
mod overlap;
pub mod preflight;
mod prepare;
mod proposal;
mod runs;
mod scheduler;
mod sources;
mod traces;

use std::collections::HashMap;

pub use consent::{Consent, Granted, Question};
pub use detach::Handoff;
pub use executor::{execute, resume};
pub use outcome::{Outcome, Status};
pub use prepare::{fetch_sources, prepare};
pub use proposal::{Goal, Launcher, Proposal, Request};
pub use traces::is_traced;

use crate::digest::Digest;
use crate::error;
use crate::error::{Error, Result};
use crate::manifest::{NodeId, Selection};
use crate::project::Project;
use crate::system::process;

/// Applies for a command that only wants the results. What would need consent is refused, and left to `mxb apply`.
pub fn build(project: &Project<'_>, selection: &Selection, request: Request<'_>) -> Result<Vec<Outcome>> {
    let proposal = prepare(project, selection, request)?;
    if let Some(step) = proposal.costly.first() {
        let id = &step.id;
        let error = error!("this needs {id}, which has work to do that needs consent");
        return Err(error.at(&project.manifest.node(id).place).help(format!("run `mxb apply {id}` first")));
    }
    execute(&proposal, &Consent::none())
}

/// The output of each node, or the errors of those that failed.
pub fn require_success(outcomes: Vec<Outcome>) -> Result<HashMap<NodeId, Digest>> {
    process::check_interrupt()?;
    Error::all(outcomes.iter().filter_map(|outcome| outcome.error.clone()).collect())?;
    Ok(outcomes.into_iter().filter_map(|outcome| Some((outcome.id, outcome.outputs?.identity.output))).collect())
}
