//! The recipes that `init` offers. Those whose hosts a test cannot reach are built from stand-ins on loopback.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::render::{container, variable};
use crate::support::git::Repository;
use crate::support::oci::Image;
use crate::support::registry::{Item, Registry};
use crate::support::server::Reply;
use crate::support::{Index, Project, Ran, Server, Wheel, files_in, repository_path};

const TIME: &str = "2026-01-01T00:00:00Z";
const DEBIAN: &str = "{ debian = \"trixie\" }";
const JAX: [&str; 4] = ["jax", "jaxlib", "jax-cuda12-plugin", "jax-cuda12-pjrt"];
const NIGHTLY: &str = "0.13.0.dev20260102";
const NIGHTLY_LIBTPU: &str = "0.0.60.dev20260102+nightly";
const SITE: &str = "usr/local/lib/python3.12/site-packages";
const STACKS: [(&str, &str); 5] = [
    ("cloud-tpu-images/jax-stable-stack/tpu", "jax0.5.2-rev1"),
    ("cloud-tpu-images/jax-stable-stack/tpu", "jax0.4.35-rev1"),
    ("tpu-prod-env-multipod/jax-stable-stack/gpu", "jax0.4.35-cuda_dl24.10-rev1"),
    ("tpu-prod-env-multipod/jax-stable-stack/tpu/jax_nightly", "latest"),
    ("tpu-prod-env-multipod/jax-stable-stack/gpu/jax_nightly", "latest"),
];

fn recipes() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("recipes")
}

fn manifests_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "toml")).collect()
}

/// A template, with a stand-in for each host that it names.
struct World {
    project: Project,
    registry: Registry,
    libtpu: Index,
}

impl World {
    fn new(template: &str) -> Self {
        let (project, registry) = (Project::new(""), Registry::new());
        let (nightly, libtpu, torch) = (Index::new(), Index::new(), Index::new());
        publish_releases(&project.index);
        publish_bases(&registry);
        for name in JAX {
            nightly.add_versions(name, &["0.8.1.dev20251104", "0.13.0.dev20260101", NIGHTLY, "0.13.0.dev20260103"]);
        }
        libtpu.add_versions("libtpu", &["0.0.60.dev20260101+nightly", NIGHTLY_LIBTPU]);
        libtpu.change(|page| page.without_hashes = true);
        torch.add_versions("torch", &["2.13.0+cpu"]);
        torch.add_versions("torchvision", &["0.28.0+cpu"]);

        fs::remove_file(project.path("maxtext.toml")).unwrap();
        project.mxb(&format!("init --template {template}")).ok();
        let written = project.read("maxtext.toml");
        let mut text: String = written.split_inclusive('\n').filter(|line| !line.starts_with('#')).collect();
        let google = "https://us-python.pkg.dev/ml-oss-artifacts-published";
        for (real, stand_in) in [
            (format!("{google}/jax-public-nightly-artifacts-registry/simple/").as_str(), nightly.url()),
            (&format!("{google}/jax/simple/"), nightly.url()),
            ("https://storage.googleapis.com/jax-releases/libtpu_releases.html", libtpu.links()),
            ("https://download.pytorch.org/whl/cpu", torch.url()),
            ("us-docker.pkg.dev", registry.host()),
            ("ghcr.io", registry.host()),
            (DEBIAN, format!("\"{}/plain:trixie\"", registry.host())),
            // The stand-in channel has one Python.
            ("python = \"3.10\"", "python = \"3.12\"".to_owned()),
        ] {
            text = text.replace(real, &stand_in);
        }
        let text = without_debian_packages(&with_local_repositories(&project, text));
        assert!(!text.contains("https://") && !text.contains("debian"), "a real host is left:\n{text}");
        project.write("maxtext.toml", text);
        Self { project, registry, libtpu }
    }

    fn lock(&self) -> toml::Table {
        self.project.lock_text().parse().unwrap()
    }

