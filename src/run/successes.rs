//! Each run's newest record, where that is a success. They are read while the manifest loads, which takes about as long.
//!
//! This is only a short cut for `plan`. A run that is left out, for whatever reason, is looked up in its [`History`].

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Mutex;

use foldhash::HashMap;
use rustix::fs::{AtFlags, Mode, OFlags, openat, statat};

use super::record::{self, History, Record, State};
use crate::base::digest::Fields;
use crate::base::mutex::locked;

const LARGEST_RECORD: usize = 256 << 10;

#[derive(Default)]
pub struct Successes(HashMap<String, Box<Record>>);

/// Listing a folder takes as long as all the rest, and its links count its subfolders on most file systems.
/// If there are N, and the attempts from 1 to N exist, then N is the newest.
fn success(runs: &File, name: &str, buffer: &mut [u8]) -> Option<Box<Record>> {
    let count = statat(runs, name, AtFlags::empty()).ok()?.st_nlink.checked_sub(2)?;
    (1..count).try_for_each(|attempt| statat(runs, format!("{name}/{attempt}"), AtFlags::empty()).map(drop)).ok()?;
    let file = openat(runs, format!("{name}/{count}/{}", record::RECORD), OFlags::CLOEXEC, Mode::empty()).ok()?;
    let length = File::from(file).read(buffer).ok()?;
    let record = Record::parse(&buffer[..length]).ok().filter(|record| record.state == State::Succeeded)?;
    // Only a run that is out of date needs its fields, as reasons.
    Some(Box::new(Record { fields: Fields::new(), ..record }))
}

impl Successes {
    /// `state` is `.mxb/`.
    pub fn read_during<T>(state: &Path, work: impl FnOnce() -> T) -> (Self, T) {
        let root = History::root(state);
        let (Ok(runs), Ok(entries)) = (File::open(&root), root.read_dir()) else { return (Self::default(), work()) };
        let names = Mutex::new(entries.flatten().filter_map(|entry| entry.file_name().into_string().ok()));
        let read = || -> Vec<_> {
            let (names, mut buffer) = (std::iter::from_fn(|| locked(&names).next()), vec![0; LARGEST_RECORD]);
            names.filter_map(|name| success(&runs, &name, &mut buffer).map(|record| (name, record))).collect()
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
