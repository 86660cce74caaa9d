//! Kills, a full disk, broken transfers, damage and crowds. After each, the next `apply` gives the same digests.

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::images::prose;
use crate::support::git::Repository;
use crate::support::index::Fault;
use crate::support::registry::{Mishap, Registry};
use crate::support::server::Reply;
use crate::support::{Dice, Project, Ran, Server, Started, Wheel, files_in, repository_path, sha256};

/// A project with every kind of input, and what it gives when nothing goes wrong.
struct Scene {
    project: Project,
    registry: Registry,
    _files: Server,
    lock: String,
    digest: Value,
    /// The entries that the cache starts with. They are links to files that other tests share.
    shared: HashSet<PathBuf>,
}

impl Scene {
    fn new() -> Self {
        let (project, registry, files) =
            (Project::new(""), Registry::new(), Server::new(|_| Reply::ok(prose(1, 9000))));
        let git = Repository::new(project.outside("origin"));
        git.commit("2026-01-01T00:00:00Z", &[("a.py", "a"), ("deep/b.py", "b")]);
        ["app", "lib"]
            .iter()
            .for_each(|name| project.index.add(Wheel::new(name, "1").file(&format!("{name}/data"), prose(2, 30_000))));
        project.write("code/main.py", "one");
        project.write("maxtext.toml", format!(
            "source = {{ code.path = 'code', git.git = '{}', data.url = '{}/data.txt' }}\n\
             wheels.w = {{ python = '3.12', requirements = ['app', 'lib'] }}\n\
             [image.i]\nwheels = 'w'\npush = '{}/app'\n\
             copy = [{{ source = 'code', to = '/app' }}, {{ source = 'git', to = '/git' }}, {{ source = 'data', to = '/data/' }}]\n\
             [run.r]\nneeds = ['image.i']\ncommand = 'echo $MXB_OUTPUT_DIR >> starts'\n",
            git.url(), files.url(), registry.host(),
        ));
        let shared = files_in(&project.cache).into_iter().collect();
        let digest = project.mxb("apply --json").ok().node("image.i")["outputs"]["digest"].clone();
        Self { lock: project.lock_text(), project, registry, _files: files, digest, shared }
    }

    /// The registry keeps the interpreter's layer, whose upload would be most of the time.
    fn reset(&self) {
        self.project.clear_cache();
        self.registry.change(|contents| {
            contents.manifests.clear();
            let blobs = &contents.blobs;
            contents.links.retain(|(_, digest)| blobs[digest].len() > 1 << 20);
        });
        self.registry.server.take_requests();
        for folder in [".mxb", "lockfiles"] {
            let _ = fs::remove_dir_all(self.project.path(folder));
        }
        self.project.write("starts", "");
    }

    fn own_files(&self) -> Vec<PathBuf> {
        files_in(&self.project.cache).into_iter().filter(|path| !self.shared.contains(path)).collect()
    }

    fn with_fault(&self, arguments: &str, fault: &str, at: usize) -> Ran {
        let library = self.project.outside("faults.so");
        if !library.exists() {
            let source = repository_path("tests/it/support/faults.c");
            Ran::of(Command::new("cc").args(["-shared", "-fPIC", "-o"]).args([&library, &source]).arg("-ldl")).ok();
        }
        let mut command = self.project.command(&arguments.split(' ').collect::<Vec<_>>());
        Ran::of(command.env("LD_PRELOAD", library).env(fault, at.to_string()))
    }

    #[track_caller]
    fn assert_whole(&self) {
        assert!(!self.project.path("lockfiles/maxtext.lock").exists() || self.project.lock_text() == self.lock);
        for blob in self.own_files().iter().filter(|path| path.parent().unwrap().ends_with("v1/blobs")) {
            assert!(blob.ends_with(sha256(fs::read(blob).unwrap())), "{}", blob.display());
        }
    }

    /// A run that died with its `mxb` gets a new attempt. No attempt starts twice, and none follows a success.
    #[track_caller]
    fn assert_converges(&self) {
        assert_eq!(self.project.mxb("apply --json").ok().node("image.i")["outputs"]["digest"], self.digest);
        assert_eq!(self.registry.digest("app", "latest").as_deref(), self.digest.as_str());
        self.assert_whole();
        let starts = self.project.read("starts");
        assert_eq!(starts.lines().collect::<HashSet<_>>().len(), starts.lines().count(), "{starts}");
        let records =
            files_in(&self.project.path(".mxb/runs")).into_iter().filter(|path| path.ends_with("record.json"));
        let successes = records.filter(|path| fs::read_to_string(path).unwrap().contains("\"succeeded\""));
        assert_eq!((successes.count(), starts.is_empty()), (1, false));
    }
}