    /// Asserts that a set of wheels holds each package at the version given.
    #[track_caller]
    fn holds(&self, set: &str, wanted: &[(&str, &str)]) {
        let lock = self.lock();
        let packages = lock["wheels"][set]["package"].as_array().unwrap();
        for (name, version) in wanted {
            let package = packages.iter().find(|package| package["name"].as_str() == Some(name));
            assert_eq!(package.and_then(|package| package["version"].as_str()), Some(*version), "{name}");
        }
    }

    #[track_caller]
    fn build(&self, image: &str, options: &str) {
        let ran = self.project.mxb(&format!("apply --json {options}")).ok();
        assert_eq!(ran.node(&format!("image.{image}"))["status"], "ok");
    }

    fn export(&self, image: &str) -> Image {
        self.project.mxb(&format!("export image.{image} --oci out")).ok();
        Image::read(&self.project.path("out"), image)
    }
}

/// The default index: MaxText with the shape of its real requirements, and a later release of each.
fn publish_releases(index: &Index) {
    let mut maxtext = Wheel::new("maxtext", "0.2.7");
    for (extra, needs) in [
        ("tpu", &["libtpu>=0.0.51"][..]),
        ("cuda12", &["jax-cuda12-plugin>=0.12.0.1", "jax-cuda12-pjrt>=0.12.0.1", "transformer-engine-jax"]),
        ("tpu-post-train", &["libtpu>=0.0.51", "torch==2.13.0+cpu", "torchvision==0.28.0+cpu", "google-tunix"]),
    ] {
        for need in ["jax>=0.12.0.1", "jaxlib>=0.12.0.1", "flax>=0.12"].iter().chain(needs) {
            maxtext = maxtext.requires(&format!("{need}; extra == '{extra}'"));
        }
    }
    index.add(maxtext);
    for version in ["0.4.38", "0.12.0.1", "0.12.1"] {
        index.add(Wheel::new("jax", version).requires("jax-cuda12-plugin; extra == 'cuda12'"));
        JAX[1..].iter().for_each(|name| index.add_versions(name, &[version]));
    }
    index.add_versions("libtpu", &["0.0.51", "0.0.52"]);
    index.add_versions("flax", &["0.12", "0.12.1"]);
    index.add_versions("pyyaml", &["6.0.2"]);
    index.add(Wheel::new("orbax", "1").requires("jax").requires("pyyaml"));
    index.add(Wheel::new("transformer-engine", "1.13.0").requires("transformer-engine-jax; extra == 'jax'"));
    for name in ["transformer-engine-jax", "transformer-engine-cu12", "nvidia-cudnn-frontend", "google-tunix"] {
        index.add_versions(name, &["1"]);
    }
}

fn publish_bases(registry: &Registry) {
    for (repository, tag) in [("plain", "trixie"), ("nvidia/jax", "base"), ("nvidia/jax", "base-2024-12-04")] {
        registry.publish(repository, tag, &[Item::File("etc/base", tag)], json!({}));
    }
    let metadata = format!("{SITE}/jax-0.4.35.dist-info/METADATA");
    let stack = [
        Item::File("usr/local/bin/python3.12", ""),
        Item::Symlink("usr/local/bin/python3", "python3.12"),
        Item::File(&metadata, "Metadata-Version: 2.1\nName: jax\nVersion: 0.4.35\n"),
    ];
    for (repository, tag) in STACKS {
        registry.publish(repository, tag, &stack, json!({ "Env": ["PATH=/usr/local/bin"] }));
    }
}

