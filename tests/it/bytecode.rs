//! Bytecode in images: for what the trainer imports by default, and for every file with `bytecode = true`.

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

/// Has Python judge the bytecode of a module of the image.
fn require_valid(project: &Project, image: &Image, module: &str, bytecode: &[u8]) {
    write(&project.path("module.pyc"), bytecode);
    project.write("module.py", image.text(&format!("{SITE}/{module}")));
    let script = format!(
        "import importlib.util as util, marshal\n\
         data, source = open('module.pyc', 'rb').read(), open('module.py', 'rb').read()\n\
         assert data[:16] == util.MAGIC_NUMBER + bytes([3, 0, 0, 0]) + util.source_hash(source)\n\
         code = marshal.loads(data[16:])\n\
         assert code == compile(source, 'module.py', 'exec') and code.co_filename == '/{SITE}/{module}'\n"
    );
    Ran::of(&mut project.command(&["exec", "wheels.w", "--", "python", "-c", &script])).ok();
}

fn require_same_elsewhere(project: &Project, mut second: Project, image: &Image) {
    second.write("lockfiles/maxtext.lock", project.lock_text());
    second.set_env("PYTHONHASHSEED", "77");
    second.set_env("PYTHONOPTIMIZE", "2");
    assert_eq!(second.mxb("apply --locked -j1 --json").ok().node("image.i")["outputs"]["digest"], image.digest);
}

/// One test, since the standard library takes long to compile.
#[test]
fn bytecode_is_valid_the_same_anywhere_and_compiled_once_for_each_wheel() {
    let project = project();
    assert!(!project.mxb("plan").ok().stdout.contains("not bit-reproducible"));
    let image = export(&project);
    assert!(image.file("opt/python/lib/python3.12/json/__pycache__/decoder.cpython-312.pyc").is_some());
    assert_eq!(compiled(&image, "template"), None);

    require_valid(&project, &image, "lib/sets.py", &compiled(&image, "sets").unwrap());
    require_same_elsewhere(&project, self::project(), &image);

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
    project.mxb("lock").ok();
    std::fs::remove_dir_all(&project.cache).unwrap();
    project.mxb("fetch").ok();
    project.mxb("apply --offline").ok();
    project.edit("wheels = 'w'\n", "");
    project.mxb("plan").exits(1).says(&["`image.i` has none"]);
}

/// The list names `jax/__init__.py` and `flax/__init__.py`, and nothing of `lib`.
fn with_default() -> Project {
    let project = project();
    project.edit("bytecode = true\n", "");
    project.edit("'lib', 'jax'", "'lib', 'jax', 'flax'");
    let module = "def holds(word):\n    return word in {'a', 'b', 'c'} or word is 1\n";
    let flax = Wheel::new("flax", "1").file("flax/struct.py", module).file("flax/errors.py", "{% if %}");
    project.index.add(flax.file("flax/unlisted/module.py", ""));
    project
}

fn bytecode_of_wheels(image: &Image) -> Vec<&str> {
    let paths = image.layers.iter().flat_map(|layer| layer.keys());
    paths.filter_map(|path| path.strip_prefix(SITE)?.strip_suffix(".cpython-312.pyc")).collect()
}

fn has_bytecode(image: &Image) -> bool {
    image.layers.iter().flat_map(|layer| layer.keys()).any(|path| path.ends_with(".pyc"))
}

