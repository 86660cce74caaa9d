//! Images that use their base's own Python, and the packages that it already holds.

use serde_json::{Value, json};

use crate::images::export;
use crate::lock::{entry, versions};
use crate::source_packages::{add_backend, add_source};
use crate::support::oci::Image;
use crate::support::registry::{Item, Registry};
use crate::support::{Project, Wheel};

const SITE: &str = "usr/local/lib/python3.12/site-packages";

/// The files of a base. A content that starts with `-> ` makes a symlink, and `=> ` a hard link.
#[derive(Default)]
struct Base(Vec<(String, String)>);

impl Base {
    /// As in Docker's `python` images.
    fn official() -> Self {
        Self::default()
            .file("usr/local/bin/python3.12", "")
            .file("usr/local/bin/python3", "-> python3.12")
            .file("usr/local/include/python3.12/patchlevel.h", "#define PY_MICRO_VERSION        7\n")
    }

    fn stable_stack(libtpu: &str, version: &str) -> Self {
        Self::official()
            .package(SITE, &Wheel::new("jax", "0.4.37").requires("jaxlib==0.4.36").file("jax/old.py", ""))
            .package(SITE, &Wheel::new("jaxlib", "0.4.36"))
            .package(SITE, &Wheel::new(libtpu, version))
    }

    fn file(mut self, path: &str, content: &str) -> Self {
        self.0.retain(|(other, _)| other != path);
        self.0.push((path.to_owned(), content.to_owned()));
        self
    }

    fn package(self, site: &str, wheel: &Wheel) -> Self {
        let info = format!("{}.dist-info", wheel.stem());
        let record: String = wheel.files.iter().map(|(path, ..)| format!("{path},,\n")).collect();
        let place = |path: &str| match path.strip_prefix("../../../") {
            Some(rest) => format!("{}/{rest}", site.rsplitn(4, '/').last().unwrap()),
            None => format!("{site}/{path}"),
        };
        wheel
            .files
            .iter()
            .fold(self, |base, (path, ..)| base.file(&place(path), ""))
            .file(&format!("{site}/{info}/METADATA"), &wheel.metadata)
            .file(&format!("{site}/{info}/RECORD"), &format!("{record}{info}/METADATA,,\n{info}/RECORD,,\n"))
    }

    fn publish(&self, registry: &Registry, settings: Value) {
        let items = self.0.iter().map(|(path, content)| match content.strip_prefix("-> ") {
            Some(target) => Item::Symlink(path, target),
            None => {
                content.strip_prefix("=> ").map_or(Item::File(path, content), |target| Item::HardLink(path, target))
            }
        });
        registry.publish("base", "1", &items.collect::<Vec<_>>(), settings);
    }

    fn project(&self, wheels: &str) -> (Project, Registry) {
        let registry = Registry::new();
        self.publish(&registry, json!({}));
        let image = format!("[image.i]\nbase = '{}/base:1'\ninterpreter = 'system'\nwheels = 'w'", registry.host());
        (Project::new(&format!("{image}\n[wheels.w]\n{wheels}\n")), registry)
    }
}

fn section(project: &Project) -> Value {
    serde_json::to_value(&project.lock_text().parse::<toml::Table>().unwrap()["wheels"]["w"]).unwrap()
}

/// The paths that the image hides, with site-packages left off.
fn whiteouts(image: &Image) -> Vec<String> {
    let paths = image.layers.iter().flat_map(|layer| layer.keys()).filter(|path| path.contains("/.wh."));
    let mut paths: Vec<_> = paths.map(|path| path.replace(".wh.", "").replace(&format!("{SITE}/"), "")).collect();
    paths.sort();
    paths
}

fn add_new_stack(project: &Project) {
    project.index.add(Wheel::new("app", "1").requires("jax>=0.5"));
    project.index.add(Wheel::new("jax", "0.5.0").requires("jaxlib==0.5.0"));
    project.index.add_versions("jaxlib", &["0.5.0"]);
    project.index.add_versions("libtpu", &["0.0.8"]);
}

#[test]
fn the_bases_packages_are_constraints_and_are_not_installed_again() {
    let (project, _registry) = Base::stable_stack("libtpu", "0.0.6").project("requirements = ['flax']");
    add_new_stack(&project);
    project.index.add(Wheel::new("flax", "2").requires("jax>=0.5"));
    let script = ("flax-1.dist-info/entry_points.txt", "[console_scripts]\nflax = flax:main\n");
    project.index.add(Wheel::new("flax", "1").requires("jax>=0.4").file(script.0, script.1));
    let image = export(&project);
    assert_eq!(versions(&project), ["flax 1"]);
    assert_eq!(section(&project)["python"], "3.12.7");
    assert_eq!(
        section(&project)["system"]["packages"],
        json!({ "jax": "0.4.37", "jaxlib": "0.4.36", "libtpu": "0.0.6" })
    );
    assert!(!project.lock_text().contains(project.cache.to_str().unwrap()));
    assert_eq!(image.layers.len(), 2, "the base and flax, with no interpreter");
    assert_eq!(image.text(&format!("{SITE}/flax/__init__.py")), "VERSION = '1'\n");
    assert!(image.text("usr/local/bin/flax").starts_with("#!/usr/local/bin/python3\n"));
    assert!(!image.config.to_string().contains("/opt/python"));

    project.clear_cache();
    assert_eq!(project.mxb("apply --locked --json").ok().node("image.i")["outputs"]["digest"], image.digest);
    project.mxb("exec wheels.w -- python -V").exits(1).says(&["relies on the Python and packages of a base"]);
}