/// Replaces each GitHub address by a repository on disk, or by a server of its archive.
fn with_local_repositories(project: &Project, mut text: String) -> String {
    while let Some(start) = text.find("https://github.com/") {
        let address = text[start..].split('"').next().unwrap().to_owned();
        let name = address.split('/').nth(4).unwrap().split(['.', '@']).next().unwrap();
        let repository = Repository::new(project.outside(name));
        let stand_in = if name == "maxtext" {
            let generated = "flax>=0.12\njax>=0.7\njaxlib>=0.7\nlibtpu>=0.0.24\n";
            let files = [
                ("requirements.txt", "jax>=0.4.30\norbax\n"),
                ("constraints_gpu.txt", "jax==0.4.38\njax-cuda12-plugin==0.4.38\ntransformer-engine==1.13.0+e5edd6c\n"),
                ("requirements_with_jax_stable_stack.txt", "orbax\n"),
                ("MaxText/train.py", "from MaxText import pyconfig\n"),
                ("MaxText/configs/base.yml", ""),
                ("generated_requirements/tpu-requirements.txt", generated),
                ("dependencies/requirements/generated_requirements/tpu-requirements.txt", generated),
            ];
            repository.commit(TIME, &files);
            for tag in ["tpu-recipes-v0.1.2", "maxtext-tutorial-v1.0.0", "maxtext-tutorial-v1.3.0"] {
                repository.git(&["tag", tag]);
            }
            repository.url()
        } else {
            commit_package(&repository, if name == "tunix" { "google-tunix" } else { name });
            if address.ends_with(".zip") {
                repository.git(&["archive", "--prefix=top/", "--output=source.zip", "HEAD"]);
                let archive = fs::read(repository.folder.join("source.zip")).unwrap();
                format!("{}/source.zip", Server::new(move |request| Reply::file(request, &archive)).url())
            } else {
                repository.url()
            }
        };
        text = text.replace(&address, &stand_in);
    }
    text
}

/// Version 99 of a package, whose build backend hands over a finished wheel.
fn commit_package(repository: &Repository, name: &str) {
    Wheel::new(name, "99").save_in(&repository.folder);
    let backend = "import glob, shutil\n\
        def build_wheel(folder, *others, **named):\n    \
            [wheel] = glob.glob('*.whl')\n    shutil.copy(wheel, folder)\n    return wheel\n";
    let settings = "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n";
    repository.commit(TIME, &[("backend.py", backend), ("pyproject.toml", settings)]);
}

/// The stand-in bases have no dpkg. The committed locks show that Debian has the packages.
fn without_debian_packages(text: &str) -> String {
    let mut parts = text.split("apt = [");
    let first = parts.next().unwrap().to_owned();
    parts.fold(first, |text, part| format!("{text}apt = []{}", part.split_once(']').unwrap().1))
}

#[test]
fn every_recipe_is_a_template_that_loads_in_a_new_folder() {
    let project = Project::new("");
    let others = ["dev", "nightly-images", "unit-tests", "mixtral-8x7b", "ironwood-lustre", "rl"]
        .map(|name| recipes().join(format!("{name}.toml")));
    let help = project.mxb("init --help").ok().stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    for path in manifests_in(&recipes().join("images")).into_iter().chain(others) {
        let (name, recipe) = (path.file_stem().unwrap().to_str().unwrap(), fs::read_to_string(&path).unwrap());
        let summary = recipe.lines().next().unwrap().trim_start_matches("# ").trim_end_matches('.');
        assert!(help.contains(&format!("{name}: {summary}")), "{name} is not in:\n{help}");
        project.mxb(&format!("init {name} --template {name}")).ok();
        let manifest = format!("{name}/maxtext.toml");
        let text = project.read(&manifest);
        assert!(!text.contains("../"), "{name} reaches outside its folder");
        project.mxb(&format!("-f {manifest} graph")).ok().prints(&["image."]);

        let publishing = text.replace("\n# push = ", "\npush = ").replace("\n# load = ", "\nload = ");
        assert!(publishing.contains("\npush = "), "{name} does not show how to push");
        project.write(&manifest, publishing);
        project.mxb(&format!("-f {manifest} graph")).ok();
    }
}