#[test]
fn a_new_lock_gives_bytecode_for_what_the_trainer_imports() {
    let project = with_default();
    assert!(!project.mxb("plan").ok().stdout.contains("not bit-reproducible"));
    assert!(project.lock_text().contains("bytecode = \"trainer/1\""));
    let image = export(&project);
    let expected = ["/flax/__pycache__/__init__", "/flax/__pycache__/struct", "/jax/__pycache__/__init__"];
    assert_eq!(bytecode_of_wheels(&image), expected);
    assert!(image.file("opt/python/lib/python3.12/json/__pycache__/decoder.cpython-312.pyc").is_some());
    assert!(image.file("opt/python/lib/python3.12/__pycache__/turtle.cpython-312.pyc").is_none());

    let compiled = image.file(&format!("{SITE}/flax/__pycache__/struct.cpython-312.pyc")).unwrap();
    require_valid(&project, &image, "flax/struct.py", &compiled.content);
    require_same_elsewhere(&project, with_default(), &image);

    project.edit("jax = '1'", "jax = '2'");
    project.mxb("apply").ok().says(&["2 of 7 layers"]);
    assert_eq!(cached_copies(&project, "flax").len(), 1);
    project.edit("[image.i]", "[image.i]\nbytecode = false");
    assert!(!has_bytecode(&export(&project)));
}

#[test]
fn a_large_package_is_compiled_whole_and_the_same_on_any_number_of_cores() {
    let with_large_flax = || {
        let project = with_default();
        let mut flax = Wheel::new("flax", "2");
        for module in ["configurations", "errors", "struct", "traverse_util"] {
            let source = format!("{}NAME = '{module}'\n", "# A line that only takes room.\n".repeat(250_000));
            flax = flax.file(&format!("flax/{module}.py"), source);
        }
        project.index.add(flax);
        project
    };
    let project = with_large_flax();
    project.mxb("apply -j6").ok();
    let image = export(&project);
    assert_eq!(bytecode_of_wheels(&image).iter().filter(|path| path.starts_with("/flax/")).count(), 5);
    for module in ["errors", "struct"] {
        let compiled = image.file(&format!("{SITE}/flax/__pycache__/{module}.cpython-312.pyc")).unwrap();
        require_valid(&project, &image, &format!("flax/{module}.py"), &compiled.content);
    }
    require_same_elsewhere(&project, with_large_flax(), &image);
}

#[test]
fn an_old_lock_keeps_its_digest_until_it_opts_in_which_repeats_no_run() {
    let project = with_default();
    project.edit("[image.i]", "[run.r]\nimage = 'i'\ncommand = ['true']\n[image.i]");
    project.mxb("lock").ok();
    let new_lock = project.lock_text();
    project.write("lockfiles/maxtext.lock", new_lock.replace("bytecode = \"trainer/1\"\n", ""));
    let old = export(&project);
    assert!(!has_bytecode(&old));
    project.mxb("apply --locked").ok();

    for (from, to) in [("jax = '1'", "jax = '2'"), ("jax = '2'", "jax = '1'")] {
        project.edit(from, to);
        project.mxb("lock --upgrade flax --upgrade image.i").ok();
    }
    assert_eq!(export(&project).digest, old.digest);

    project.index.add(Wheel::new("flax", "2"));
    project.mxb("lock --upgrade bytecode --offline").ok().prints(&["+ bytecode trainer/1"]);
    assert_eq!(project.lock_text(), new_lock);
    let applied = project.mxb("apply --json").ok();
    assert_eq!(applied.node("image.i")["reasons"], serde_json::json!(["bytecode trainer/1 added"]));
    assert_eq!(applied.node("run.r")["status"], "cached");

    project.write("lockfiles/maxtext.lock", new_lock.replace("trainer/1", "trainer/99"));
    project.mxb("plan").exits(1).says(&["trainer/99", "install a newer mxb"]);
}

#[test]
fn an_image_for_another_platform_has_none_by_default_and_stays_reproducible() {
    let project = with_default();
    project.mxb("lock").ok();
    let other = if cfg!(target_arch = "aarch64") { "amd64" } else { "arm64" };
    project.edit("[image.i]", &format!("[image.i]\nplatform = 'linux/{other}'"));
    assert!(!project.mxb("plan").ok().stdout.contains("not bit-reproducible"));
    project.mxb("lock --upgrade bytecode").ok().says(&["wheels.w gets no bytecode"]);
    assert!(!project.lock_text().contains("bytecode"));
}
