//! A package index: PEP 503 or PEP 691 pages at `/simple/<name>/`, and one flat page at `/links.html`.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, Mutex};

use base64::Engine;
use serde_json::json;

use super::server::{Reply, Request, Server};
use super::{Wheel, sha256};

#[derive(Default)]
pub struct Contents {
    /// By file name.
    pub files: BTreeMap<String, Vec<u8>>,
    /// By file name. Only JSON pages give them.
    pub upload_times: BTreeMap<String, String>,
    pub yanked: BTreeSet<String>,
    pub json: bool,
    pub without_hashes: bool,
    /// Whether a client may reuse a page for ten minutes without asking.
    pub cacheable: bool,
    /// The `user:password` that every request must bring.
    pub login: Option<String>,
    /// The server that pages link to, if it is not this one.
    pub links_to: Option<String>,
    /// The server that requests for files are redirected to.
    pub redirects_to: Option<String>,
    /// What goes wrong with the next requests for files, one each.
    pub faults: VecDeque<Fault>,
}

#[derive(Clone, Copy)]
pub enum Fault {
    Status(u16),
    /// The connection closes after this many bytes.
    Cut(usize),
    /// The whole file is sent, whatever range was asked for.
    IgnoreRange,
    /// Nothing comes after this many bytes.
    Stall(usize),
    /// The first byte is another.
    Corrupt,
}

pub struct Index {
    pub server: Server,
    pub contents: Arc<Mutex<Contents>>,
}

impl Index {
    pub fn new() -> Self {
        let contents = Arc::new(Mutex::new(Contents::default()));
        let shared = contents.clone();
        Self { server: Server::new(move |request| shared.lock().unwrap().answer(request)), contents }
    }

    pub fn url(&self) -> String {
        format!("{}/simple", self.server.url())
    }

    /// The flat page.
    pub fn links(&self) -> String {
        format!("{}/links.html", self.server.url())
    }

    pub fn add(&self, wheel: Wheel) {
        self.add_file(&wheel.file_name(), wheel.bytes());
    }

    pub fn add_file(&self, name: &str, bytes: Vec<u8>) {
        self.contents.lock().unwrap().files.insert(name.to_owned(), bytes);
    }

    /// Adds a plain wheel for each version.
    pub fn add_versions(&self, name: &str, versions: &[&str]) {
        versions.iter().for_each(|version| self.add(Wheel::new(name, version)));
    }

    /// Adds a wheel that was uploaded at noon on `date`, and turns to JSON pages, which can say so.
    pub fn add_on(&self, date: &str, wheel: Wheel) {
        self.change(|contents| {
            contents.json = true;
            contents.upload_times.insert(wheel.file_name(), format!("{date}T12:00:00Z"));
        });
        self.add(wheel);
    }

    /// The bytes that are served for a wheel.
    pub fn served(&self, wheel: &Wheel) -> Vec<u8> {
        self.contents.lock().unwrap().files[&wheel.file_name()].clone()
    }

    pub fn change<T>(&self, change: impl FnOnce(&mut Contents) -> T) {
        change(&mut self.contents.lock().unwrap());
    }
}

impl Contents {
    fn answer(&mut self, request: &Request) -> Reply {
        let expected =
            self.login.as_ref().map(|login| format!("Basic {}", base64::prelude::BASE64_STANDARD.encode(login)));
        if expected.is_some() && request.headers.get("authorization") != expected.as_ref() {
            return Reply::status(401).header("WWW-Authenticate", "Basic");
        }
        if let Some(name) = request.path.strip_prefix("/files/") {
            return self.file(request, name);
        }
        let package = request
            .path
            .strip_prefix("/simple/")
            .map(|rest| format!("{}-", rest.trim_end_matches('/').replace('-', "_")));
        let is_listed = |name: &&String| {
            package.as_ref().map_or(request.path == "/links.html", |package| name.starts_with(package))
        };
        let listed: Vec<&String> = self.files.keys().filter(is_listed).collect();
        let page = match &package {
            _ if listed.is_empty() => return Reply::status(404),
            Some(package) if self.json => self.json_page(package.trim_end_matches('-'), &listed),
            _ => self.html_page(&listed),
        };
        if self.cacheable { page.header("Cache-Control", "max-age=600, public") } else { page }
    }

    fn file(&mut self, request: &Request, name: &str) -> Reply {
        if let Some(server) = &self.redirects_to {
            return Reply::status(302).header("Location", format!("{server}/files/{name}"));
        }
        let Some(bytes) = self.files.get(name) else { return Reply::status(404) };
        match self.faults.pop_front() {
            None => Reply::file(request, bytes),
            Some(Fault::Status(status)) => Reply::status(status).header("Retry-After", 0),
            Some(Fault::Cut(count)) => Reply { cut_after: Some(count), ..Reply::file(request, bytes) },
            Some(Fault::Stall(count)) => Reply { cut_after: Some(count), stalls: true, ..Reply::file(request, bytes) },
            Some(Fault::Corrupt) => Reply::ok([b"?", &bytes[1..]].concat()),
            Some(Fault::IgnoreRange) => Reply::ok(bytes.clone()),
        }
    }

    fn link(&self, name: &str) -> String {
        format!("{}/files/{}", self.links_to.as_deref().unwrap_or(""), name.replace('+', "%2B"))
    }

    fn hash(&self, name: &str) -> Option<String> {
        (!self.without_hashes).then(|| sha256(&self.files[name]))
    }

    fn html_page(&self, names: &[&String]) -> Reply {
        let link = |name: &&String| {
            let hash = self.hash(name).map(|hash| format!("#sha256={hash}")).unwrap_or_default();
            let yanked = if self.yanked.contains(*name) { " data-yanked=\"\"" } else { "" };
            // As on libtpu's page, a link's text has a folder in it.
            format!("<a href=\"{}{hash}\"{yanked}>files/{name}</a><br>\n", self.link(name))
        };
        let links: String = names.iter().map(link).collect();
        Reply::ok(format!("<html><body>\n{links}</body></html>")).header("Content-Type", "text/html")
    }

    fn json_page(&self, package: &str, names: &[&String]) -> Reply {
        let file = |name: &&String| {
            let mut file = json!({
                "filename": name, "url": self.link(name), "size": self.files[*name].len(),
                "hashes": self.hash(name).map_or(json!({}), |hash| json!({ "sha256": hash })),
                "yanked": self.yanked.contains(*name),
            });
            if let Some(time) = self.upload_times.get(*name) {
                file["upload-time"] = json!(time);
            }
            file
        };
        let files: Vec<_> = names.iter().map(file).collect();
        Reply::ok(json!({ "meta": { "api-version": "1.1" }, "name": package, "files": files }).to_string())
            .header("Content-Type", "application/vnd.pypi.simple.v1+json")
    }
}