#[test]
fn each_new_project_has_a_name_of_its_own() {
    let project = Project::new("");
    let name_in = |folder: &str| {
        Ran::of(&mut project.command(&["init", folder])).ok();
        let manifest: toml::Table = project.read(&format!("{folder}/maxtext.toml")).parse().unwrap();
        manifest["project"]["name"].as_str().unwrap().to_owned()
    };
    let long = "a".repeat(29);
    for (folder, stem) in [
        ("ours/demo", "demo"),
        ("My \"Llama\" ${{ 3.1 }}", "my-llama-3-1"),
        ("模型", "project"),
        (&format!("{long} and more"), &long),
    ] {
        let name = name_in(folder);
        let (found, suffix) = name.rsplit_once('-').unwrap();
        assert_eq!((found, suffix.len()), (stem, 6));
    }
    let first = name_in("demo");
    fs::remove_dir_all(project.path("demo")).unwrap();
    assert_ne!(name_in("demo"), first);
}

#[test]
fn finetune_brings_its_files_and_replaces_none() {
    let project = Project::new("");
    project.write("taken/evaluate.py", "mine");
    project.mxb("init taken --template finetune").exits(1).says(&["taken/evaluate.py", "new folder"]);
    assert_eq!(project.read("taken/evaluate.py"), "mine");
    assert_eq!(fs::read_dir(project.path("taken")).unwrap().count(), 1);

    let ran = project.mxb("init new --template finetune").ok();
    for path in files_in(&recipes().join("finetune")) {
        let name = format!("new/{}", path.file_name().unwrap().to_str().unwrap());
        assert!(ran.stdout.contains(&name), "{name} is not in: {}", ran.stdout);
        assert!(name == "new/maxtext.toml" || project.read(&name) == fs::read_to_string(&path).unwrap(), "{name}");
    }
}

#[test]
fn the_pipelines_are_wired_by_their_references() {
    let project = Project::new("");
    for (template, run, needed) in [
        ("finetune", "convert", ["data.base", "wheels.cpu"]),
        ("finetune", "tune", ["run.baseline", "run.prepare"]),
        ("finetune", "evaluate", ["run.tune", "run.export"]),
        ("sweep", "anneal", ["run.sweep-1e-3", "run.sweep-1e-2"]),
    ] {
        project.mxb(&format!("init {run} --template {template}")).ok();
        let graph = project.mxb(&format!("-f {run} graph")).ok().stdout;
        let line = graph.lines().find(|line| line.starts_with(&format!("run.{run} <-"))).unwrap();
        assert!(needed.iter().all(|node| line.contains(node)), "{graph}");
    }
}

#[test]
fn the_smallest_template_runs() {
    let project = Project::new("");
    project.index.add(Wheel::new("numpy", "2"));
    project.mxb("init -f hello.toml --template hello").ok();
    project.mxb("-f hello.toml apply").ok().says(&["hello from numpy"]);
}

#[test]
fn the_default_template_never_asks_for_libtpu() {
    let world = World::new("tiny");
    world.build("cpu", "image.cpu");
    world.holds("cpu", &[("maxtext", "0.2.7"), ("jax", "0.12.0.1")]);
    let requests = world.project.index.server.take_requests();
    assert!(requests.iter().any(|request| request.path.contains("jaxlib")));
    assert!(!requests.iter().any(|request| request.path.contains("libtpu")));
}

#[test]
fn getting_started_leads_from_the_default_template_to_a_tpu() {
    let world = World::new("tiny");
    let guide = fs::read_to_string(repository_path("docs/guides/getting-started.md")).unwrap();
    let mut blocks = guide.split("```toml\n").map(|rest| rest.split("```").next().unwrap());
    let added = blocks.find(|block| block.contains("[run.on-tpu]")).unwrap();
    let added = added.replace(DEBIAN, &format!("\"{}/plain:trixie\"", world.registry.host()));
    world.project.write("maxtext.toml", world.project.read("maxtext.toml") + &added);

    let jobset = world.project.mxb("render on-tpu").ok().json()[0].clone();
    world.holds("tpu", &[("libtpu", "0.0.51")]);
    assert_eq!(variable(container(&jobset), "JAX_PLATFORMS"), "tpu,cpu");
    assert_eq!(container(&jobset)["resources"]["limits"]["google.com/tpu"], 4);
}

