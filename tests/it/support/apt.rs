//! Debian packages, and signed repositories of them on loopback.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::{Arc, Mutex, MutexGuard};

use pgp::composed::{CleartextSignedMessage, Deserializable, DetachedSignature, SignedPublicKey, SignedSecretKey};
use pgp::crypto::hash::HashAlgorithm;
use pgp::packet::{SignatureConfig, SignatureType, Subpacket, SubpacketData};
use pgp::types::{KeyDetails, Password, Timestamp};

use super::server::{Reply, Server};
use super::sha256;

/// A throwaway key that signs nothing but these tests' repositories.
#[derive(Clone, Copy)]
pub struct Key(&'static str);

pub const ARCHIVE_KEY: Key = Key(include_str!("keys/archive.asc"));
pub const VENDOR_KEY: Key = Key(include_str!("keys/vendor.asc"));

impl Key {
    fn secret(self) -> SignedSecretKey {
        SignedSecretKey::from_string(self.0).unwrap().0
    }

    pub fn public(self) -> String {
        SignedPublicKey::from(self.secret()).to_armored_string(None.into()).unwrap()
    }

    fn config(self, kind: SignatureType) -> SignatureConfig {
        let key = self.secret().primary_key;
        let mut config = SignatureConfig::v4(kind, key.algorithm(), HashAlgorithm::Sha256);
        let facts = [
            SubpacketData::SignatureCreationTime(Timestamp::now()),
            SubpacketData::IssuerFingerprint(key.fingerprint()),
        ];
        config.hashed_subpackets = facts.map(|fact| Subpacket::regular(fact).unwrap()).into();
        config
    }

    pub fn clearsign(self, text: &str) -> String {
        let config = self.config(SignatureType::Text);
        let message = CleartextSignedMessage::new(text, config, &self.secret().primary_key, &Password::empty());
        message.unwrap().to_armored_string(None.into()).unwrap()
    }

    pub fn sign(self, text: &str) -> String {
        let signature =
            self.config(SignatureType::Binary).sign(&self.secret().primary_key, &Password::empty(), text.as_bytes());
        DetachedSignature::new(signature.unwrap()).to_armored_string(None.into()).unwrap()
    }
}

#[derive(Clone)]
pub struct Deb {
    pub name: String,
    pub version: String,
    pub control: String,
    /// By path, without the first slash.
    pub files: BTreeMap<String, String>,
    members: BTreeMap<String, String>,
}

/// `deb("app 1; Depends: lib")`. It ships its version in /usr/share/NAME.
pub fn deb(description: &str) -> Deb {
    let mut parts = description.split("; ");
    let (name, version) = parts.next().unwrap().split_once(' ').unwrap();
    let fields: String = parts.map(|field| format!("{field}\n")).collect();
    let control = format!("Package: {name}\nVersion: {version}\nArchitecture: amd64\n{fields}");
    Deb {
        name: name.to_owned(),
        version: version.to_owned(),
        files: [(format!("usr/share/{name}"), version.to_owned())].into(),
        members: [("control".to_owned(), control.clone())].into(),
        control,
    }
}

impl Deb {
    pub fn file(mut self, path: &str, content: &str) -> Self {
        self.files.insert(path.to_owned(), content.to_owned());
        self
    }

    /// A file beside `control`, such as `postinst`.
    pub fn member(mut self, name: &str, content: &str) -> Self {
        self.members.insert(name.to_owned(), content.to_owned());
        self
    }

    pub fn pool_path(&self) -> String {
        format!("pool/{}_{}.deb", self.name, self.version.rsplit(':').next().unwrap())
    }

    pub fn bytes(&self) -> Vec<u8> {
        let data = zstd::encode_all(&tar(&self.files)[..], 1).unwrap();
        let members = [
            ("debian-binary", b"2.0\n".to_vec()),
            ("control.tar.gz", gzip(&tar(&self.members))),
            ("data.tar.zst", data),
        ];
        let mut archive = ar::Builder::new(Vec::new());
        for (name, bytes) in members {
            archive.append(&ar::Header::new(name.into(), bytes.len() as u64), &bytes[..]).unwrap();
        }
        archive.into_inner().unwrap()
    }
}

fn tar(files: &BTreeMap<String, String>) -> Vec<u8> {
    let mut entries: BTreeMap<&str, Option<&String>> = BTreeMap::new();
    for (path, content) in files {
        entries.extend(path.match_indices('/').map(|(slash, _)| (&path[..slash], None)));
        entries.insert(path, Some(content));
    }
    let mut tar = tar::Builder::new(Vec::new());
    for (path, content) in entries {
        let (mut header, bytes) = (tar::Header::new_gnu(), content.map_or(&[][..], |text| text.as_bytes()));
        header.set_entry_type(if content.is_some() { tar::EntryType::Regular } else { tar::EntryType::Directory });
        header.set_mode(0o755);
        header.set_size(bytes.len() as u64);
        tar.append_data(&mut header, path, bytes).unwrap();
    }
    tar.into_inner().unwrap()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// Serves files, by their path without the first slash.
pub struct Archive {
    pub server: Server,
    files: Arc<Mutex<BTreeMap<String, Vec<u8>>>>,
}

impl Archive {
    pub fn new() -> Self {
        let files = Arc::new(Mutex::new(BTreeMap::<String, Vec<u8>>::new()));
        let served = files.clone();
        let server = Server::new(move |request| {
            served
                .lock()
                .unwrap()
                .get(&request.path[1..])
                .map_or(Reply::status(404), |bytes| Reply::file(request, bytes))
        });
        Self { server, files }
    }

    pub fn files(&self) -> MutexGuard<'_, BTreeMap<String, Vec<u8>>> {
        self.files.lock().unwrap()
    }

    pub fn put(&self, path: &str, bytes: impl Into<Vec<u8>>) {
        self.files().insert(path.to_owned(), bytes.into());
    }

    /// Replaces a suite of the repository below `root`. `./` is a flat one. Returns its Release file.
    pub fn publish(&self, root: &str, suite: &str, key: Key, debs: &[Deb]) -> String {
        let mut index = String::new();
        for deb in debs {
            let (path, bytes) = (deb.pool_path(), deb.bytes());
            index += &format!("{}Filename: {path}\nSize: {}\nSHA256: {}\n\n", deb.control, bytes.len(), sha256(&bytes));
            self.put(&format!("{root}/{path}"), bytes);
        }
        let (folder, name) = match suite {
            "./" => (root.to_owned(), "Packages"),
            _ => (format!("{root}/dists/{suite}"), "main/binary-amd64/Packages"),
        };
        // As in Debian's archive, the plain index is listed and not served.
        let packed = gzip(index.as_bytes());
        let release = format!(
            "Codename: {suite}\nSHA256:\n {} {} {name}\n {} {} {name}.gz\n",
            sha256(&index),
            index.len(),
            sha256(&packed),
            packed.len()
        );
        self.put(&format!("{folder}/{name}.gz"), packed);
        self.put(&format!("{folder}/InRelease"), key.clearsign(&release));
        release
    }

    /// Serves a package as the snapshot archive does: a listing by name and version, and the file by an opaque hash.
    pub fn remember(&self, deb: &Deb) {
        let hash = &sha256(deb.bytes())[..40];
        let result = [("arm64", "other"), ("amd64", hash)]
            .map(|(architecture, hash)| serde_json::json!({ "architecture": architecture, "hash": hash }));
        let listing = serde_json::json!({ "result": result });
        self.put(&format!("mr/binary/{}/{}/binfiles", deb.name, deb.version), listing.to_string());
        self.put(&format!("file/{hash}"), deb.bytes());
    }
}
