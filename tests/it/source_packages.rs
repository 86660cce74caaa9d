//! Packages that have to be built, and requirements that are addresses.

use std::fs;

use serde_json::json;

use crate::lock::{entry, is_cached, versions, wheels};
use crate::support::git::Repository;
use crate::support::server::Reply;
use crate::support::{Index, Project, Server, Wheel, sha256};

/// A careless backend: its wheels have the time of day in them, and their entries come in any order.
const BACKEND: &str = r#"
import base64, hashlib, os, random, tomllib, zipfile

with open("pyproject.toml", "rb") as file:
    TINY = tomllib.load(file)["tool"]["tiny"]

def get_requires_for_build_wheel(config_settings=None):
    return TINY.get("further", [])

def build_wheel(folder, config_settings=None, metadata_directory=None):
    name, version, tag = TINY["name"], TINY["version"], TINY.get("tag", "py3-none-any")
    info = f"{name}-{version}.dist-info"
    requires = "".join(f"Requires-Dist: {line}\n" for line in TINY.get("requires", []))
    files = [
        (f"{name}.py", f"VALUE = {eval(TINY.get('value', 'None'))!r}\n"),
        (f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}"),
        (f"{info}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n"),
    ]
    random.shuffle(files)
    digest = lambda text: base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")
    record = "".join(f"{path},sha256={digest(text)},{len(text)}\n" for path, text in files)
    with zipfile.ZipFile(f"{folder}/{name}-{version}-{tag}.whl", "w") as wheel:
        for path, text in files + [(f"{info}/RECORD", f"{record}{info}/RECORD,,\n")]:
            wheel.writestr(path, text)
    return f"{name}-{version}-{tag}.whl"
"#;

pub fn add_backend(project: &Project) {
    project.index.add_on("2026-01-01", Wheel::new("tiny", "1").file("tiny/backend.py", BACKEND));
}

/// Empties the cache but for its installed environments, which take seconds to make.
fn forget_files(project: &Project) {
    let (trees, aside) = (project.cache.join("v1/trees"), project.outside("trees"));
    fs::rename(&trees, &aside).unwrap();
    project.clear_cache();
    fs::remove_dir_all(&trees).unwrap();
    fs::rename(aside, trees).unwrap();
}

/// `settings` may give `requires`, `further` build requirements, a `tag`, and an expression for the module's `value`.
fn pyproject(name: &str, version: &str, settings: &str) -> String {
    format!(
        "[build-system]\nrequires = ['tiny']\nbuild-backend = 'tiny.backend'\n\
         [tool.tiny]\nname = '{name}'\nversion = '{version}'\n{settings}\n"
    )
}