#[test]
fn the_examples_lock_is_current_and_has_no_libtpu() {
    let project = Project::new("");
    let example = repository_path("maxtext.toml.example");
    Ran::of(project.command(&["lock", "--locked", "--offline", "-f"]).arg(example)).ok();

    let lock: toml::Table = fs::read_to_string(repository_path("lockfiles/maxtext.lock")).unwrap().parse().unwrap();
    let packages = lock["wheels"]["cpu"]["package"].as_array().unwrap();
    let names: Vec<&str> = packages.iter().map(|package| package["name"].as_str().unwrap()).collect();
    assert!(names.contains(&"jax"));
    assert!(!names.contains(&"libtpu"));
}

#[test]
fn each_committed_lock_is_current() {
    let project = Project::new("");
    let mut checked = BTreeSet::new();
    for path in [recipes(), recipes().join("images")].iter().flat_map(|folder| manifests_in(folder)) {
        if fs::read_to_string(&path).unwrap().contains("\nlockfile = ") {
            let name = path.file_stem().unwrap().to_str().unwrap();
            // NVIDIA's base is not in that lock.
            let target = (name == "gpu").then_some("wheels.gpu");
            Ran::of(project.command(&["lock", "--locked", "--offline", "-f"]).arg(&path).args(target)).ok();
            checked.insert(name.to_owned());
        }
    }
    assert_eq!(Vec::from_iter(checked), ["gpu", "tpu", "tpu-0.2.3", "tpu-jax"]);
}

#[test]
fn the_stable_images_take_the_lowest_versions() {
    for (device, runtime) in [("tpu", ("libtpu", "0.0.51")), ("gpu", ("jax-cuda12-plugin", "0.12.0.1"))] {
        let world = World::new(device);
        world.build(device, "");
        world.holds(device, &[("maxtext", "0.2.7"), ("jax", "0.12.0.1"), runtime]);
    }
}

#[test]
fn the_nightly_images_take_the_last_complete_night_and_flax_from_git() {
    let tpu = World::new("tpu-nightly");
    tpu.build("tpu", "");
    tpu.holds("tpu", &[("jax", NIGHTLY), ("jaxlib", NIGHTLY), ("libtpu", NIGHTLY_LIBTPU), ("flax", "99")]);
    let gpu = World::new("gpu-nightly");
    gpu.build("gpu", "");
    gpu.holds("gpu", &JAX.map(|name| (name, "0.13.0.dev20260103")));
    gpu.holds("gpu", &[("flax", "99")]);
}

#[test]
fn a_given_jax_may_be_a_nightly_or_older_than_maxtext_asks() {
    let tpu = World::new("tpu-jax");
    let libtpu = "--var libtpu=0.0.60.dev20260102 --var libtpu-index=libtpu";
    tpu.build("tpu", &format!("--var jax={NIGHTLY} --var jax-index=jax {libtpu}"));
    tpu.holds("tpu", &[("jax", NIGHTLY), ("jaxlib", NIGHTLY), ("libtpu", NIGHTLY_LIBTPU)]);
    let gpu = World::new("gpu-jax");
    gpu.build("gpu", "--var jax=0.4.38");
    gpu.holds("gpu", &JAX.map(|name| (name, "0.4.38")));
}

#[test]
fn the_pinned_image_follows_the_constraints_of_its_source() {
    let world = World::new("gpu-pinned");
    world.build("gpu", "");
    world.holds("gpu", &[("jax", "0.4.38"), ("jax-cuda12-plugin", "0.4.38"), ("transformer-engine", "1.13.0")]);
}

#[test]
fn the_stable_stack_images_keep_the_jax_of_their_base() {
    for device in ["tpu", "gpu"] {
        let world = World::new(&format!("{device}-stable-stack"));
        world.build(device, "");
        assert_eq!(world.lock()["wheels"][device]["system"]["packages"]["jax"].as_str(), Some("0.4.35"));
        let image = world.export(device);
        assert_eq!(image.text(&format!("{SITE}/orbax/__init__.py")), "VERSION = '1'\n");
        assert_eq!(image.text("deps/MaxText/train.py"), "from MaxText import pyconfig\n");
        assert!(image.file(&format!("{SITE}/jax/__init__.py")).is_none());
    }
}

