//! `bytecode = true`.

use std::collections::BTreeSet;

use crate::images::export;
use crate::support::oci::Image;
use crate::support::{Project, Ran, Wheel, write};

const SITE: &str = "opt/python/lib/python3.12/site-packages";

fn project() -> Project {
    let project = Project::new(
        "[image.i]\nwheels = 'w'\nbytecode = true\n[wheels.w]\npython = '3.12'\nrequirements = ['lib', 'jax']\npins.jax = '1'\n",
    );
    let module = "def holds(word):\n    return word in {'a', 'b', 'c', 'd', 'e', 'f'}\n";
    project.index.add(Wheel::new("lib", "1").file("lib/sets.py", module).file("lib/template.py", "{% if %}"));
    project.index.add_versions("jax", &["1", "2"]);
    project
}

fn compiled(image: &Image, module: &str) -> Option<Vec<u8>> {
    Some(image.file(&format!("{SITE}/lib/__pycache__/{module}.cpython-312.pyc"))?.content.clone())
}

/// How many times the cache holds the bytecode of `package`, by inode.
fn cached_copies(project: &Project, package: &str) -> BTreeSet<u64> {
    let file = format!("{SITE}/{package}/__pycache__/__init__.cpython-312.pyc");
    let trees = std::fs::read_dir(project.cache.join("v1/trees")).unwrap();
    let found = trees.filter_map(|tree| tree.unwrap().path().join(&file).metadata().ok());
    found.map(|file| std::os::unix::fs::MetadataExt::ino(&file)).collect()
}

/// One test, since the standard library takes long to compile.
#[test]
fn bytecode_is_valid_the_same_anywhere_and_compiled_once_for_each_wheel() {
    let project = project();
    assert!(!project.mxb("plan").ok().stdout.contains("not bit-reproducible"));
    let image = export(&project);
    assert!(image.file("opt/python/lib/python3.12/json/__pycache__/decoder.cpython-312.pyc").is_some());
    assert_eq!(compiled(&image, "template"), None);

    write(&project.path("sets.pyc"), compiled(&image, "sets").unwrap());
    project.write("sets.py", image.text(&format!("{SITE}/lib/sets.py")));
    let script = format!(
        "import importlib.util as util, marshal\n\
         data, source = open('sets.pyc', 'rb').read(), open('sets.py', 'rb').read()\n\
         assert data[:16] == util.MAGIC_NUMBER + bytes([3, 0, 0, 0]) + util.source_hash(source)\n\
         code = marshal.loads(data[16:])\n\
         assert code == compile(source, 'sets.py', 'exec') and code.co_filename == '/{SITE}/lib/sets.py'\n"
    );
    Ran::of(&mut project.command(&["exec", "wheels.w", "--", "python", "-c", &script])).ok();

    let mut second = self::project();
    second.write("lockfiles/maxtext.lock", project.lock_text());
    second.set_env("PYTHONHASHSEED", "77");
    second.set_env("PYTHONOPTIMIZE", "2");
    assert_eq!(second.mxb("apply --locked -j1 --json").ok().node("image.i")["outputs"]["digest"], image.digest);

    let before = cached_copies(&project, "lib");
    project.edit("jax = '1'", "jax = '2'");
    project.mxb("apply").ok().says(&["2 of 6 layers"]);
    assert_eq!((before.len(), cached_copies(&project, "jax").len()), (1, 2));
    assert_eq!(cached_copies(&project, "lib"), before);
}

#[test]
fn bytecode_needs_wheels_and_is_marked_when_another_interpreter_compiles_it() {
    let project = project();
    let other = if cfg!(target_arch = "aarch64") { "amd64" } else { "arm64" };
    project.edit("bytecode", &format!("platform = 'linux/{other}'\nbytecode"));
    project.mxb("plan").ok().prints(&["not bit-reproducible, because of its bytecode"]);
    project.edit("wheels = 'w'\n", "");
    project.mxb("plan").exits(1).says(&["`image.i` has none"]);
}
