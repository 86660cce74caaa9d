//! A stand-in for a registry that wants tokens, takes each blob whole, and serves blobs from another host.
//! [`Rules`] make it as strict as Artifact Registry is said to be.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::io::Write;
use std::sync::{Arc, Mutex};

use base64::Engine;
use serde_json::{Value, json};

use super::server::{Reply, Request, Server};
use super::sha256;

#[derive(Default)]
pub struct Contents {
    pub blobs: HashMap<String, Vec<u8>>,
    /// Each repository, with a blob that it may serve.
    pub links: BTreeSet<(String, String)>,
    /// By repository and tag or digest.
    pub manifests: HashMap<(String, String), Vec<u8>>,
    /// The size of each blob that was uploaded.
    pub uploads: Vec<u64>,
    pub rules: Rules,
    /// Each token that is still good, with the `repository:action` pairs that it grants.
    tokens: HashMap<String, BTreeSet<String>>,
    issued: usize,
    storage: String,
}

#[derive(Default)]
pub struct Rules {
    /// The `user:password`, or the identity token, that the token service wants.
    pub login: Option<String>,
    /// The `repository:action` pairs for which the token service refuses the whole request.
    pub denied: Vec<&'static str>,
    /// If given, other repositories do not exist, and a push does not create them.
    pub repositories: Option<Vec<&'static str>>,
    /// The status of a read from a repository that holds nothing yet.
    pub absent_is: Option<u16>,
    pub declines_mounts: bool,
    pub immutable_tags: bool,
    /// Whether the first token expires when an upload opens, and every token when one completes.
    pub short_tokens: bool,
    pub uploads_go: Route,
    /// Whether the other host redirects each download once more, to itself.
    pub second_hop: bool,
    /// The next requests with this method get this status, one each.
    pub faults: VecDeque<(&'static str, u16)>,
    /// What goes wrong with the next uploads, one each.
    pub mishaps: VecDeque<Mishap>,
}

#[derive(Clone, Copy)]
pub enum Mishap {
    /// Its answer breaks off.
    Cut,
    Stall,
    /// It arrives with a byte too many.
    Corrupt,
}

/// Where the body of an upload has to go.
#[derive(Default, Clone, Copy, PartialEq)]
pub enum Route {
    /// To a relative address outside `/v2/`.
    #[default]
    Here,
    /// To the other host, which `Location` names.
    Elsewhere,
    /// To the other host, after a redirect of the PUT.
    Redirected,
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
    HardLink(&'a str, &'a str),
    Folder(&'a str, u32),
}

const UPLOADS: &str = "/artifacts-uploads/";
/// An upload's address carries this, and is refused without it.
const SIGNATURE: &str = "state=a%2Bb";

impl Registry {
    pub fn new() -> Self {
        let contents = Arc::new(Mutex::new(Contents::default()));
        let (stored, shared) = (contents.clone(), contents.clone());
        let storage = Server::new(move |request| stored.lock().unwrap().answer_as_storage(request));
        contents.lock().unwrap().storage = storage.url();
        Self { server: Server::new(move |request| shared.lock().unwrap().answer(request)), storage, contents }
    }

    pub fn change<T>(&self, change: impl FnOnce(&mut Contents) -> T) -> T {
        change(&mut self.contents.lock().unwrap())
    }

    /// The digest that a tag or digest leads to.
    pub fn digest(&self, repository: &str, reference: &str) -> Option<String> {
        self.change(|contents| contents.manifests.get(&key(repository, reference)).map(|bytes| digest(bytes)))
    }

    pub fn manifest(&self, repository: &str, reference: &str) -> Value {
        self.change(|contents| serde_json::from_slice(&contents.manifests[&key(repository, reference)]).unwrap())
    }

    pub fn tags(&self, repository: &str) -> Vec<String> {
        self.change(|contents| contents.tags(repository))
    }

