//! Builds the layers that no cache has: each once its inputs have arrived, and each handed on when it is whole.
//!
//! A spliced layer gives the link several times the bytes that a compressed one does in the same time. So half of
//! the threads splice for as long as there are wheels, while the others compress, the longest work first.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use super::layer::Layer;
use super::outbox::{Outbox, Parcel};
use super::parts::Part;
use super::shared;
use crate::digest::Digest;
use crate::error::{Error, Result};
use crate::lockfile::{CondaPackage, Package};
use crate::manifest::{Kind, NodeId};
use crate::python::{Toolchain, Wheels, conda};
use crate::report::Progress;
use crate::session::Session;
use crate::store::Blob;
use crate::system::mutex::locked;
use crate::system::process;
use crate::text;

/// How often an idle thread looks for new downloads, which another process may be making too.
const POLL: Duration = Duration::from_millis(10);

/// The transfers that go on beside a build.
#[derive(Clone, Copy)]
pub struct Transfers<'a> {
    /// Waits for the downloads that the `[wheels]` node has under way, and fails if they do.
    pub await_wheels: &'a (dyn Fn() -> Result<()> + Sync),
    pub outbox: Option<&'a Outbox>,
}

impl Transfers<'_> {
    pub const NONE: Self = Self { await_wheels: &|| Ok(()), outbox: None };
}

pub struct Schedule<'a> {
    pub session: &'a Session<'a>,
    pub id: &'a NodeId,
    pub shared: Option<shared::Cache<'a>>,
    pub transfers: Transfers<'a>,
    /// The layers that the image has already.
    pub below: Vec<Blob>,
}

impl Schedule<'_> {
    /// The key and layer of each part. `beside` is other work of the image, which takes its turn with the parts.
    pub fn build(&self, parts: &[Part<'_>], beside: impl FnOnce() -> Result<()>) -> Result<Vec<(Digest, Layer)>> {
        let session = self.session;
        let keys: Vec<Digest> = parts.iter().map(Part::key).collect();
        let layers = self.look_up(parts, &keys)?;
        let mut missing: Vec<usize> = (0..parts.len()).filter(|position| layers[*position].get().is_none()).collect();
        missing.sort_by_key(|position| Reverse(parts[*position].weight()));
        let outbox = self.prepare_outbox(parts, &layers, &missing);

        let what = format!("{}: {} of {}", self.id, missing.len(), text::count(parts.len(), "layer"));
        let weight = missing.iter().map(|position| parts[*position].weight()).sum();
        let is_only_looked_up = missing.is_empty() && self.id.kind == Kind::Wheels;
        let progress = if is_only_looked_up {
            Progress::hidden()
        } else {
            session.reporter.progress("Building", what, Some(weight))
        };
        let board = Board {
            session,
            parts,
            waiting: Mutex::new(missing.clone()),
            has_all_inputs: AtomicBool::new(false),
            failure: OnceLock::new(),
        };
        let download = || {
            (self.transfers.await_wheels)()?;
            fetch_inputs(session, missing.iter().map(|position| &parts[*position]))
        };
        let toolchain = Toolchain::default();
        let work = |role: Role| {
            while let Some(position) = board.next(role)? {
                let part = &parts[position];
                let is_stored = |layer: &Layer| session.store.has(&layer.blob);
                let write = || part.write(session, &toolchain, &progress);
                let layer = session.store.memo(&keys[position], is_stored, write)?;
                layers[position].get_or_init(|| layer);
                if let Some(outbox) = outbox {
                    outbox.put_layer(&layer, part.is_shared());
                }
            }
            Ok(())
        };
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let _ending = DownloadsEnd(&board.has_all_inputs);
                board.note(download());
            });
            for number in 1..session.cpu.size().min(missing.len() + 1) {
                let role = if number % 2 == 1 { Role::Splices } else { Role::Compresses };
                let (board, work) = (&board, &work);
                scope.spawn(move || board.note(work(role)));
            }
            board.note(beside().and_then(|()| work(Role::Compresses)));
        });
        if let Some(error) = board.failure.into_inner() {
            return Err(error);
        }
        Ok(keys.into_iter().zip(layers.into_iter().filter_map(OnceLock::into_inner)).collect())
    }

    /// The layers that the local cache or the shared one has.
    fn look_up(&self, parts: &[Part<'_>], keys: &[Digest]) -> Result<Vec<OnceLock<Layer>>> {
        let mut layers: Vec<Option<Layer>> = keys.iter().map(|key| Layer::cached(&self.session.store, key)).collect();
        if let Some(shared) = &self.shared {
            let asked: Vec<usize> = (0..parts.len())
                .filter(|position| layers[*position].is_none() && parts[*position].is_shared())
                .collect();
            let found = self.session.http.pool.map(&asked, |position| Ok(shared.find(&keys[*position])))?;
            for (position, layer) in asked.into_iter().zip(found) {
                layers[position] = layer;
            }
        }
        Ok(layers.into_iter().map(|layer| layer.map_or_else(OnceLock::new, OnceLock::from)).collect())
    }

    /// Absent if there is nothing that an upload could overlap with.
    fn prepare_outbox(&self, parts: &[Part<'_>], layers: &[OnceLock<Layer>], missing: &[usize]) -> Option<&Outbox> {
        let outbox = self.transfers.outbox.filter(|_| missing.len() > 1)?;
        outbox.expect(missing.iter().map(|position| parts[*position].likely_size()).sum());
        // After a small change, the registry is likely to have the rest, and the push finds that out in one request.
        if missing.len() * 2 > parts.len() {
            let cached = parts.iter().zip(layers).filter_map(|(part, layer)| Some((part, layer.get()?)));
            outbox.expect(self.below.iter().map(|blob| blob.size).sum());
            outbox.expect(cached.clone().map(|(_, layer)| layer.blob.size).sum());
            for blob in &self.below {
                outbox.put(Parcel { blob: *blob, is_shared: false });
            }
            for (part, layer) in cached {
                outbox.put_layer(layer, part.is_shared());
            }
        }
        Some(outbox)
    }
}

#[derive(Clone, Copy)]
enum Role {
    Splices,
    Compresses,
}

/// The parts that no thread has taken yet.
struct Board<'a> {
    session: &'a Session<'a>,
    parts: &'a [Part<'a>],
    /// Positions in `parts`, the longest work first.
    waiting: Mutex<Vec<usize>>,
    has_all_inputs: AtomicBool,
    /// The first. No part starts after it.
    failure: OnceLock<Error>,
}

