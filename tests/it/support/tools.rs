//! The real uv and Python. They are fetched once into `target/`, as cargo fetches crates; no test reaches further than loopback.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use serde_json::json;

use super::server::{Reply, Server};
use super::{BINARY, Ran, Wheel, write};

/// Locking the first set fetches uv. The second is the bare interpreter, and its layer.
const MANIFEST: &str = r#"
[index.local]
find-links = "wheels"
[wheels.resolver]
python = "3.12"
requirements = ["seed-only"]
indexes = ["local"]
[wheels.interpreter]
python = "3.12"
debug-info = false
[image.interpreter]
wheels = "interpreter"
env = { SEED = "only" }
"#;

fn folder() -> &'static Path {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    FOLDER.get_or_init(|| {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("tools");
        fs::create_dir_all(&folder).unwrap();
        let guard = fs::File::create(folder.join("guard")).unwrap();
        guard.lock().unwrap();
        write(&folder.join("maxtext.toml"), MANIFEST);
        Wheel::new("seed-only", "1").save_in(&folder.join("wheels"));
        let mut command = Command::new(BINARY);
        Ran::of(
            command
                .args(["apply", "image.interpreter", "wheels.resolver"])
                .current_dir(&folder)
                .env("MXB_CACHE_DIR", "cache"),
        )
        .ok();
        let mut command = Command::new(BINARY);
        command.args(["fetch", "wheels.w", "--locked"]).current_dir(super::repository_path("tests/format-1"));
        Ran::of(command.env("MXB_CACHE_DIR", folder.join("cache"))).ok();
        folder
    })
}

/// Fills a cache with links to the tools.
pub fn seed(cache: &Path) {
    for part in ["v1/blobs", "v1/records", "v1/trees"] {
        fs::create_dir_all(cache.join(part)).unwrap();
        for entry in fs::read_dir(folder().join("cache").join(part)).unwrap().map(Result::unwrap) {
            let target = cache.join(part).join(entry.file_name());
            match entry.path().is_dir() {
                true => std::os::unix::fs::symlink(entry.path(), target).unwrap(),
                false => fs::hard_link(entry.path(), target).unwrap(),
            }
        }
    }
}

/// A channel with the interpreter's real packages. It offers the same files for ARM, so that locking for ARM can be tested.
pub fn channel() -> Server {
    let lock: toml::Table = fs::read_to_string(folder().join("lockfiles/maxtext.lock")).unwrap().parse().unwrap();
    let packages = lock["wheels"]["interpreter"]["interpreter"].as_array().unwrap().clone();
    Server::new(move |request| {
        let text = |package: &toml::Value, key: &str| package[key].as_str().unwrap().to_owned();
        let file = |package: &toml::Value| text(package, "file").split_once('/').unwrap().1.to_owned();
        let hash = |package: &toml::Value| text(package, "hash").replace("sha256:", "");
        let Some((subdir, name)) = request.path[1..].split_once('/') else { return Reply::status(404) };
        if name != "repodata.json" {
            let found = packages.iter().find(|package| file(package) == name);
            return found.map_or(Reply::status(404), |package| {
                Reply::ok(fs::read(folder().join("cache/v1/blobs").join(hash(package))).unwrap())
            });
        }
        let mut index = json!({ "packages": {}, "packages.conda": {} });
        for package in
            packages.iter().filter(|package| text(package, "file").starts_with("noarch") == (subdir == "noarch"))
        {
            let (name, file) = (text(package, "name"), file(package));
            let others: Vec<String> = packages
                .iter()
                .map(|other| text(other, "name"))
                .filter(|other| name == "python" && *other != name)
                .collect();
            let build = file.rsplit('-').next().unwrap().trim_end_matches(".conda").trim_end_matches(".tar.bz2");
            index[if file.ends_with(".conda") { "packages.conda" } else { "packages" }][&file] = json!({
                "name": name, "version": text(package, "version"), "build": build, "build_number": 0, "depends": others,
                "subdir": subdir, "sha256": hash(package), "size": package["size"].as_integer(), "timestamp": 1_600_000_000_000_u64,
            });
        }
        Reply::ok(index.to_string())
    })
}