    /// The size of each blob that was uploaded since the last call.
    pub fn take_uploads(&self) -> Vec<u64> {
        self.change(|contents| std::mem::take(&mut contents.uploads))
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
                Item::HardLink(path, target) => {
                    header.set_link_name(target).unwrap();
                    (path, tar::EntryType::Link, 0o644, "")
                }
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
        let layer = contents.add_blob(repository, "image.rootfs.diff.tar.gzip", layer.finish().unwrap());
        let mut entries = Vec::new();
        for architecture in ["arm64", "amd64"] {
            let rootfs = json!({ "type": "layers", "diff_ids": [format!("sha256:{}", sha256(&tar))] });
            let config = json!({ "os": "linux", "architecture": architecture, "config": settings, "rootfs": rootfs });
            let config = contents.add_blob(repository, "container.image.v1+json", config.to_string().into());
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

    pub fn digest_of(&self, repository: &str, tag: &str) -> String {
        digest(&self.contents.lock().unwrap().manifests[&key(repository, tag)])
    }
}

fn descriptor(kind: &str, bytes: &[u8]) -> Value {
    json!({ "mediaType": format!("application/vnd.docker.{kind}"), "digest": format!("sha256:{}", sha256(bytes)), "size": bytes.len() })
}

fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", sha256(bytes))
}

pub fn key(repository: &str, reference: &str) -> (String, String) {
    (repository.to_owned(), reference.to_owned())
}

fn refusal(status: u16, code: &str, message: &str) -> Reply {
    Reply { status, ..Reply::ok(json!({ "errors": [{ "code": code, "message": message }] }).to_string()) }
}

fn parameter<'a>(fields: &'a [(String, String)], name: &str) -> Option<&'a str> {
    fields.iter().find(|(own, _)| own == name).map(|(_, value)| value.as_str())
}

impl Contents {
    fn add_blob(&mut self, repository: &str, kind: &str, bytes: Vec<u8>) -> Value {
        let descriptor = descriptor(kind, &bytes);
        self.links.insert(key(repository, &digest(&bytes)));
        self.blobs.insert(digest(&bytes), bytes);
        descriptor
    }

    fn tags(&self, repository: &str) -> Vec<String> {
        let tags = self.manifests.keys().filter(|(own, reference)| own == repository && !reference.contains(':'));
        tags.map(|(_, tag)| tag.clone()).collect::<BTreeSet<_>>().into_iter().collect()
    }

    fn answer_as_storage(&mut self, request: &Request) -> Reply {
        match request.path.strip_prefix(UPLOADS) {
            Some(repository) => self.take_blob(request, repository),
            None if self.rules.second_hop && request.query.is_empty() => {
                Reply::status(302).header("Location", format!("{}?again", request.path))
            }
            None => self.blobs.get(&request.path[1..]).map_or(Reply::status(404), |bytes| Reply::file(request, bytes)),
        }
    }