/// Each kill leaves the state that the next one starts from.
fn kill(seed: u64, commands: &[(&str, usize)], kills: usize) {
    let (scene, mut dice, mut killed) = (Scene::new(), Dice(seed), 0);
    while killed < kills {
        scene.reset();
        for (arguments, calls) in commands.iter().cycle().take(12) {
            let ran = scene.with_fault(arguments, "KILL_AT", 1 + dice.below(*calls));
            assert!(ran.code <= 0, "{ran:?}");
            killed += usize::from(ran.code < 0);
            scene.assert_whole();
        }
        scene.assert_converges();
    }
}

#[test]
fn fifty_kills_of_lock_lose_nothing() {
    kill(1, &[("lock --upgrade", 40)], 50);
}

#[test]
fn a_hundred_kills_of_apply_lose_nothing() {
    kill(2000, &[("apply", 120)], 100);
}

#[test]
fn fifty_kills_of_gc_lose_nothing() {
    let (scene, mut dice, mut killed) = (Scene::new(), Dice(4000), 0);
    while killed < 50 {
        // Only what this project has added looks old enough to go.
        let own: Vec<PathBuf> =
            fs::read_dir(scene.project.cache.join("v1/trees")).unwrap().map(|tree| tree.unwrap().path()).collect();
        for path in scene
            .own_files()
            .iter()
            .filter(|path| path.parent().unwrap().ends_with("blobs"))
            .chain(own.iter().filter(|tree| !tree.is_symlink()))
        {
            let long_ago = std::time::UNIX_EPOCH;
            fs::File::open(path)
                .unwrap()
                .set_times(fs::FileTimes::new().set_accessed(long_ago).set_modified(long_ago))
                .unwrap();
        }
        for _ in 0..10 {
            killed += usize::from(scene.with_fault("gc --older-than 10000d", "KILL_AT", 1 + dice.below(8)).code < 0);
        }
        scene.assert_converges();
    }
    assert_eq!(scene.project.read("starts").lines().count(), 1);
}

#[test]
fn a_full_disk_is_named_and_loses_nothing() {
    let (scene, mut dice, mut refusals) = (Scene::new(), Dice(6000), 0);
    for _ in 0..3 {
        scene.reset();
        for _ in 0..6 {
            let ran = scene.with_fault("apply", "FULL_AT", 1 + dice.below(120));
            if ran.code != 0 {
                ran.exits(1).says(&["No space left on device"]);
                refusals += 1;
            }
            scene.assert_whole();
        }
        scene.assert_converges();
    }
    assert!(refusals > 8, "{refusals}");
    scene.reset();
    scene.with_fault("apply", "FULL_AT", 1).exits(1).says(&["mxb gc"]);
    scene.with_fault("gc --max-size 0", "FULL_AT", 1).ok().prints(&["The cache holds 0 B"]);
}

#[test]
fn transfers_that_are_cut_stalled_or_corrupted_give_no_wrong_byte() {
    let mut scene = Scene::new();
    scene.project.set_env("MXB_HTTP_TIMEOUT", "2");
    for (fault, mishap) in
        [(Fault::Cut(100), Mishap::Cut), (Fault::Stall(100), Mishap::Stall), (Fault::Corrupt, Mishap::Corrupt)]
    {
        scene.reset();
        scene.project.write("lockfiles/maxtext.lock", &scene.lock);
        scene.project.index.change(|index| index.faults = [fault].into());
        scene.registry.change(|contents| contents.rules.mishaps = [mishap].into());
        let codes = [(); 2].map(|()| scene.project.mxb("apply").code);
        assert!(codes == [0, 0] || matches!(fault, Fault::Corrupt), "{codes:?}");
        scene.project.index.change(|index| assert!(index.faults.is_empty()));
        scene.registry.change(|contents| assert!(contents.rules.mishaps.is_empty()));
        scene.assert_converges();
    }
}

#[test]
fn a_server_that_never_answers_meets_the_time_out() {
    let silent = Server::new(|_| Reply { stalls: true, ..Reply::status(200) });
    let manifests = [
        format!("source.s.git = '{}/r.git'", silent.url()),
        format!("source.s.git = 'git://{}/r.git'", silent.address),
        format!("source.s.url = '{}/s.tar'", silent.url()),
        format!("image.i.base = '{}/base:1'", silent.address),
        format!(
            "index.i.url = '{}'\nwheels.w = {{ python = '3.12', requirements = ['app'], indexes = ['i'] }}",
            silent.url()
        ),
    ];
    let mut projects = manifests.map(|manifest| Project::new(&manifest));
    projects.iter_mut().for_each(|project| project.set_env("MXB_HTTP_TIMEOUT", "1"));
    for lock in projects.each_ref().map(|project| project.start("lock")) {
        lock.finish().exits(1).says(&[&silent.address.to_string()]);
    }
}

