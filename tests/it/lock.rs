//! Locking: what is pinned, what moves, and what the lock holds.

mod exclude;
mod holds;
mod lowest;

use serde_json::json;
use toml::Value;

use crate::support::git::Repository;
use crate::support::{Index, Project, Wheel, sha256};

const LOCK: &str = "lockfiles/maxtext.lock";

/// A project whose manifest starts with `[wheels.w]`, and goes on with `rest`.
pub fn wheels(rest: &str) -> Project {
    Project::new(&format!("[wheels.w]\npython = \"3.12\"\n{rest}\n"))
}

fn section(project: &Project, name: &str) -> Value {
    project.lock_text().parse::<toml::Table>().unwrap()["wheels"][name].clone()
}

fn packages(project: &Project) -> Vec<Value> {
    section(project, "w")["package"].as_array().unwrap().clone()
}

/// `name version` for each package of `wheels.w`.
pub fn versions(project: &Project) -> Vec<String> {
    let show =
        |package: &Value| format!("{} {}", package["name"].as_str().unwrap(), package["version"].as_str().unwrap());
    packages(project).iter().map(show).collect()
}

/// One package of `wheels.w`.
#[track_caller]
pub fn entry(project: &Project, name: &str) -> serde_json::Value {
    let found = packages(project).into_iter().find(|package| package["name"].as_str() == Some(name));
    serde_json::to_value(found.unwrap_or_else(|| panic!("the lock lacks {name}:\n{}", project.lock_text()))).unwrap()
}

pub fn is_cached(project: &Project, bytes: &[u8]) -> bool {
    std::fs::read(project.cache.join("v1/blobs").join(sha256(bytes))).is_ok_and(|stored| stored == bytes)
}

/// jax as it is published: its `tpu` extra ties it to one libtpu.
fn add_jax(index: &Index) {
    for (jax, libtpu) in [("0.8.1", "0.0.30"), ("0.9.0", "0.0.34")] {
        index.add(Wheel::new("jax", jax).requires(&format!("libtpu=={libtpu}.*; extra == 'tpu'")));
        index.add(Wheel::new("libtpu", libtpu));
    }
}

#[test]
fn a_locked_package_is_installed_for_a_run() {
    let project = wheels(
        r#"requirements = ["app"]
        [run.r]
        wheels = "w"
        command = ["python", "-c", "import lib; print('lib is', lib.VERSION)"]"#,
    );
    project.index.add(Wheel::new("app", "1").requires("lib<3"));
    project.index.add_versions("lib", &["1", "2", "3"]);
    project.mxb("lock").ok().prints(&["+ app 1", "+ lib 2"]);
    project.mxb("apply --locked").ok().says(&["lib is 2"]);
}

#[test]
fn the_lock_names_each_file_and_nothing_of_this_machine() {
    let project = wheels("requirements = ['App']\nresolution = 'lowest'");
    let app = Wheel::new("app", "1").requires("lib>=2");
    project.index.add(app.clone());
    let bytes = project.index.served(&app);
    project.index.add_versions("lib", &["1", "2", "3"]);
    project.mxb("lock").ok();
    let expected = json!({
        "name": "app", "version": "1", "index": "default", "file": "app-1-py3-none-any.whl",
        "hash": format!("sha256:{}", sha256(&bytes)), "size": bytes.len(), "dependencies": ["lib"],
    });
    assert_eq!(entry(&project, "app"), expected);
    assert_eq!(versions(&project), ["app 1", "lib 2"]);
    let lock = project.lock_text();
    assert!(!lock.contains("127.0.0.1") && !lock.contains(project.outside("").to_str().unwrap()), "{lock}");

    std::fs::remove_file(project.path(LOCK)).unwrap();
    project.clear_cache();
    project.mxb("lock").ok();
    assert_eq!(project.lock_text(), lock);
}

