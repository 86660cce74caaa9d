//! Each run's newest record, where that is a success. They are read while the manifest loads, which takes about as long.

use std::path::Path;
use std::sync::Mutex;

use foldhash::HashMap;

use super::record::{History, Record, State};
use crate::base::digest::Fields;
use crate::base::mutex::locked;

#[derive(Default)]
pub struct Successes(HashMap<String, Box<Record>>);

impl Successes {
    /// `state` is `.mxb/`. What cannot be read is left out, for its [`History`] to report.
    pub fn read_during<T>(state: &Path, work: impl FnOnce() -> T) -> (Self, T) {
        let runs = Mutex::new(std::fs::read_dir(History::root(state)).into_iter().flatten().flatten());
        let success = |name: String| {
            let record = History::named(state, &name).records().next()?.ok()?;
            // Only a run that is out of date needs its fields, as reasons.
            (record.state == State::Succeeded).then(|| (name, Box::new(Record { fields: Fields::new(), ..record })))
        };
        let read = || -> Vec<_> {
            let names = std::iter::from_fn(|| locked(&runs).next());
            names.filter_map(|entry| success(entry.file_name().into_string().ok()?)).collect()
        };
        std::thread::scope(|scope| {
            let reader = scope.spawn(read);
            let (done, rest) = (work(), read());
            (Self(reader.join().unwrap_or_default().into_iter().chain(rest).collect()), done)
        })
    }

    pub fn get(&self, name: &str) -> Option<&Record> {
        self.0.get(name).map(Box::as_ref)
    }
}
