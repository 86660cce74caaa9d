//! Files that a program of ours serves, in a pod or on a host. `files.py` is its side.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use super::{Files, join, local_path};
use crate::digest::Hashing;
use crate::error;
use crate::error::{Context, Error, Result};
use crate::output::folder;
use crate::report::Progress;
use crate::session::Session;
use crate::source::tree::{Entry, Tree};
use crate::store::{Blob, files};
use crate::system::host::random_name;

const PIECE: u64 = 4 << 20;

pub trait Server: Sync {
    /// Absent if there is no such file, or for `create`, if there is one.
    fn ask(&self, operation: &str, path: &str, more: &[(&str, &str)], body: &[u8]) -> Result<Option<Vec<u8>>>;

    /// A path as the user knows it.
    fn show(&self, path: &str) -> String;

    fn remove(&self, path: &str) -> Result<()> {
        self.ask("remove", path, &[], &[]).map(drop)
    }
}

pub struct Served<S>(pub S);

fn changed() -> Error {
    error!("it has changed since it was listed").help("run the command again")
}

impl<S: Server> Served<S> {
    fn ask_json<T: serde::de::DeserializeOwned>(&self, operation: &str, path: &str) -> Result<Option<T>> {
        let parse = |answer: Vec<u8>| serde_json::from_slice(&answer).context(|| self.0.show(path));
        self.0.ask(operation, path, &[], &[])?.map(parse).transpose()
    }

    /// The file appears whole, or not at all.
    fn send(&self, path: &str, mut content: impl Read, is_executable: bool, progress: &Progress) -> Result<()> {
        let draft = random_name()?;
        let mut sent = 0;
        loop {
            let mut piece = Vec::new();
            let length = (&mut content).take(PIECE).read_to_end(&mut piece)? as u64;
            let offset = sent.to_string();
            let mut query = vec![("draft", draft.as_str()), ("offset", &offset)];
            if length < PIECE {
                query.push(("mode", if is_executable { "755" } else { "644" }));
            }
            self.0.ask("write", path, &query, &piece)?;
            progress.advance(length);
            if length < PIECE {
                return Ok(());
            }
            sent += length;
        }
    }

    fn receive(&self, path: &str, content: &Blob, file: impl Write) -> Result<()> {
        let mut hashing = Hashing::new(file);
        while hashing.size() < content.size {
            let query = [("offset", hashing.size().to_string()), ("length", PIECE.to_string())];
            let query = query.each_ref().map(|(name, value)| (*name, value.as_str()));
            match self.0.ask("read", path, &query, &[])? {
                Some(piece) if !piece.is_empty() => hashing.write_all(&piece)?,
                _ => return Err(changed()),
            }
        }
        if hashing.digest() == content.digest { Ok(()) } else { Err(changed()) }
    }
}

impl<S: Server> Files for Served<S> {
    fn list(&self, path: &str) -> Result<Option<Tree>> {
        self.ask_json("listing", path)
    }

    fn size(&self, path: &str) -> Result<Option<u64>> {
        self.ask_json("size", path)
    }

    fn children(&self, folder: &str, start: &str) -> Result<Vec<String>> {
        let mut names: Vec<String> = self.ask_json("children", folder)?.unwrap_or_default();
        names.retain(|name| name.starts_with(start));
        Ok(names)
    }

    fn read(&self, path: &str) -> Result<Option<Vec<u8>>> {
        self.0.ask("read", path, &[], &[])
    }

    fn write(&self, path: &str, bytes: &[u8]) -> Result<()> {
        self.send(path, bytes, false, &Progress::hidden())
    }

    fn create(&self, path: &str, bytes: &[u8]) -> Result<bool> {
        Ok(self.0.ask("create", path, &[], bytes)?.is_some())
    }

    fn create_folder(&self, path: &str) -> Result<()> {
        self.0.ask("folder", path, &[], &[]).map(drop)
    }

    fn download(&self, session: &Session<'_>, path: &str, listed: &Tree, to: &Path) -> Result<()> {
        if listed.entries.is_empty() {
            return files::create_folder(to);
        }
        let bytes = listed.entries.values().map(Entry::size).sum();
        let progress = session.reporter.progress("Downloading", self.0.show(path), Some(bytes));
        let entries: Vec<(&String, &Entry)> = listed.entries.iter().collect();
        session.http.pool.map(&entries, |(inner, entry)| {
            let Entry::File { content, executable } = entry else { return Ok(()) };
            let file = files::create(&local_path(to, inner)?, *executable)?;
            self.receive(&join(path, inner), content, progress.writer(file)).context(|| inner)
        })?;
        // Symlinks come last, and the deepest first, so that nothing is written through one.
        for (inner, entry) in entries.into_iter().rev() {
            if let Entry::Symlink(target) = entry {
                let link = local_path(to, inner)?;
                files::create_parent(&link)?;
                std::os::unix::fs::symlink(target, &link).on_path("create", &link)?;
            }
        }
        Ok(())
    }

    fn upload(&self, session: &Session<'_>, from: &Path, path: &str) -> Result<()> {
        let wanted = folder::list(session, from)?.unwrap_or_default();
        let found = self.list(path)?.unwrap_or_default();
        for inner in found.entries.keys().filter(|inner| !wanted.entries.contains_key(*inner)) {
            self.remove(&join(path, inner))?;
        }
        self.create_folder(path)?;
        let mut missing: Vec<(&String, &Entry)> = wanted.entries.iter().collect();
        missing.retain(|(inner, entry)| found.entries.get(*inner) != Some(entry));
        let bytes = missing.iter().map(|(_, entry)| entry.size()).sum();
        let progress = session.reporter.progress("Uploading", format!("to {}", self.0.show(path)), Some(bytes));
        session.http.pool.map(&missing, |(inner, entry)| match entry {
            Entry::Symlink(target) => self.0.ask("link", &join(path, inner), &[], target.as_bytes()).map(drop),
            Entry::File { executable, .. } => {
                let local = local_path(from, inner)?;
                self.send(&join(path, inner), File::open(&local).on_path("read", &local)?, *executable, &progress)
            }
        })?;
        // Some storages keep no modes.
        let bytes_of = |entry: &Entry| if let Entry::File { content, .. } = entry { Some(*content) } else { None };
        let arrived = self.list(path)?.unwrap_or_default();
        for (inner, entry) in &wanted.entries {
            if arrived.entries.get(inner).map(bytes_of) != Some(bytes_of(entry)) {
                return Err(error!("{inner} has not arrived whole").help("run the command again"));
            }
        }
        Ok(())
    }

    fn remove(&self, path: &str) -> Result<()> {
        self.0.remove(path)
    }
}