/// MaxText's issue 1330.
#[test]
fn a_newer_jax_is_refused_unless_jaxlib_and_libtpu_are_pinned_with_it() {
    let (project, _registry) = Base::stable_stack("libtpu", "0.0.6").project("requirements = ['app']");
    add_new_stack(&project);
    project.mxb("lock").exits(1).says(&["app", "jax>=0.5", "jax 0.4.37", "pin jax, jaxlib and libtpu together"]);
    project.edit("['app']", "['app']\npins.jax = '0.5.0'\npins.jaxlib = '0.5.0'");
    project.mxb("lock").exits(1).says(&["libtpu 0.0.6 would stay", "together"]);
    project.edit("['app']", "['app']\npins.libtpu = '0.0.8'");
    let image = export(&project);
    assert_eq!(versions(&project), ["app 1", "jax 0.5.0", "jaxlib 0.5.0", "libtpu 0.0.8"]);
    let gone = ["jax", "jax-0.4.37.dist-info", "jaxlib", "jaxlib-0.4.36.dist-info", "libtpu", "libtpu-0.0.6.dist-info"];
    assert_eq!(whiteouts(&image), gone);
    let layer_of = |path: &str| image.layers.iter().rposition(|layer| layer.contains_key(&format!("{SITE}/{path}")));
    assert!(layer_of(".wh.jax") < layer_of("jax/__init__.py"));
}

#[test]
fn neither_an_address_nor_libtpus_new_name_splits_the_stack() {
    let (project, _registry) =
        Base::stable_stack("libtpu-nightly", "0.1.dev20241010").project("requirements = ['libtpu==0.0.8']");
    add_new_stack(&project);
    project.mxb("lock").exits(1).says(&["libtpu==0.0.8", "libtpu-nightly 0.1.dev20241010", "together"]);
    project.edit("libtpu==0.0.8", &format!("jax @ {}/files/jax-0.5.0-py3-none-any.whl", project.index.server.url()));
    project.mxb("lock").exits(1).says(&["`jax` is replaced", "jaxlib 0.4.36", "would stay"]);
    project.edit("[wheels.w]", "[wheels.w]\npins.libtpu = '0.0.8'\npins.jaxlib = '0.5.0'");
    assert!(whiteouts(&export(&project)).contains(&"libtpu_nightly-0.1.dev20241010.dist-info".to_owned()));
}

#[test]
fn a_replaced_package_goes_whole_and_takes_nothing_of_the_others() {
    let old = Wheel::new("lib", "1")
        .file("space/lib/a.py", "")
        .file("single.py", "")
        .file("__pycache__/single.cpython-312.pyc", "")
        .file("both.txt", "")
        .file("../../../bin/tool", "");
    let base = Base::official()
        .package(SITE, &old)
        .package(SITE, &Wheel::new("other", "1").file("space/other.py", "").file("both.txt", ""))
        .file(&format!("{SITE}/lib/__pycache__/__init__.cpython-312.pyc"), "")
        .file(&format!("{SITE}/__pycache__/single.cpython-312.opt-1.pyc"), "")
        .file(&format!("{SITE}/__pycache__/six.cpython-312.pyc"), "")
        .file(&format!("{SITE}/egg-1.egg-info/PKG-INFO"), "Name: egg\nVersion: 1\n")
        .file(&format!("{SITE}/egg/old.py"), "");
    let (project, _registry) = base.project("requirements = ['lib>=2']");
    project.index.add_versions("lib", &["2"]);
    project.index.add_versions("egg", &["2"]);
    project.mxb("lock").exits(1).says(&["the base holds lib 1", "pins.NAME"]);
    project.edit("[wheels.w]", "[wheels.w]\npins.lib = '2'\npins.egg = '2'");
    let gone = [
        "__pycache__/single.cpython-312.opt-1.pyc",
        "__pycache__/single.cpython-312.pyc",
        "egg",
        "egg-1.egg-info",
        "lib",
        "lib-1.dist-info",
        "single.py",
        "space/lib",
        "usr/local/bin/tool",
    ];
    assert_eq!(whiteouts(&export(&project)), gone);
}

#[test]
fn a_virtual_environment_on_the_bases_path_is_the_one_that_is_used() {
    let site = "opt/venv/lib/python3.12/site-packages";
    let base = Base::official()
        .package(SITE, &Wheel::new("outside", "1"))
        .file("opt/venv/pyvenv.cfg", "")
        .file("opt/venv/bin/python3", "-> /usr/local/bin/python3")
        .package(site, &Wheel::new("inside", "1"));
    let (project, registry) = base.project("requirements = ['inside', 'outside']");
    base.publish(&registry, json!({ "Env": ["PATH=/opt/venv/bin:/usr/local/bin"] }));
    project.index.add_versions("outside", &["2"]);
    assert_eq!(export(&project).text(&format!("{site}/outside/__init__.py")), "VERSION = '2'\n");
    assert_eq!(versions(&project), ["outside 2"]);
    assert_eq!(section(&project)["system"]["executable"], "/opt/venv/bin/python3");
}