/// Ends the wait for inputs when it is dropped, even by a panic.
struct DownloadsEnd<'a>(&'a AtomicBool);

impl Drop for DownloadsEnd<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::SeqCst);
    }
}

impl Board<'_> {
    fn note(&self, result: Result<()>) {
        if let Err(error) = result {
            self.failure.get_or_init(|| error);
        }
    }

    /// Waits for a part that can be built. Absent when there will be none.
    fn next(&self, role: Role) -> Result<Option<usize>> {
        loop {
            let has_all_inputs = self.has_all_inputs.load(Ordering::SeqCst);
            let mut waiting = locked(&self.waiting);
            if waiting.is_empty() || self.failure.get().is_some() {
                return Ok(None);
            }
            let first_ready = |spliced: bool| {
                waiting
                    .iter()
                    .map(|position| &self.parts[*position])
                    .position(|part| is_spliced(part) == spliced && (has_all_inputs || has_inputs(self.session, part)))
            };
            let has_wheels = waiting.iter().any(|position| is_spliced(&self.parts[*position]));
            let chosen = match role {
                Role::Splices if has_wheels => first_ready(true),
                _ => first_ready(false).or_else(|| first_ready(true)),
            };
            if let Some(index) = chosen {
                return Ok(Some(waiting.remove(index)));
            }
            drop(waiting);
            process::pause(POLL)?;
        }
    }
}

fn is_spliced(part: &Part<'_>) -> bool {
    matches!(part, Part::Wheels(..))
}

/// The downloads that a part is made from.
enum Inputs<'a> {
    Interpreter(&'a [CondaPackage]),
    Packages(&'a Wheels<'a>, &'a [&'a Package]),
    None,
}

fn inputs<'a>(part: &'a Part<'a>) -> Inputs<'a> {
    match part {
        Part::Interpreter(wheels) | Part::LibraryBytecode(wheels, ..) => {
            Inputs::Interpreter(&wheels.locked.interpreter)
        }
        Part::Wheels(wheels, packages) | Part::Bytecode(wheels, packages, ..) => Inputs::Packages(wheels, packages),
        Part::Removals(_) | Part::Files { .. } => Inputs::None,
    }
}

fn has_inputs(session: &Session<'_>, part: &Part<'_>) -> bool {
    match inputs(part) {
        Inputs::Interpreter(packages) => packages.iter().all(|package| session.store.has(&package.blob())),
        Inputs::Packages(wheels, packages) => packages.iter().all(|package| wheels.cached_wheel(package).is_some()),
        Inputs::None => true,
    }
}

fn fetch_inputs<'a>(session: &Session<'_>, parts: impl Iterator<Item = &'a Part<'a>>) -> Result<()> {
    let mut owner = None;
    let mut needed = BTreeMap::new();
    for part in parts {
        match inputs(part) {
            Inputs::Interpreter(packages) => conda::fetch(session, packages)?,
            Inputs::Packages(wheels, packages) => {
                owner = Some(wheels);
                needed.extend(packages.iter().map(|package| (&package.name, *package)));
            }
            Inputs::None => {}
        }
    }
    owner.map_or(Ok(()), |wheels| wheels.fetch_by_layer(needed.into_values()))
}