#[test]
fn only_what_is_upgraded_moves() {
    let project = wheels("requirements = ['one', 'two']");
    project.index.change(|index| index.cacheable = true);
    ["one", "two", "three"].into_iter().for_each(|name| project.index.add_versions(name, &["1"]));
    project.mxb("lock").ok();
    ["one", "two"].into_iter().for_each(|name| project.index.add_versions(name, &["2"]));

    project.edit("'two'", "'two', 'three'");
    assert_eq!(project.mxb("lock").ok().stdout, "wheels.w\n  + three 1\n");
    assert_eq!(project.mxb("lock --upgrade One").ok().stdout, "wheels.w\n  ~ one 1 -> 2\n");
    assert_eq!(
        project.mxb("lock --upgrade --json").ok().json()["changes"],
        json!([{ "node": "wheels.w", "name": "two", "old": "1", "new": "2" }])
    );
    project.mxb("lock --upgrade thre").exits(2).says(&["did you mean `three`?"]);
}

#[test]
fn a_release_is_found_although_its_page_is_cached() {
    let project = wheels("requirements = ['app', 'lib']");
    project.index.change(|index| index.cacheable = true);
    ["app", "lib"].into_iter().for_each(|name| project.index.add_versions(name, &["1"]));
    project.mxb("lock").ok();
    project.index.add_versions("lib", &["2"]);
    project.edit("'lib'", "'lib>=2'");
    project.mxb("lock").ok().prints(&["~ lib 1 -> 2"]);
}

#[test]
fn a_yanked_release_is_chosen_only_by_a_pin_and_removals_are_shown() {
    let project = wheels("requirements = ['app']");
    project.index.add(Wheel::new("app", "1").requires("old"));
    project.index.add_versions("app", &["2"]);
    project.index.add_versions("old", &["1"]);
    project.index.change(|index| index.yanked.insert(Wheel::new("app", "2").file_name()));
    project.mxb("lock").ok().prints(&["+ app 1", "+ old 1"]);
    project.edit("['app']", "['app']\npins.app = '>=1'");
    project.mxb("lock").ok();
    assert_eq!(versions(&project), ["app 1", "old 1"]);
    project.edit("'>=1'", "'2'");
    project.mxb("lock").ok().prints(&["~ app 1 -> 2", "- old 1"]).says(&["app-2-py3-none-any.whl has been yanked"]);
}

#[test]
fn as_of_goes_back_for_everything_or_for_one_package() {
    let project = wheels("requirements = ['one', 'two', 'pinned']\npins.pinned = '>=1'");
    for name in ["one", "two", "pinned"] {
        for (date, version) in [("2026-01-10", "1"), ("2026-02-10", "2"), ("2026-03-10", "3")] {
            project.index.add_on(date, Wheel::new(name, version));
        }
    }
    project.mxb("lock --as-of 2026-02-10").ok();
    assert_eq!(versions(&project), ["one 2", "pinned 2", "two 2"]);
    project.mxb("lock --upgrade one --as-of 2026-01-31").ok();
    assert_eq!(versions(&project), ["one 1", "pinned 2", "two 2"]);
    assert!(!project.lock_text().contains("2026-0"));
    project.mxb("lock --locked").ok();
    project.mxb("lock --upgrade two --as-of 2025-01-01").exits(1).says(&["give a later date"]);
}

#[test]
fn locked_refuses_a_change_and_a_current_lock_costs_no_request() {
    let project = wheels("requirements = ['one>=1', 'two']");
    ["one", "two"].into_iter().for_each(|name| project.index.add_versions(name, &["1"]));
    project.mxb("lock --locked").exits(1).says(&["does not exist"]);
    assert!(!project.path(LOCK).exists());
    project.mxb("lock").ok();
    let lock = project.lock_text();
    project.index.add_versions("one", &["2"]);
    project.index.server.take_requests();
    project.channel.take_requests();

    project.edit("['one>=1', 'two']", "['Two', 'one >= 1'] # the same");
    project.mxb("lock --locked").ok().prints(&["up to date"]);
    project.edit("'Two', ", "");
    project.mxb("plan --locked").exits(1).says(&["is out of date", "wheels.w", "run `mxb lock`"]);
    assert_eq!((project.index.server.take_requests().len(), project.channel.take_requests().len()), (0, 0));
    project.edit("'one >= 1'", "'one>=1', 'two'");
    project.mxb("lock --locked --upgrade one").exits(1).says(&["one 1 -> 2"]);
    assert_eq!(project.lock_text(), lock);
}

