//! The interpreter's debugging information, which an image leaves out unless its lock is older or its manifest asks.

use std::process::Command;

use serde_json::json;

use crate::images::export;
use crate::support::oci::Image;
use crate::support::{Project, Ran};

const LINE: &str = "debug-info = false\n";
const PYTHON: &str = "opt/python/bin/python3.12";

fn project() -> Project {
    let project = Project::new(
        "[run.r]\nimage = 'i'\ncommand = ['true']\n[image.i]\nwheels = 'w'\nbytecode = false\n\
         [wheels.w]\npython = '3.12'\nrequirements = ['lib']\npins.lib = '1'\n",
    );
    project.index.add_versions("lib", &["1", "2"]);
    project
}

/// The programs and libraries of the interpreter in which binutils finds debugging information.
fn files_with_it(project: &Project, image: &Image) -> Vec<String> {
    let mut found = Vec::new();
    for (path, file) in image.layers[0].iter().filter(|(_, file)| file.content.starts_with(b"\x7fELF")) {
        project.write("program", &file.content);
        let listed = Ran::of(Command::new("readelf").args(["--sections", "--wide"]).arg(project.path("program"))).ok();
        assert_eq!(listed.stderr, "", "{path}");
        if listed.stdout.contains(" .debug_") && !path.ends_with(".o") {
            found.push(path.clone());
        }
    }
    found
}

#[test]
fn a_new_lock_leaves_it_out_and_an_old_one_keeps_its_digest_until_its_python_is_upgraded() {
    let project = project();
    let small = export(&project);
    assert_eq!(files_with_it(&project, &small), Vec::<String>::new());
    let new_lock = project.lock_text();
    assert!(new_lock.contains(LINE));

    project.write("lockfiles/maxtext.lock", new_lock.replace(LINE, ""));
    let whole = export(&project);
    assert!(files_with_it(&project, &whole).contains(&PYTHON.to_owned()));
    assert!(whole.layers[0].keys().eq(small.layers[0].keys()));
    project.mxb("apply --locked").ok();
    for (from, to) in [("lib = '1'", "lib = '2'"), ("lib = '2'", "lib = '1'")] {
        project.edit(from, to);
        project.mxb("lock --upgrade lib --upgrade image.i --upgrade bytecode").ok();
    }
    assert_eq!(export(&project).digest, whole.digest);

    project.edit("[wheels.w]", "[wheels.w]\ndebug-info = false");
    let applied = project.mxb("apply --locked --json").ok();
    assert_eq!(applied.node("image.i")["outputs"]["digest"], small.digest);
    assert_eq!(applied.node("run.r")["status"], "cached");
    project.edit("debug-info = false", "");

    project.mxb("lock --upgrade python").ok().prints(&["+ debug-info false"]);
    assert_eq!(project.lock_text(), new_lock);
    let applied = project.mxb("apply --json").ok();
    assert_eq!(applied.node("image.i")["outputs"]["digest"], small.digest);
    assert_eq!(applied.node("run.r")["status"], "cached");
}

#[test]
fn asking_for_it_repeats_the_runs_that_did_not_have_it() {
    let project = project();
    project.edit("[image.i]", "[run.here]\nwheels = 'w'\ncommand = ['true']\n[image.i]");
    project.mxb("apply").ok();

    project.edit("[wheels.w]", "[wheels.w]\ndebug-info = true");
    let applied = project.mxb("apply --locked --json").ok();
    assert_eq!(applied.node("image.i")["reasons"], json!(["debug-info true added", "debug-info false removed"]));
    assert_eq!(applied.node("run.r")["status"], "ok");
    assert_eq!(applied.node("run.here")["status"], "cached");
    assert!(files_with_it(&project, &export(&project)).contains(&PYTHON.to_owned()));
}

#[test]
fn an_old_lock_gains_the_line_with_an_interpreter_for_another_system() {
    let project = project();
    project.mxb("lock").ok();
    project.write("lockfiles/maxtext.lock", project.lock_text().replace(LINE, ""));
    project.edit("[wheels.w]", "[wheels.w]\nglibc = '2.36'");
    project.mxb("lock").ok().prints(&["+ debug-info false"]);
}

#[test]
fn a_merge_keeps_the_line_from_either_side() {
    let project = project();
    project.mxb("lock").ok();
    let lock = project.lock_text();
    for (ours, theirs) in [(LINE, ""), ("", LINE)] {
        let conflict = format!("<<<<<<< ours\n{ours}=======\n{theirs}>>>>>>> theirs\n");
        project.write("lockfiles/maxtext.lock", lock.replace(LINE, &conflict));
        project.mxb("lock").ok();
        assert_eq!(project.lock_text(), lock);
    }
}
