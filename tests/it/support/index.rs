//! A package index: PEP 503 pages at `/simple/<name>/`, and one flat page at `/links.html`.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::server::{Reply, Request, Server};
use super::{Wheel, sha256};

#[derive(Default)]
pub struct Contents {
    /// By file name.
    pub files: BTreeMap<String, Vec<u8>>,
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

    pub fn add(&self, wheel: Wheel) {
        self.add_file(&wheel.file_name(), wheel.bytes());
    }

    pub fn add_file(&self, name: &str, bytes: Vec<u8>) {
        self.contents.lock().unwrap().files.insert(name.to_owned(), bytes);
    }
}

impl Contents {
    fn answer(&mut self, request: &Request) -> Reply {
        if let Some(name) = request.path.strip_prefix("/files/") {
            return self.files.get(name).map_or(Reply::status(404), |bytes| Reply::file(request, bytes));
        }
        let package = request
            .path
            .strip_prefix("/simple/")
            .map(|rest| format!("{}-", rest.trim_end_matches('/').replace('-', "_")));
        let listed = self.files.iter().filter(|(name, _)| {
            package.as_ref().map_or(request.path == "/links.html", |package| name.starts_with(package))
        });
        let links: String = listed
            .map(|(name, bytes)| {
                format!("<a href=\"/files/{}#sha256={}\">{name}</a><br>\n", name.replace('+', "%2B"), sha256(bytes))
            })
            .collect();
        if links.is_empty() {
            Reply::status(404)
        } else {
            Reply::ok(format!("<html><body>\n{links}</body></html>")).header("Content-Type", "text/html")
        }
    }
}