fn archive(files: &[(&str, &str)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
    for (path, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_mode(0o644);
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, format!("top/{path}"), content.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap().finish().unwrap()
}

/// Publishes version 1 of `name`, whose metadata can be had only by building it.
pub fn add_source(project: &Project, name: &str, settings: &str) {
    project
        .index
        .add_file(&format!("{name}-1.tar.gz"), archive(&[("pyproject.toml", &pyproject(name, "1", settings))]));
}

#[test]
fn a_source_package_is_built_again_to_the_same_bytes_with_its_locked_tools() {
    let project = wheels("requirements = ['app']\nresolution = 'lowest'");
    add_backend(&project);
    project.index.add_versions("helper", &["1", "2"]);
    project.index.add_versions("lib", &["1"]);
    let value = r#"value = "__import__('helper').VERSION, os.environ.get('SOURCE_DATE_EPOCH', '').isdigit()""#;
    add_source(&project, "app", &format!("requires = ['lib']\nfurther = ['helper']\n{value}"));
    project.mxb("lock").ok().prints(&["+ app's build requirement helper 2", "+ app's build requirement tiny 1"]);
    assert_eq!(versions(&project), ["app 1", "lib 1"]);
    assert_eq!(entry(&project, "app")["build"]["wheel"]["file"], "app-1-py3-none-any.whl");

    project.index.add_versions("helper", &["3"]);
    project.clear_cache();
    project.mxb("fetch --locked").ok();
    project.mxb("exec --offline -- python -c print(__import__('app').VALUE)").ok().prints(&["('2', True)"]);
    project.mxb("lock --upgrade app").ok().prints(&["~ app's build requirement helper 2 -> 3", "built as"]);
}

#[test]
fn a_build_that_varies_is_reported() {
    let project = wheels("requirements = ['app', 'outside']");
    add_backend(&project);
    add_source(&project, "app", "value = 'random.random()'");
    add_source(&project, "outside", &format!("value = \"os.path.exists('{}')\"", project.path("flag").display()));
    project.mxb("lock").ok().says(&["two builds of app-1.tar.gz differ"]);
    assert_eq!(entry(&project, "app")["build"]["wheel"], json!(null));
    project.write("flag", "");
    forget_files(&project);
    project.mxb("fetch").exits(1).says(&["building outside-1.tar.gz gave", "where the lock has"]);
}

#[test]
fn declared_metadata_locks_what_cannot_be_built() {
    let project = wheels("requirements = ['engine']");
    add_backend(&project);
    project.index.add_versions("lib", &["1", "2"]);
    add_source(&project, "engine", "value = \"exit('nvcc was not found')\"");
    project.mxb("lock").exits(1).says(&["nvcc was not found", "metadata.NAME"]);
    project.edit("['engine']", "['engine']\nmetadata.engine = { requires-dist = ['lib<2'] }");
    project.mxb("lock").ok();
    assert_eq!(versions(&project), ["engine 1", "lib 1"]);
    project.mxb("exec -- python -V").exits(1).says(&[
        "cannot build engine-1.tar.gz",
        "nvcc was not found",
        "find-links",
    ]);
    project.edit("['lib<2']", "['lib<2'], build-requires = ['lib']");
    project.mxb("lock").ok();
    let tools = entry(&project, "engine")["build"]["requires"].clone();
    assert_eq!([&tools[0]["name"], &tools[0]["version"], &tools[1]["name"]], ["lib", "2", "tiny"]);
}

#[test]
fn native_code_is_locked_without_a_wheel_unless_the_build_environment_turns_it_off() {
    let project = wheels("requirements = ['app']\npins.app = '1'");
    let backend = BACKEND.replace(r#"TINY.get("tag", "#, r#"os.environ.get("TAG") or TINY.get("tag", "#);
    project.index.add(Wheel::new("tiny", "1").file("tiny/backend.py", backend));
    add_source(&project, "app", "tag = 'cp312-cp312-linux_x86_64'");
    project.mxb("lock").ok().prints(&["+ app 1"]);
    let build = || entry(&project, "app")["build"].clone();
    assert_eq!((&build()["native"], &build()["wheel"]), (&json!(true), &json!(null)));
    project.mxb("exec -- python -c print(__import__('app').VALUE)").ok().prints(&["None"]);
    project.edit("[wheels.w]", "[image.i]\nwheels = 'w'\n[wheels.w]");
    project.mxb("plan").ok().prints(&["not bit-reproducible, because of the build of app"]);
    project.mxb("apply").exits(1).says(&["app has native code", "give the image a base"]);

    project.edit("pins", "build-env.TAG = 'py3-none-any'\npins");
    project.mxb("apply").ok();
    assert_eq!(build()["wheel"]["file"], "app-1-py3-none-any.whl");
}

#[test]
fn a_git_requirement_stays_at_its_commit_whether_named_or_bare() {
    let project = wheels("requirements = ['app', 'flax @ git+URL@main']\nno-deps = ['git+URL#subdirectory=tools']");
    let repository = Repository::new(project.outside("flax"));
    project.edit("URL", &repository.url());
    add_backend(&project);
    project.index.add(Wheel::new("app", "1").requires("flax>=5"));
    project.index.add_versions("lib", &["1"]);
    let (flax, tools) =
        (pyproject("flax", "1", "requires = ['lib']"), pyproject("tools", "1", "requires = ['absent']"));
    let first =
        repository.commit("2026-01-10T00:00:00Z", &[("pyproject.toml", &flax), ("tools/pyproject.toml", &tools)]);
    project.mxb("lock").ok().says(&["app 1 requires flax>=5"]);
    assert_eq!(versions(&project), ["app 1", "flax 1", "lib 1", "tools 1"]);
    assert!(!project.lock_text().contains(project.outside("").to_str().unwrap()));
    let commits = || ["flax", "tools"].map(|name| entry(&project, name)["commit"].as_str().unwrap().to_owned());

    let second = repository.commit("2026-02-10T00:00:00Z", &[("pyproject.toml", &pyproject("flax", "2", ""))]);
    repository.commit("2026-03-10T00:00:00Z", &[]);
    project.edit("'app', ", "");
    forget_files(&project);
    project.mxb("fetch").ok();
    assert_eq!(commits(), [first.as_str(); 2]);
    project.mxb("lock --upgrade tools --as-of 2026-02-28").ok();
    assert_eq!(commits(), [first.as_str(), &second]);
    project.mxb("lock --upgrade flax").ok().prints(&["~ flax 1 -> 2", "- lib 1"]);
}

#[test]
fn archives_and_wheels_are_locked_by_address_without_their_login() {
    let host = Index::new();
    host.change(|index| index.login = Some("me:open-sesame".to_owned()));
    let files = format!("{}/files", host.server.url());
    let private = files.replace("://", "://me:open-sesame@");
    let project =
        wheels(&format!("requirements = ['{private}/main.tar.gz', 'lib[fast] @ {private}/lib-1-py3-none-any.whl']"));
    add_backend(&project);
    project.index.add_versions("fast", &["1"]);
    let (source, lib) = (
        archive(&[("pyproject.toml", &pyproject("jetstream", "1", "requires = ['lib']"))]),
        Wheel::new("lib", "1").requires("fast; extra == 'fast'"),
    );
    host.add_file("main.tar.gz", source.clone());
    host.add(lib.clone());
    project.mxb("lock").ok();
    assert_eq!(versions(&project), ["fast 1", "jetstream 1", "lib 1"]);
    assert_eq!(entry(&project, "jetstream")["url"], format!("{files}/main.tar.gz"));
    assert_eq!(entry(&project, "jetstream")["hash"], format!("sha256:{}", sha256(&source)));
    assert!(!project.lock_text().contains("open-sesame"));
    forget_files(&project);
    project.mxb("fetch --locked").ok();
    assert!(is_cached(&project, &host.served(&lib)));

    project.edit("lib[fast] @", "other @");
    project.mxb("lock").exits(1).says(&["holds the package `lib`, not `other`"]);
    project.edit("other @", "lib @");
    project.edit(".whl", &format!(".whl#sha256={}", sha256("something else")));
    project.mxb("lock").exits(1).says(&[&sha256("something else")]);
}

#[test]
fn a_package_from_an_address_may_require_another_address() {
    let project = wheels("requirements = ['FILES/app-1-py3-none-any.whl']");
    let host = Index::new();
    let files = format!("{}/files", host.server.url());
    project.edit("FILES", &files);
    host.add(Wheel::new("app", "1").requires(&format!("lib @ {files}/lib-1-py3-none-any.whl")));
    host.add_versions("lib", &["1"]);
    project.index.add_versions("lib", &["2"]);
    project.mxb("lock").ok();
    assert_eq!(versions(&project), ["app 1", "lib 1"]);
    forget_files(&project);
    project.mxb("fetch --locked").ok();
    assert!(is_cached(&project, &host.served(&Wheel::new("lib", "1"))));
}

#[test]
fn a_query_can_choose_the_file_and_stays_out_of_the_lock() {
    let builds = ["first", "second"].map(|build| Wheel::new("lib", "1").file("lib/build", build).bytes());
    let served = builds.clone();
    let host = Server::new(move |request| Reply::ok(served[usize::from(request.query[0].1 == "second")].clone()));
    let project = wheels(&format!("requirements = ['{}/lib-1-py3-none-any.whl?build=first']", host.url()));
    project.mxb("lock").ok();
    project.edit("first", "second");
    project.mxb("lock").ok();
    assert_eq!(entry(&project, "lib")["hash"], format!("sha256:{}", sha256(&builds[1])));
    assert!(!project.lock_text().contains("build="));
}