    fn answer(&mut self, request: &Request) -> Reply {
        if let Some((_, status)) = self.rules.faults.pop_front_if(|(method, _)| *method == request.method) {
            return Reply::status(status).header("Retry-After", 0);
        } else if request.path == "/v2/token" {
            return self.issue_token(request);
        }
        let path = request.path.trim_start_matches("/v2/");
        let route = ["/manifests/", "/blobs/uploads/", "/blobs/", "/tags/list"]
            .into_iter()
            .find_map(|kind| path.split_once(kind).map(|(repository, rest)| (repository, kind, rest)));
        let upload = path.strip_prefix(UPLOADS).map(|repository| (repository, UPLOADS, ""));
        let Some((repository, kind, reference)) = upload.or(route) else { return Reply::status(404) };
        let token = request.headers.get("authorization").and_then(|given| given.strip_prefix("Bearer "));
        let granted = token.and_then(|token| self.tokens.get(token)).cloned().unwrap_or_default();
        let action = match request.method.as_str() {
            "GET" | "HEAD" => "pull",
            "DELETE" => "delete",
            _ => "push",
        };
        if !granted.contains(&format!("{repository}:{action}")) {
            let host = &request.headers["host"];
            let challenge =
                format!(r#"Bearer realm="http://{host}/v2/token",scope="repository:{repository}:{action}""#);
            return refusal(401, "UNAUTHORIZED", "authentication required").header("WWW-Authenticate", challenge);
        } else if let Some(status) = self.rules.absent_is
            && action == "pull"
            && self.links.iter().all(|(own, _)| own != repository)
        {
            let challenge = format!(r#"Bearer realm="http://{}/v2/token""#, request.headers["host"]);
            return refusal(status, "DENIED", "no such repository").header("WWW-Authenticate", challenge);
        } else if self.rules.repositories.as_ref().is_some_and(|all| !all.contains(&repository)) {
            return refusal(404, "NAME_UNKNOWN", &format!("Repository \"{repository}\" not found"));
        }
        let named = key(repository, reference);
        match (request.method.as_str(), kind) {
            ("GET" | "HEAD", "/manifests/") => {
                self.manifests.get(&named).map_or(Reply::status(404), |bytes| Reply::ok(bytes.clone()))
            }
            ("PUT", "/manifests/") => self.take_manifest(request, named),
            ("DELETE", "/manifests/") => self.delete(&named),
            ("GET" | "HEAD", "/blobs/") if !self.links.contains(&named) => refusal(404, "BLOB_UNKNOWN", "no such blob"),
            ("HEAD", "/blobs/") => Reply::status(200),
            ("GET", "/blobs/") => Reply::status(307).header("Location", format!("{}/{reference}", self.storage)),
            ("GET", "/tags/list") => self.list_tags(request, repository),
            ("POST", "/blobs/uploads/") => self.open_upload(request, repository, &granted),
            ("PUT", UPLOADS) if self.rules.uploads_go == Route::Redirected => {
                let digest = parameter(&request.query, "digest").unwrap_or("");
                Reply::status(307).header("Location", format!("{}{path}?{SIGNATURE}&digest={digest}", self.storage))
            }
            ("PUT", UPLOADS) => self.take_blob(request, repository),
            _ => refusal(405, "UNSUPPORTED", "chunked uploads are not supported"),
        }
    }

    fn issue_token(&mut self, request: &Request) -> Reply {
        let fields: Vec<_> =
            url::form_urlencoded::parse(&request.body).into_owned().chain(request.query.iter().cloned()).collect();
        let basic = request.headers.get("authorization").and_then(|given| given.strip_prefix("Basic "));
        let basic =
            basic.map(|given| String::from_utf8(base64::prelude::BASE64_STANDARD.decode(given).unwrap()).unwrap());
        let given = basic.as_deref().or(parameter(&fields, "refresh_token"));
        let scopes = fields.iter().filter(|(name, _)| name == "scope").flat_map(|(_, scopes)| scopes.split(' '));
        let pairs: BTreeSet<String> = scopes
            .filter_map(|scope| scope.strip_prefix("repository:")?.split_once(':'))
            .flat_map(|(repository, actions)| actions.split(',').map(move |action| format!("{repository}:{action}")))
            .collect();
        let denied = |permission| format!("Permission \"artifactregistry.{permission}\" denied on the resource");
        match (self.rules.login.as_deref(), given) {
            (Some(_), None) => return refusal(403, "DENIED", &denied("repositories.downloadArtifacts")),
            (Some(wanted), Some(given)) if wanted != given => return refusal(401, "UNAUTHORIZED", "wrong login"),
            _ => {}
        }
        if let Some(pair) = self.rules.denied.iter().find(|pair| pairs.contains(**pair)) {
            let permission = match pair.rsplit(':').next() {
                Some("pull") => "repositories.downloadArtifacts",
                Some("push") => "repositories.uploadArtifacts",
                _ => "tags.delete",
            };
            return refusal(403, "DENIED", &denied(permission));
        }
        self.issued += 1;
        let token = format!("granted-{}", self.issued);
        self.tokens.insert(token.clone(), pairs);
        Reply::ok(json!({ "access_token": token }).to_string())
    }

    fn open_upload(&mut self, request: &Request, repository: &str, granted: &BTreeSet<String>) -> Reply {
        if let Some((digest, source)) = parameter(&request.query, "mount").zip(parameter(&request.query, "from"))
            && !self.rules.declines_mounts
            && granted.contains(&format!("{source}:pull"))
            && self.links.contains(&key(source, digest))
        {
            self.links.insert(key(repository, digest));
            return Reply::status(201);
        }
        if self.rules.short_tokens {
            self.tokens.remove("granted-1");
        }
        let host = if self.rules.uploads_go == Route::Elsewhere { &self.storage } else { "" };
        Reply::status(202).header("Location", format!("{host}{UPLOADS}{repository}?{SIGNATURE}"))
    }

    fn take_blob(&mut self, request: &Request, repository: &str) -> Reply {
        match self.rules.mishaps.pop_front() {
            Some(Mishap::Cut) => return Reply { cut_after: Some(1), ..refusal(502, "UNKNOWN", "gone") },
            Some(Mishap::Stall) => return Reply { stalls: true, ..Reply::status(201) },
            Some(Mishap::Corrupt) => {
                return self
                    .take_blob(&Request { body: [&request.body[..], b"?"].concat(), ..request.clone() }, repository);
            }
            None => {}
        }
        if parameter(&request.query, "state") != Some("a+b") {
            return refusal(400, "BLOB_UPLOAD_INVALID", "the address has lost its signature");
        } else if parameter(&request.query, "digest") != Some(&digest(&request.body))
            || request.headers.get("content-type").is_none_or(|kind| kind != "application/octet-stream")
        {
            return refusal(400, "DIGEST_INVALID", "the body is not the whole blob");
        }
        self.uploads.push(request.body.len() as u64);
        self.add_blob(repository, "", request.body.clone());
        if self.rules.short_tokens {
            self.tokens.clear();
        }
        Reply::status(201)
    }

    fn take_manifest(&mut self, request: &Request, named: (String, String)) -> Reply {
        let manifest: Value = serde_json::from_slice(&request.body).unwrap();
        let mut blobs = manifest["layers"].as_array().unwrap().iter().chain([&manifest["config"]]);
        if manifest["mediaType"] != request.headers["content-type"] {
            return refusal(400, "MANIFEST_INVALID", "the media type differs");
        } else if blobs.any(|blob| !self.links.contains(&key(&named.0, blob["digest"].as_str().unwrap()))) {
            return refusal(400, "MANIFEST_BLOB_UNKNOWN", "blob unknown to registry");
        } else if self.rules.immutable_tags && self.manifests.get(&named).is_some_and(|old| *old != request.body) {
            return refusal(400, "MANIFEST_INVALID", "The repository has enabled tag immutability");
        }
        self.manifests.insert(key(&named.0, &digest(&request.body)), request.body.clone());
        self.manifests.insert(named, request.body.clone());
        Reply::status(201)
    }

    fn delete(&mut self, named: &(String, String)) -> Reply {
        let names_it = |tag: &String| digest(&self.manifests[&key(&named.0, tag)]) == named.1;
        if self.tags(&named.0).iter().any(names_it) {
            return refusal(400, "GOOGLE_MANIFEST_DANGLING_TAG", "Manifest is still referenced by one or more tags");
        } else if self.rules.immutable_tags && !named.1.contains(':') {
            return refusal(400, "MANIFEST_INVALID", "The repository has enabled tag immutability");
        }
        Reply::status(if self.manifests.remove(named).is_some() { 202 } else { 404 })
    }

    /// One tag to a page.
    fn list_tags(&self, request: &Request, repository: &str) -> Reply {
        let last = parameter(&request.query, "last").unwrap_or("");
        match self.tags(repository).into_iter().find(|tag| tag.as_str() > last) {
            Some(tag) => Reply::ok(json!({ "tags": [tag] }).to_string())
                .header("Link", format!("</v2/{repository}/tags/list?last={tag}>; rel=\"next\"")),
            None => Reply::ok(r#"{"tags": null}"#),
        }
    }
}
