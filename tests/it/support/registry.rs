//! A stand-in for a registry that wants tokens, and that serves blobs from another host.

use std::collections::HashMap;
use std::io::Write;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::server::{Reply, Request, Server};
use super::sha256;

#[derive(Default)]
pub struct Contents {
    pub blobs: HashMap<String, Vec<u8>>,
    /// By repository and tag or digest.
    pub manifests: HashMap<(String, String), Vec<u8>>,
}

pub struct Registry {
    pub server: Server,
    /// Where blob downloads are redirected to.
    pub storage: Server,
    pub contents: Arc<Mutex<Contents>>,
}

pub enum Item<'a> {
    File(&'a str, &'a str),
    Symlink(&'a str, &'a str),
    Folder(&'a str, u32),
}

impl Registry {
    pub fn new() -> Self {
        let contents = Arc::new(Mutex::new(Contents::default()));
        let (stored, shared) = (contents.clone(), contents.clone());
        let storage = Server::new(move |request| {
            stored
                .lock()
                .unwrap()
                .blobs
                .get(&request.path[1..])
                .map_or(Reply::status(404), |bytes| Reply::file(request, bytes))
        });
        let storage_url = storage.url();
        Self {
            server: Server::new(move |request| shared.lock().unwrap().answer(request, &storage_url)),
            storage,
            contents,
        }
    }

    pub fn host(&self) -> String {
        self.server.address.to_string()
    }

    /// Publishes a one-layer image in Docker's format, for two platforms. Returns the digest of the amd64 one.
    pub fn publish(&self, repository: &str, tag: &str, items: &[Item<'_>], settings: Value) -> String {
        let mut tar = tar::Builder::new(Vec::new());
        for item in items {
            let mut header = tar::Header::new_gnu();
            let (path, kind, mode, content) = match item {
                Item::File(path, content) => (path, tar::EntryType::Regular, 0o644, *content),
                Item::Folder(path, mode) => (path, tar::EntryType::Directory, *mode, ""),
                Item::Symlink(path, target) => {
                    header.set_link_name(target).unwrap();
                    (path, tar::EntryType::Symlink, 0o777, "")
                }
            };
            header.set_entry_type(kind);
            header.set_mode(mode);
            header.set_size(content.len() as u64);
            tar.append_data(&mut header, path, content.as_bytes()).unwrap();
        }
        let tar = tar.into_inner().unwrap();
        let mut layer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        layer.write_all(&tar).unwrap();
        let mut contents = self.contents.lock().unwrap();
        let layer = contents.add_blob("image.rootfs.diff.tar.gzip", layer.finish().unwrap());
        let mut entries = Vec::new();
        for architecture in ["arm64", "amd64"] {
            let rootfs = json!({ "type": "layers", "diff_ids": [format!("sha256:{}", sha256(&tar))] });
            let config = json!({ "os": "linux", "architecture": architecture, "config": settings, "rootfs": rootfs });
            let config = contents.add_blob("container.image.v1+json", config.to_string().into());
            let kind = "distribution.manifest.v2+json";
            let manifest = json!({ "schemaVersion": 2, "mediaType": format!("application/vnd.docker.{kind}"), "config": config, "layers": [layer] }).to_string();
            let mut entry = descriptor(kind, manifest.as_bytes());
            contents
                .manifests
                .insert((repository.to_owned(), entry["digest"].as_str().unwrap().to_owned()), manifest.into());
            entry["platform"] = json!({ "os": "linux", "architecture": architecture });
            entries.push(entry);
        }
        let index = json!({ "schemaVersion": 2, "mediaType": "application/vnd.docker.distribution.manifest.list.v2+json", "manifests": entries });
        contents.manifests.insert((repository.to_owned(), tag.to_owned()), index.to_string().into());
        entries[1]["digest"].as_str().unwrap().to_owned()
    }
}

fn descriptor(kind: &str, bytes: &[u8]) -> Value {
    json!({ "mediaType": format!("application/vnd.docker.{kind}"), "digest": format!("sha256:{}", sha256(bytes)), "size": bytes.len() })
}

impl Contents {
    fn add_blob(&mut self, kind: &str, bytes: Vec<u8>) -> Value {
        let descriptor = descriptor(kind, &bytes);
        self.blobs.insert(descriptor["digest"].as_str().unwrap().to_owned(), bytes);
        descriptor
    }

    fn answer(&mut self, request: &Request, storage: &str) -> Reply {
        if request.path == "/token" {
            assert!(request.query.iter().any(|(name, scope)| name == "scope" && scope.ends_with(":pull")));
            return Reply::ok(r#"{"access_token": "granted"}"#);
        } else if request.headers.get("authorization").is_none_or(|given| given != "Bearer granted") {
            return Reply::status(401)
                .header("WWW-Authenticate", format!("Bearer realm=\"http://{}/token\"", request.headers["host"]));
        }
        let path = request.path.trim_start_matches("/v2/");
        match (path.split_once("/manifests/"), path.split_once("/blobs/")) {
            (Some((repository, reference)), _) => self
                .manifests
                .get(&(repository.to_owned(), reference.to_owned()))
                .map_or(Reply::status(404), |bytes| Reply::ok(bytes.clone())),
            (_, Some((_, digest))) => Reply::status(307).header("Location", format!("{storage}/{digest}")),
            _ => Reply::status(404),
        }
    }
}
