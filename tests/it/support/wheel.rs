//! Wheels, written with another zip library than the product's.

use std::io::{Cursor, Write};
use std::path::Path;

use base64::Engine;
use zip::write::SimpleFileOptions;

#[derive(Clone)]
pub struct Wheel {
    pub name: String,
    pub version: String,
    pub tag: String,
    pub metadata: String,
    /// Path, content and how to store it.
    pub files: Vec<(String, Vec<u8>, SimpleFileOptions)>,
}

impl Wheel {
    /// A package whose module has a `VERSION`.
    pub fn new(name: &str, version: &str) -> Self {
        let metadata = format!("Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n");
        let wheel = Self {
            name: name.to_owned(),
            version: version.to_owned(),
            tag: "py3-none-any".to_owned(),
            metadata,
            files: Vec::new(),
        };
        wheel.file(&format!("{}/__init__.py", name.replace('-', "_")), format!("VERSION = '{version}'\n"))
    }

    pub fn requires(mut self, requirement: &str) -> Self {
        if let Some((_, extra)) = requirement.split_once("extra == ") {
            self.metadata += &format!("Provides-Extra: {}\n", extra.trim_matches(['\'', '"']));
        }
        self.metadata += &format!("Requires-Dist: {requirement}\n");
        self
    }

    pub fn file(mut self, path: &str, content: impl Into<Vec<u8>>) -> Self {
        self.files.push((
            path.to_owned(),
            content.into(),
            SimpleFileOptions::default().last_modified_time(zip::DateTime::DEFAULT),
        ));
        self
    }

    /// `name-version`, as in the wheel's folders.
    pub fn stem(&self) -> String {
        format!("{}-{}", self.name.replace('-', "_"), self.version)
    }

    pub fn file_name(&self) -> String {
        format!("{}-{}.whl", self.stem(), self.tag)
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.bytes_with_record(|record| record)
    }

    pub fn bytes_with_record(&self, edit: impl FnOnce(String) -> String) -> Vec<u8> {
        let info = format!("{}.dist-info", self.stem());
        let about = format!("Wheel-Version: 1.0\nGenerator: tests\nRoot-Is-Purelib: true\nTag: {}\n", self.tag);
        let whole =
            self.clone().file(&format!("{info}/METADATA"), self.metadata.clone()).file(&format!("{info}/WHEEL"), about);
        let hash = |content: &[u8]| {
            base64::prelude::BASE64_URL_SAFE_NO_PAD.encode(<sha2::Sha256 as sha2::Digest>::digest(content))
        };
        let rows: String = whole
            .files
            .iter()
            .map(|(path, content, _)| format!("\"{path}\",sha256={},{}\n", hash(content), content.len()))
            .collect();
        let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
        for (path, content, options) in
            whole.file(&format!("{info}/RECORD"), edit(format!("{rows}{info}/RECORD,,\n"))).files
        {
            archive.start_file(path, options).unwrap();
            archive.write_all(&content).unwrap();
        }
        archive.finish().unwrap().into_inner()
    }

    pub fn save_in(&self, folder: &Path) {
        super::write(&folder.join(self.file_name()), self.bytes());
    }
}