#[test]
fn damage_in_the_cache_is_never_served_and_is_mended_by_the_apply_that_finds_it() {
    let (scene, mut dice) = (Scene::new(), Dice(8000));
    for folder in ["v1/records", "v1/blobs", "v1/trees", "v1"] {
        for path in scene.own_files().iter().filter(|path| path.starts_with(scene.project.cache.join(folder))) {
            let mut bytes = fs::read(path).unwrap();
            let at = dice.below(bytes.len().max(1));
            if folder == "v1" {
                bytes.truncate(at)
            } else {
                bytes.get_mut(at).into_iter().for_each(|byte| *byte ^= 1)
            }
            fs::remove_file(path).and_then(|()| fs::write(path, bytes)).unwrap();
        }
        scene.registry.change(|contents| contents.manifests.clear());
        scene.registry.change(|contents| contents.links.retain(|(_, digest)| contents.blobs[digest].len() > 1 << 20));
        assert_eq!(
            scene.project.mxb("apply --json").ok().node("image.i")["outputs"]["digest"],
            scene.digest,
            "{folder}"
        );
        assert_eq!(scene.registry.digest("app", "latest").as_deref(), scene.digest.as_str());
    }
    assert_eq!(scene.project.read("starts").lines().count(), 1);
}

/// Nothing is built, and the cache holds one wheel, with a bit flipped that its RECORD does not cover.
fn with_a_damaged_wheel() -> Scene {
    let scene = Scene::new();
    let wheel = scene.own_files().into_iter().find(|path| fs::read(path).unwrap().starts_with(b"PK")).unwrap();
    let mut bytes = fs::read(&wheel).unwrap();
    // The mode of the first entry, in the central directory.
    let mode = bytes.windows(4).position(|window| window == b"PK\x01\x02").unwrap() + 40;
    bytes[mode] ^= 1;
    scene.reset();
    fs::write(&wheel, bytes).unwrap();
    scene.project.write("lockfiles/maxtext.lock", &scene.lock);
    scene
}

#[test]
fn a_wheel_whose_damage_its_own_record_misses_is_not_used() {
    let scene = with_a_damaged_wheel();
    scene.project.mxb("apply").ok().says(&["was damaged", "trying again"]);
    scene.assert_converges();
}

#[test]
fn mending_the_cache_never_starts_a_run_with_always_twice() {
    let scene = with_a_damaged_wheel();
    scene.project.edit("[run.r]", "[run.clean]\nneeds = ['r']\nalways = true\ncommand = 'echo >>cleaned'\n[run.r]");
    scene.project.mxb("apply").exits(1).says(&["was damaged"]);
    assert_eq!(scene.project.read("cleaned"), "\n");
    assert_eq!(scene.project.mxb("apply --json").ok().node("image.i")["outputs"]["digest"], scene.digest);
}

#[test]
fn a_credential_helper_that_never_answers_meets_the_time_out() {
    let registry = Registry::new();
    registry.change(|contents| contents.rules.login = Some("me:password".to_owned()));
    let mut project = Project::new(&format!("image.i.base = '{}/base:1'", registry.host()));
    crate::support::write_program(&project.path("bin/docker-credential-stuck"), "#!/bin/sh\nexec sleep 20\n");
    crate::support::write(&project.home.join(".docker/config.json"), r#"{ "credsStore": "stuck" }"#);
    project.set_env("PATH", format!("{}:/usr/bin:/bin", project.path("bin").display()));
    project.set_env("MXB_HTTP_TIMEOUT", "2");
    project.mxb("lock").exits(1).says(&["credential helper", "no answer"]);
}

#[test]
fn eight_processes_and_gc_share_one_cache() {
    let scene = Scene::new();
    scene.reset();
    // The tools cannot be fetched again here, so the test holds a lease on them.
    let (root, lease) = (scene.project.cache.join("v1"), scene.project.cache.join("v1/tmp/mxb-tools/lease"));
    let tools = walkdir::WalkDir::new(&root).min_depth(2).max_depth(2).into_iter().flatten();
    crate::support::write(&lease, tools.map(|entry| format!("{}\n", entry.path().display())).collect::<String>());
    let lease = fs::File::open(lease).unwrap();
    lease.lock().unwrap();
    let applies = [(); 8].map(|()| scene.project.start("apply --json"));
    std::thread::scope(|scope| {
        let all = scope.spawn(|| applies.map(Started::finish));
        while !all.is_finished() {
            scene.project.mxb("gc --max-size 0").ok();
        }
        for ran in all.join().unwrap() {
            assert_eq!(ran.ok().node("image.i")["outputs"]["digest"], scene.digest);
        }
    });
    scene.assert_converges();
    assert_eq!(scene.project.read("starts").lines().count(), 1);
}