#[test]
fn custom_wheels_win_whatever_their_versions() {
    let world = World::new("tpu-custom-wheels");
    let own = [("jax", "0.8.1.dev20251104"), ("jaxlib", "0.8.1"), ("libtpu", NIGHTLY_LIBTPU), ("flax", "0.12.5")];
    own.iter().for_each(|(name, version)| Wheel::new(name, version).save_in(&world.project.path("wheels")));
    world.build("tpu", "");
    world.holds("tpu", &own);
}

#[test]
fn a_custom_libtpu_is_where_its_variable_points() {
    let world = World::new("tpu-custom-libtpu");
    world.project.write("libtpu.so", "my own");
    let image = world.export("tpu");
    let mut variables = image.config["config"]["Env"].as_array().unwrap().iter();
    let path = variables.find_map(|entry| entry.as_str()?.strip_prefix("TPU_LIBRARY_PATH=/")).unwrap();
    assert_eq!(image.text(path), "my own");
}

#[test]
fn the_post_training_image_has_cpu_torch_and_three_packages_from_source() {
    let world = World::new("tpu-post-training");
    world.build("tpu", "");
    world.holds("tpu", &[("torch", "2.13.0+cpu"), ("torchvision", "0.28.0+cpu")]);
    world.holds("tpu", &["google-tunix", "tpu-inference", "vllm"].map(|name| (name, "99")));
}

#[test]
fn the_prebuilt_images_are_locked_by_digest() {
    let world = World::new("prebuilt");
    let digests = ["pre", "post"].map(|stage| {
        let repository = format!("cloud-tpu-images/maxtext-images/tpu_{stage}_training");
        (stage, world.registry.publish(&repository, "0.2.3", &[Item::File("stage", stage)], json!({})))
    });
    let ran = world.project.mxb("apply --json").ok();
    for (stage, digest) in digests {
        assert_eq!(ran.node(&format!("image.{stage}-training"))["outputs"]["digest"], digest);
        assert!(world.project.lock_text().contains(&digest));
    }
}

#[test]
fn a_nightly_image_that_cannot_be_locked_does_not_stop_the_others() {
    let world = World::new("nightly-images");
    // It claims to have every blob, so only manifests are sent.
    let destination = Server::new(|request| match request.method.as_str() {
        "PUT" => Reply::status(201),
        _ if request.path.contains("/manifests/") => Reply::status(404),
        _ => Reply::status(200),
    });
    let apply = format!("apply --json --var registry={}/team", destination.address);
    let pushed = || -> BTreeSet<String> {
        let puts = destination.take_requests().into_iter().filter(|request| request.method == "PUT");
        puts.map(|request| request.path.replace("/v2/team/", "").replace("/manifests/", ":")).collect()
    };
    // No night has both a jax and a libtpu, and one base has gone.
    world.libtpu.change(|page| page.files.clear());
    world.libtpu.add_versions("libtpu", &["0.0.60.dev20251231+nightly"]);
    let gone = (STACKS[4].0.to_owned(), STACKS[4].1.to_owned());
    let base = world.registry.contents.lock().unwrap().manifests.remove(&gone).unwrap();

    world.project.mxb(&apply).exits(1).says(&["cannot lock"]);
    assert!(!world.project.path("lockfiles/maxtext.lock").exists() && pushed().is_empty());

    let ran = world.project.mxb(&format!("{apply} --keep-going")).exits(1);
    let ran = ran.says(&["no date has a nightly", "cannot lock image.maxtext-gpu-stack-nightly"]);
    let (lock, names) = (world.lock(), pushed());
    for member in ["tpu-nightly", "gpu-stack-nightly"] {
        assert_eq!(ran.node(&format!("wheels.{member}"))["status"], "failed");
        assert_eq!(ran.node(&format!("image.maxtext-{member}"))["status"], "skipped");
        assert!(lock["wheels"].get(member).is_none());
    }
    for member in ["tpu-stable", "tpu-stack", "tpu-stack-nightly", "gpu-stable", "gpu-pinned", "gpu-stack"] {
        assert_eq!(ran.node(&format!("image.maxtext-{member}"))["status"], "ok");
        assert!(lock["wheels"].get(member).is_some());
    }
    let is_dated = |name: &&String| name.split_once(':').unwrap().1.parse::<jiff::civil::Date>().is_ok();
    assert_eq!(names.iter().filter(is_dated).count(), 6, "{names:?}");
    assert_eq!(names.iter().filter(|name| name.ends_with(":latest")).count(), 6, "{names:?}");
    assert!(names.contains("maxtext_gpu_jax_stable:latest"), "{names:?}");

    world.libtpu.add_versions("libtpu", &[NIGHTLY_LIBTPU]);
    world.registry.contents.lock().unwrap().manifests.insert(gone, base);
    world.project.mxb(&format!("{apply} --keep-going")).ok();
    assert_eq!(pushed().iter().filter(|name| name.ends_with(":latest")).count(), 8);
}

