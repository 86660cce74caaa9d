//! What format 1 has stored. Every later release has to read `tests/format-1`, and reproduce it. Never make it anew.

use std::fs;

use serde_json::Value;

use crate::support::{Project, files_in, repository_path};

fn released() -> (Project, Value) {
    let (project, fixtures) = (Project::new(""), repository_path("tests/format-1"));
    for path in files_in(&fixtures) {
        project.write(path.strip_prefix(&fixtures).unwrap().to_str().unwrap(), fs::read(&path).unwrap());
    }
    project.write(".mxb/runs/train/1/record.json", project.read("record.json"));
    project.mxb("unbundle files.mxb ../unbundled").ok();
    let golden = serde_json::from_str(&project.read("golden.json")).unwrap();
    (project, golden)
}

#[test]
fn the_lock_record_and_bundle_give_the_same_keys_and_digests() {
    let (project, golden) = released();
    let (lock, applied) = (project.lock_text(), project.mxb("apply --locked --offline --json").ok());
    for (id, expected) in golden.as_object().unwrap() {
        let outputs = &applied.node(id)["outputs"];
        assert_eq!(outputs.get("digest").unwrap_or(&outputs["key"]), expected, "{id}");
    }
    let run = applied.node("run.train");
    assert_eq!((&run["status"], &run["outputs"]["verdict"]), (&"cached".into(), &"passed".into()));
    project.mxb("lock --offline").ok();
    assert_eq!(project.lock_text(), lock);

    let unbundled = project.mxb("-f ../unbundled apply image.files --locked --offline --json").ok();
    assert_eq!(unbundled.node("image.files")["outputs"]["digest"], golden["image.files"]);
}

/// Locks promise this digest too, so what is stripped, and how, must never change.
#[test]
fn the_same_interpreter_without_debugging_information_has_one_digest() {
    let (project, _) = released();
    project.edit("[wheels.w]", "[wheels.w]\ndebug-info = false");
    // The cache starts with an interpreter's layer, which an earlier build of the tests may have made.
    fs::remove_dir_all(project.cache.join("v1/records")).unwrap();
    let applied = project.mxb("apply image.python --locked --offline --json").ok();
    assert_eq!(
        applied.node("image.python")["outputs"]["digest"],
        "sha256:6298ae804214d777fa6abe26b48493b4290a091c44af8a64f01c3e671889bad8"
    );
}

#[test]
fn a_newer_format_is_refused_with_the_version_that_it_needs() {
    let (project, _) = released();
    let newer = |path: &str, old: &str, new: &str, arguments: &str| {
        let bytes = fs::read(project.path(path)).unwrap();
        let at = bytes.windows(old.len()).position(|window| window == old.as_bytes()).unwrap();
        project.write(path, [&bytes[..at], new.as_bytes(), &bytes[at + old.len()..]].concat());
        project.mxb(arguments).exits(1).says(&["it has format 2", "install mxb 7.1.0 or later"]);
    };
    newer("files.mxb", r#""format":1,"writer":"0.1.0""#, r#""format":2,"writer":"7.1.0""#, "unbundle files.mxb new");
    newer(
        ".mxb/runs/train/1/record.json",
        r#""format": 1"#,
        r#""format": 2, "requires-mxb": "7.1.0""#,
        "plan --offline",
    );
    newer("lockfiles/maxtext.lock", "format = 1", "format = 2\nrequires-mxb = '7.1.0'", "plan --offline");
}