#[test]
fn offline_makes_no_request_and_names_what_it_lacks() {
    let project = wheels("requirements = ['app', 'lib']");
    ["app", "lib", "new"].into_iter().for_each(|name| project.index.add_versions(name, &["1"]));
    project.mxb("lock").ok();
    project.clear_cache();
    project.index.server.take_requests();
    project.mxb("fetch --offline").exits(1).says(&["-1-py3-none-any.whl is not in the cache", "mxb fetch"]);
    project.edit("'lib'", "'lib', 'new'");
    project.mxb("lock --offline").exits(1).says(&["drop --offline"]);
    assert!(project.index.server.take_requests().is_empty());

    project.edit(", 'new'", "");
    project.mxb("fetch").ok();
    project.index.server.take_requests();
    project.mxb("apply --offline --locked").ok();
    assert!(project.index.server.take_requests().is_empty());
}

#[test]
fn locking_one_target_leaves_the_others_alone() {
    let other = "[wheels.other]\npython = '3.12'\nrequirements = ['lib']";
    let project = wheels(&format!("requirements = ['lib']\n{other}"));
    project.index.add_versions("lib", &["1"]);
    project.mxb("lock").ok();
    let before = section(&project, "other");
    project.index.add_versions("lib", &["2"]);
    assert_eq!(project.mxb("lock wheels.w --upgrade").ok().stdout, "wheels.w\n  ~ lib 1 -> 2\n");
    assert_eq!(section(&project, "other"), before);
    project.edit(other, "");
    project.mxb("lock").ok().prints(&["wheels.other\n  - lib 1"]);
    assert!(!project.lock_text().contains("wheels.other"));
}

#[test]
fn a_conflict_is_named_and_no_lock_is_written() {
    let project = wheels("requirements = ['app', 'lib>=2']");
    project.index.add_versions("lib", &["1", "2"]);
    (1..=200).for_each(|version| project.index.add(Wheel::new("app", &version.to_string()).requires("lib<2")));
    let ran = project.mxb("lock").exits(1).says(&["wheels.w", "lib<2", "lib>=2", "pins.NAME"]);
    assert!(ran.stderr.lines().count() < 40, "{}", ran.stderr);
    assert!(!project.path(LOCK).exists());
}

#[test]
fn a_package_for_another_python_gets_its_remedy() {
    let (project, mut wheel) = (wheels("requirements = ['app']"), Wheel::new("app", "1"));
    wheel.metadata += "Requires-Python: >=3.13\n";
    project.index.add(wheel);
    project.mxb("lock").exits(1).says(&[">=3.13", "set `python` to a version"]);
}

#[test]
fn a_pin_beats_a_declared_range_and_keeps_the_extra() {
    let project = wheels("requirements = ['maxtext[tpu]']\npins.jax = '0.8.1'");
    add_jax(&project.index);
    project.index.add(Wheel::new("maxtext", "1").requires("jax[tpu]>=0.9; extra == 'tpu'"));
    project.mxb("lock").ok().says(&["locks jax 0.8.1", "maxtext 1 requires jax>=0.9"]);
    assert_eq!(versions(&project), ["jax 0.8.1", "libtpu 0.0.30", "maxtext 1"]);
    assert_eq!(entry(&project, "jax")["extras"], json!(["tpu"]));

    project.edit("pins.jax", "pins.libtpu = '0.0.34'\npins.jax");
    project.mxb("lock").ok().prints(&["~ libtpu 0.0.30 -> 0.0.34"]).says(&["jax 0.8.1 requires libtpu==0.0.30.*"]);
    let libtpu = entry(&project, "libtpu");
    assert_eq!(libtpu["pin"], "==0.0.34");
    assert_eq!(libtpu["overrides"], json!(["jax 0.8.1 requires libtpu==0.0.30.*"]));

    project.edit("pins.libtpu = '0.0.34'\npins.jax = '0.8.1'", "");
    project.mxb("lock").ok();
    assert_eq!(versions(&project), ["jax 0.9.0", "libtpu 0.0.34", "maxtext 1"]);
    assert!(!project.lock_text().contains("overrides"));
}

