//! Reads an OCI layout, checking every digest.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use serde_json::Value;

use super::sha256;

pub struct Image {
    pub digest: String,
    pub manifest: Value,
    pub config: Value,
    /// The entries of each layer, by path.
    pub layers: Vec<BTreeMap<String, File>>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct File {
    pub kind: tar::EntryType,
    pub mode: u32,
    /// For a symlink, its target.
    pub content: Vec<u8>,
}

impl Image {
    pub fn read(layout: &Path, name: &str) -> Self {
        let blob = |descriptor: &Value| {
            let hex = descriptor["digest"].as_str().unwrap().replace("sha256:", "");
            let bytes = std::fs::read(layout.join("blobs/sha256").join(&hex)).unwrap();
            assert_eq!((sha256(&bytes), bytes.len() as u64), (hex, descriptor["size"].as_u64().unwrap()));
            bytes
        };
        let parse = |bytes: Vec<u8>| serde_json::from_slice::<Value>(&bytes).unwrap();
        let index = parse(std::fs::read(layout.join("index.json")).unwrap());
        let named = |entry: &&Value| entry["annotations"]["org.opencontainers.image.ref.name"] == name;
        let entry = index["manifests"].as_array().unwrap().iter().find(named).unwrap();
        let manifest = parse(blob(entry));
        let config = parse(blob(&manifest["config"]));
        let layer = |(position, descriptor): (usize, &Value)| {
            // This decoder stops after one gzip member, so a layer of several would not match its diff id.
            let mut tar = Vec::new();
            flate2::read::GzDecoder::new(&blob(descriptor)[..]).read_to_end(&mut tar).unwrap();
            assert_eq!(config["rootfs"]["diff_ids"][position], format!("sha256:{}", sha256(&tar)));
            entries(&tar)
        };
        let layers = manifest["layers"].as_array().unwrap().iter().enumerate().map(layer).collect();
        Self { digest: entry["digest"].as_str().unwrap().to_owned(), manifest, config, layers }
    }

    /// The entry that a container would see at `path`, which has no leading slash.
    pub fn file(&self, path: &str) -> Option<&File> {
        self.layers.iter().rev().find_map(|layer| layer.get(path))
    }

    #[track_caller]
    pub fn text(&self, path: &str) -> String {
        String::from_utf8_lossy(&self.file(path).unwrap_or_else(|| panic!("the image lacks {path}")).content)
            .into_owned()
    }
}

fn entries(tar: &[u8]) -> BTreeMap<String, File> {
    let mut files = BTreeMap::new();
    for mut entry in tar::Archive::new(tar).entries().unwrap().map(Result::unwrap) {
        let mut content = entry.link_name_bytes().unwrap_or_default().into_owned();
        entry.read_to_end(&mut content).unwrap();
        let path = String::from_utf8_lossy(&entry.path_bytes()).trim_end_matches('/').to_owned();
        let file = File { kind: entry.header().entry_type(), mode: entry.header().mode().unwrap(), content };
        assert!(files.insert(path.clone(), file).is_none(), "{path} is twice in one layer");
    }
    files
}