#[test]
fn keeping_going_never_applies_a_stale_section() {
    let registry = Registry::new();
    registry.publish("base", "old", &[Item::File("file", "")], json!({}));
    let project = Project::new(&format!(
        "[wheels.w]\npython = '3.12'\nrequirements = ['lib==1']\n\
         [wheels.filed]\npython = '3.12'\nrequirements-files = ['requirements.txt']\n\
         [image.i]\nbase = '{}/base:old'\n\
         [run.other]\ncommand = 'true'",
        registry.host()
    ));
    project.index.add_versions("lib", &["1"]);
    project.write("requirements.txt", "lib");
    project.mxb("lock").ok();
    let before = project.lock_text();
    project.edit("lib==1", "lib==2");
    project.edit("base:old", "base:new");
    fs::remove_file(project.path("requirements.txt")).unwrap();

    let ran = project.mxb("apply --keep-going --json").exits(1);
    let statuses = ["wheels.w", "wheels.filed", "image.i", "run.other"].map(|id| ran.node(id)["status"].clone());
    assert_eq!(statuses, ["failed", "failed", "failed", "ok"]);
    assert_eq!(project.lock_text(), before);
    project.mxb("apply --keep-going --locked").exits(1).says(&["--locked was given"]);
}

#[test]
fn mixtral_renders_what_the_guides_benchmark_runner_call_expands_to() {
    let world = World::new("mixtral-8x7b");
    let jobset = world.project.mxb("render --var project=p --var output=gs://out").ok().json()[0].clone();
    let (replicated, container) = (&jobset["spec"]["replicatedJobs"][0], container(&jobset));
    let expansion = "python3 -m MaxText.train MaxText/configs/base.yml per_device_batch_size=12 ici_fsdp_parallelism=-1 \
        max_target_length=4096 remat_policy=custom decoder_layer_input=offload out_proj=offload query_proj=offload \
        key_proj=offload value_proj=offload attention=flash gcs_metrics=true use_iota_embed=true \
        dataset_path=gs://max-datasets-rogue dataset_type=synthetic reuse_example_batch=1 enable_checkpointing=false \
        profiler=xplane sa_block_q=2048 sa_block_q_dkv=2048 sa_block_q_dq=2048 megablox=false sparse_matmul=false \
        capacity_factor=1.25 tokenizer_path=assets/tokenizer.mistral-v1 steps=20 model_name=mixtral-8x7b \
        base_output_directory=gs://out use_vertex_tensorboard=false vertex_tensorboard_project= \
        vertex_tensorboard_region= run_name=mixtral";
    assert_eq!(container["args"], json!(expansion.split(' ').collect::<Vec<_>>()));
    let flags = "--xla_tpu_scoped_vmem_limit_kib=81920 --xla_tpu_enable_async_collective_fusion=true \
        --xla_tpu_enable_async_collective_fusion_fuse_all_gather=true \
        --xla_tpu_enable_async_collective_fusion_multiple_steps=true --xla_tpu_overlap_compute_collective_tc=true \
        --xla_enable_async_all_gather=true --xla_tpu_enable_data_parallel_all_reduce_opt=true \
        --xla_tpu_data_parallel_opt_different_sized_ops=true";
    for (name, value) in [
        ("ENABLE_PATHWAYS_PERSISTENCE", "1"),
        ("JAX_PLATFORMS", "tpu,cpu"),
        ("ENABLE_PJRT_COMPATIBILITY", "true"),
        ("TPU_STDERR_LOG_LEVEL", "0"),
        ("TPU_MIN_LOG_LEVEL", "0"),
        ("TF_CPP_MIN_LOG_LEVEL", "0"),
        ("TPU_VMODULE", "real_program_continuator=1"),
        ("LIBTPU_INIT_ARGS", flags),
    ] {
        assert_eq!(variable(container, name), value);
    }
    assert!(variable(container, "XLA_FLAGS").is_null());
    assert_eq!([&replicated["replicas"], &replicated["template"]["spec"]["parallelism"]], [1, 64]);
}