#[test]
fn a_pin_that_matches_nothing_is_an_error() {
    let project = wheels("requirements = ['jax', 'app']\npins.libtpu = '0.0.30'");
    add_jax(&project.index);
    project.index.add(Wheel::new("app", "1").requires("libtpu; sys_platform == 'win32'"));
    project.mxb("lock").exits(1).says(&["the pin on `libtpu` matches nothing", "maxtext.toml:4"]);
    project.edit("pins.libtpu = '0.0.30'", "pins.jax = '0.7'");
    project.mxb("lock").exits(1).says(&["`jax ==0.7` matches nothing", "0.9.0, 0.8.1"]);
    project.edit("pins.jax = '0.7'", "pins.jaxx = '0.8.1'");
    project.mxb("lock").exits(1).says(&["`jaxx ==0.8.1` matches nothing", "check the name"]);
}

#[test]
fn no_deps_are_laid_over_the_rest() {
    let project = wheels("requirements = ['app']\nno-deps = ['tool', 'lib==2']");
    project.index.add(Wheel::new("app", "1").requires("lib<2"));
    project.index.add(Wheel::new("tool", "1").requires("absent"));
    project.index.add(Wheel::new("lib", "1"));
    project.index.add(Wheel::new("lib", "2").requires("absent"));
    project.mxb("lock").ok().says(&["locks lib 2", "the other requirements resolve to 1"]);
    assert_eq!(versions(&project), ["app 1", "lib 2", "tool 1"]);

    // The lock now prefers the version that was laid over, which `app` rules out.
    project.edit("'tool', ", "");
    assert_eq!(project.mxb("lock").ok().stdout, "wheels.w\n  - tool 1\n");
}

#[test]
fn wheels_and_markers_are_for_the_image_and_not_for_this_machine() {
    let project = wheels("requirements = ['app']\n[image.i]\nwheels = 'w'\nplatform = 'linux/arm64'");
    let app = Wheel::new("app", "1")
        .requires("arm; platform_machine == 'aarch64'")
        .requires("intel; platform_machine == 'x86_64'")
        .requires("backport; python_version < '3.12'");
    for tag in [
        "cp312-cp312-manylinux_2_31_x86_64",
        "cp312-cp312-manylinux_2_31_aarch64",
        "cp312-cp312-manylinux_2_39_aarch64",
        "cp311-cp311-manylinux_2_31_aarch64",
    ] {
        project.index.add(Wheel { tag: tag.to_owned(), ..app.clone() });
    }
    ["arm", "intel"].into_iter().for_each(|name| project.index.add_versions(name, &["1"]));
    project.mxb("lock").ok();
    assert_eq!(versions(&project), ["app 1", "arm 1"]);
    assert_eq!(entry(&project, "app")["file"], "app-1-cp312-cp312-manylinux_2_31_aarch64.whl");
    assert!(project.lock_text().contains("\"linux-aarch64/python-3.12"));

    project.edit("arm64", "amd64");
    project.mxb("lock").ok().prints(&["- arm 1", "+ intel 1"]);
    assert_eq!(entry(&project, "app")["file"], "app-1-cp312-cp312-manylinux_2_31_x86_64.whl");
    project.edit("['app']", "['app']\nglibc = '2.28'");
    project.mxb("lock").exits(1).says(&["raise `glibc`"]);
}

