//! Reads a manifest and the files that it includes into one table.

use std::path::{Path, PathBuf};

use super::id::Kind;
use super::reader::{Findings, Item};
use super::value::{self, Data, Table};
use crate::base::error::{Error, Result, SourceFile};
use crate::base::text;
use crate::error;

const MAX_DEPTH: usize = 32;
const MAX_FILES: usize = 1000;

pub struct Loader<'a> {
    /// Files are named relative to this folder in messages.
    shown_from: &'a Path,
    /// The chain of includes that leads to the file being read.
    open: Vec<PathBuf>,
    pub files: Vec<PathBuf>,
    pub errors: Vec<Error>,
}

impl<'a> Loader<'a> {
    pub fn new(shown_from: &'a Path) -> Self {
        Self { shown_from, open: Vec::new(), files: Vec::new(), errors: Vec::new() }
    }

    fn shown(&self, path: &Path) -> String {
        path.strip_prefix(self.shown_from).unwrap_or(path).display().to_string()
    }

    /// One file, with our own keys respelt so that merging sees through `-` and `_`.
    pub fn parse(&mut self, path: &Path) -> Result<Table> {
        let mut table = value::parse(&SourceFile::new(path, &self.shown(path), text::read(path)?))?;
        self.files.push(path.to_owned());
        for (key, entry) in &mut table {
            let Data::Table(section) = &mut entry.value.data else { continue };
            if Kind::from_word(key).is_none() {
                value::canonicalize(section, &mut self.errors);
                continue;
            }
            for node in section.values_mut() {
                if let Data::Table(node) = &mut node.value.data {
                    value::canonicalize(node, &mut self.errors);
                }
            }
        }
        Ok(table)
    }

    /// A file laid over those that it includes, which are laid over each other in order.
    pub fn load(&mut self, path: &Path) -> Result<Table> {
        let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        if let Some(start) = self.open.iter().position(|open| *open == real) {
            let chain: Vec<String> = self.open[start..].iter().chain([&real]).map(|path| self.shown(path)).collect();
            return Err(error!("includes form a cycle: {}", chain.join(" -> ")).help("remove one of these includes"));
        }
        if self.open.len() == MAX_DEPTH || self.files.len() == MAX_FILES {
            return Err(
                error!("includes go past the limit of {MAX_DEPTH} levels or {MAX_FILES} files").help("flatten them")
            );
        }
        let mut own = self.parse(path)?;
        let in_project = match own.get_mut("project").map(|project| &mut project.value.data) {
            Some(Data::Table(project)) => project.shift_remove("include"),
            _ => None,
        };
        let findings = Findings::default();
        let lists = [own.shift_remove("include"), in_project];
        let paths: Vec<_> =
            lists.iter().flatten().flat_map(|list| Item::new(&list.value, &findings).each(Item::host_path)).collect();
        self.errors.extend(findings.errors.take());
        self.open.push(real);
        let mut merged = Table::new();
        for included in paths {
            let table = self
                .load(&included)
                .map_err(|error| error.at(&included.place).or_help("an include is a path, relative to this file"))?;
            value::merge(&mut merged, table);
        }
        self.open.pop();
        value::merge(&mut merged, own);
        Ok(merged)
    }
}