#[test]
fn the_ironwood_workloads_have_the_guides_pins_and_mount_lustre() {
    let world = World::new("ironwood-lustre");
    world.libtpu.add_versions("libtpu", &["0.0.28.dev20251104+nightly", "0.0.31.dev20251119+nightly"]);
    JAX[..2].iter().for_each(|name| world.project.index.add_versions(name, &["0.8.1"]));
    let releases = Server::new(|request| Reply::file(request, b"{}"));
    let mut command = world.project.command(&["render", "--var=project=p", "run.generic", "run.llama"]);
    let rendered = Ran::of(command.env("MXB_RELEASE_MIRROR", releases.url())).ok().json();
    world.holds("generic", &[("jax", "0.8.1.dev20251104"), ("libtpu", "0.0.28.dev20251104+nightly"), ("flax", "0.12")]);
    world.holds("llama", &[("jax", "0.8.1"), ("libtpu", "0.0.31.dev20251119+nightly")]);
    let jobsets: Vec<_> = rendered.as_array().unwrap().iter().filter(|each| each["kind"] == "JobSet").collect();
    assert_eq!(jobsets.len(), 2);
    for container in jobsets.iter().map(|jobset| container(jobset)) {
        assert!(container["args"].as_array().unwrap().contains(&json!("base_output_directory=/lustre-data")));
        assert!(container["volumeMounts"].to_string().contains("/lustre-data"));
    }
    let llama = jobsets.iter().find(|jobset| jobset.to_string().contains("model_name=llama3.1-70b")).unwrap();
    assert_eq!(variable(container(llama), "LIBTPU_INIT_ARGS").as_str().unwrap().split(' ').count(), 15);
}

#[test]
fn the_rl_template_drives_its_slice_through_servers_that_fit_its_jax() {
    let world = World::new("rl");
    let own = format!("pathways = {{ server = '{0}/server', proxy = '{0}/proxy' }}", world.registry.host());
    world.project.edit("pathways = true", &own);
    for name in ["server", "proxy"] {
        world.registry.publish(name, "jax-0.12.0.1", &[], json!({}));
    }
    let server = world.registry.digest_of("server", "jax-0.12.0.1");
    let vars = "--var project=p --var output=gs://out --var checkpoint=gs://in/0/items --var accelerator=tpu7x-4x4x4";
    let jobset = world.project.mxb(&format!("render {vars}")).ok().json()[0].clone();
    assert!(container(&jobset)["args"].as_array().unwrap().contains(&json!("chips_per_vm=8")));
    assert!(jobset["spec"]["replicatedJobs"][1].to_string().contains(&server));
}