#[test]
fn on_debian_dpkgs_packages_are_shadowed_and_pips_are_removed() {
    let local = "usr/local/lib/python3.12/dist-packages";
    let base = Base::default()
        .file("etc/debian_version", "12")
        .file("var/lib/dpkg/status", "Package: python3.12-minimal\nVersion: 3.12.3-1\n")
        .file("usr/bin/python3.12", "")
        .file("usr/bin/python3", "-> python3.12")
        .package("usr/lib/python3/dist-packages", &Wheel::new("six", "1"))
        .package(local, &Wheel::new("lib", "1"));
    let (project, _registry) = base.project("pins.six = '2'\npins.lib = '2'");
    ["six", "lib"].into_iter().for_each(|name| project.index.add_versions(name, &["2"]));
    let image = export(&project);
    assert_eq!(section(&project)["python"], "3.12.3");
    assert_eq!(image.text(&format!("{local}/six/__init__.py")), "VERSION = '2'\n");
    assert_eq!(whiteouts(&image), [format!("{local}/lib"), format!("{local}/lib-1.dist-info")]);
}

#[test]
fn the_wheels_follow_the_base_only_when_its_lock_moves() {
    let with = |name| Base::official().package(SITE, &Wheel::new(name, "1"));
    let (project, registry) = with("a").project("requirements = ['a', 'b']");
    ["a", "b"].into_iter().for_each(|name| project.index.add_versions(name, &["2"]));
    project.mxb("lock").ok();
    with("b").publish(&registry, json!({}));
    project.mxb("lock --locked").ok();
    assert_eq!(versions(&project), ["b 2"]);
    project.mxb("lock --upgrade image.i").ok();
    assert_eq!(versions(&project), ["a 2"]);
    project.mxb("apply --locked").ok();
}

#[test]
fn a_build_gets_its_tools_from_an_index_even_if_the_base_has_them() {
    let (project, _registry) =
        Base::official().package(SITE, &Wheel::new("tiny", "0.5")).project("requirements = ['app']");
    add_backend(&project);
    add_source(&project, "app", "value = '7'");
    assert_eq!(export(&project).text(&format!("{SITE}/app.py")), "VALUE = 7\n");
    assert_eq!(entry(&project, "app")["build"]["requires"][0]["version"], "1");
}

#[test]
fn a_bases_python_is_not_stripped() {
    let (project, _registry) = Base::official().project("debug-info = false");
    project.mxb("lock").exits(1).says(&["`debug-info` is about a locked interpreter", "remove the setting"]);
    project.edit("debug-info = false", "");
    project.mxb("lock").ok();
    assert!(!project.lock_text().contains("debug-info"));
}

#[test]
fn a_base_without_the_python_that_is_asked_for_is_refused() {
    let (project, registry) = Base::official().project("python = '3.11'");
    project.mxb("lock").exits(1).says(&["the base has Python 3.12.7"]);
    Base::default().file("etc/release", "").publish(&registry, json!({}));
    project.mxb("lock --upgrade").exits(1).says(&["the base has no python3 on its PATH"]);
    project.edit("[wheels.w]", "[image.second]\nwheels = 'w'\n[wheels.w]");
    project.mxb("lock").exits(1).says(&["only one image can have them"]);
}

#[test]
fn packages_that_are_hard_links_into_a_cache_are_seen() {
    let cached = "root/.cache/uv/lib-1.dist-info/METADATA";
    let base = Base::official().file(cached, &Wheel::new("lib", "1").metadata);
    let base = base.file(&format!("{SITE}/lib-1.dist-info/METADATA"), &format!("=> {cached}"));
    let (project, _registry) = base.project("requirements = ['lib', 'app']");
    project.index.add_versions("lib", &["2"]);
    project.index.add_versions("app", &["1"]);
    project.mxb("lock").ok();
    assert_eq!(versions(&project), ["app 1"]);
}

#[test]
fn an_exclusion_applies_to_what_a_base_asks_for_but_not_to_what_it_holds() {
    let set = "requirements = ['jax[tpu]', 'app']\nexclude = ['libtpu']";
    let base = Base::official().package(SITE, &Wheel::new("jax", "0.5.0").requires("libtpu; extra == 'tpu'"));
    let (project, _registry) = base.project(set);
    add_new_stack(&project);
    project.mxb("lock").ok();
    assert_eq!(versions(&project), ["app 1"]);
    project.mxb("why libtpu").ok().prints(&["the base's jax -> libtpu (excluded)"]);

    let (project, _registry) = Base::stable_stack("libtpu-nightly", "0.1").project(set);
    project.mxb("lock").exits(1).says(&["the base holds libtpu-nightly 0.1", "choose a base without it"]);
}