#[test]
fn requirements_files_are_read_as_people_save_them() {
    let project = wheels(
        "requirements-files = [{ source = 'code', path = 'deps/all.txt' }, { path = 'bare.txt', no-deps = true }]
        [source.code]
        path = 'code'",
    );
    ["one", "two", "three"].into_iter().for_each(|name| project.index.add_versions(name, &["1", "2"]));
    project.index.add(Wheel::new("bare", "1").requires("absent"));
    let hash = sha256(project.index.served(&Wheel::new("one", "1")));
    let all = format!(
        "\u{FEFF}# générées\r\n--extra-index-url {}\r\n\r\none==1 \\\r\n    --hash=sha256:{hash}\r\n    # via nothing\r\n\
         -r ../more.txt\r\n--constraint=limits.txt\r\nabsent ; sys_platform == 'darwin'\r\n\tThree  # last",
        project.index.url()
    );
    project.write("code/deps/all.txt", all);
    project.write("code/more.txt", "\u{FEFF}two\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    project.write("code/deps/limits.txt", "two<2\nunused==1\n");
    project.write("bare.txt", format!("bare --hash sha256:{hash}"));
    let ran = project.mxb("lock").ok().says(&["ignores `--extra-index-url` in source.code:deps/all.txt"]);
    assert!(!ran.says(&["locks bare-1-py3-none-any.whl, whose hash is not among"]).stderr.contains("locks one"));
    assert_eq!(versions(&project), ["bare 1", "one 1", "three 2", "two 1"]);

    project.write("code/more.txt", "# only the spelling changes\nTwo\n");
    project.mxb("lock --locked").ok();
    project.write("code/deps/limits.txt", "two>=2\n");
    project.mxb("lock").ok().prints(&["~ two 1 -> 2"]);
    project.write("code/more.txt", "two\ntwo=3\n-r deps/all.txt\n-r ../bare.txt\none==${ONE}\n");
    project.mxb("lock").exits(1).says(&[
        "more.txt:2",
        "`two=3` is not a requirement",
        "includes itself",
        "outside its source",
        "variables are not expanded",
    ]);
}

#[test]
fn a_boolean_is_not_taken_for_a_package() {
    let project = Project::new("[wheels.w]\npython = '3.12'\nno-deps = true\n");
    project.index.add_versions("true", &["1"]);
    project.mxb("lock").exits(1).says(&["maxtext.toml:3", "expected a list of requirements, but this is a boolean"]);
}

#[test]
fn a_requirements_file_in_git_moves_with_its_commit() {
    let project = wheels(
        "requirements-files = [{ source = 'code', path = 'requirements.txt' }]\n[source.code]\ngit = 'URL'\nrev = 'main'",
    );
    let repository = Repository::new(project.outside("code"));
    project.edit("URL", &repository.url());
    project.index.add_versions("lib", &["1", "2"]);
    let first = repository.commit("2026-01-10T00:00:00Z", &[("requirements.txt", "lib==1\r\n")]);
    project.mxb("lock").ok().prints(&[&format!("+ commit {first}"), "+ lib 1"]);
    let second = repository.commit("2026-02-10T00:00:00Z", &[("requirements.txt", "lib==2\n")]);
    project.clear_cache();
    project.mxb("lock --locked --offline").ok();
    project.mxb("lock --upgrade code").ok().prints(&[&format!("~ commit {first} -> {second}"), "~ lib 1 -> 2"]);
    project.mxb("lock --upgrade code --as-of 2026-01-31").ok().prints(&[&format!("-> {first}"), "~ lib 2 -> 1"]);
}

#[test]
fn a_damaged_or_newer_lock_is_refused_and_left_as_it_is() {
    let project = wheels("requirements = ['app']");
    project.index.add_versions("app", &["1"]);
    project.mxb("lock").ok();
    let lock = project.lock_text();
    let cases = [
        (lock.replace("format = 1", "format = 2\nnovelty = true"), "install a newer mxb"),
        (lock.replace("format = 1", "format = 0"), "damaged"),
        (lock.replace("[wheels.w]", "<<<<<<< HEAD\n[wheels.w]"), "git conflict markers"),
        (lock.replace("hash = \"sha256:", "hash = \"sha256:z"), "damaged"),
        (lock[..lock.rfind("hash = ").unwrap()].to_owned(), "the entry of `app` is incomplete"),
        (lock[..lock.rfind("[[wheels.w.package]]").unwrap()].to_owned(), "`app` has no entry"),
        (format!("{lock}{}", &lock[lock.rfind("[[wheels.w.package]]").unwrap()..]), "`app` has two entries"),
    ];
    for (text, cause) in cases {
        project.write(LOCK, &text);
        project.mxb("lock").exits(1).says(&["maxtext.lock", cause]);
        assert_eq!(project.lock_text(), text);
    }
    project.write(LOCK, format!("\u{FEFF}{}", lock.replace('\n', "\r\n")));
    project.mxb("lock --locked").ok();
}

#[test]
fn an_extra_that_a_package_lacks_is_named() {
    let project = wheels("requirements = ['app[tpuu]']");
    project.index.add(Wheel::new("app", "1").requires("lib; extra == 'tpu'"));
    project.mxb("lock").ok().says(&["does not have an extra named `tpuu`"]);
}
