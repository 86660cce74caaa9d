//! Local environments: what they hold, and that nothing which a run does to one lasts or reaches another.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;

use crate::support::{BINARY, Project, Ran, Started, Wheel, files_in, wait_until, write, write_program};

const SITE: &str = "lib/python3.12/site-packages";

fn project(runs: &str) -> Project {
    let project =
        Project::new(&format!("wheels.w = {{ python = '3.12', requirements = ['lib==1', 'other'] }}\n{runs}"));
    project.index.add(Wheel::new("lib", "1").file("lib/old/gone.py", "").file("both.py", "print('lib 1')"));
    project.index.add(Wheel::new("lib", "2").file("lib/new.py", ""));
    project.index.add(Wheel::new("other", "1").file("both.py", "print('the other one')"));
    project
}

fn shell(project: &Project, script: &str) -> Ran {
    let script = format!("prefix=$(python -c 'import sys; print(sys.prefix)'); site=$prefix/{SITE}; {script}");
    Ran::of(&mut project.command(&["exec", "w", "--", "bash", "-e", "-c", &script]))
}

fn prefix(project: &Project) -> PathBuf {
    shell(project, "echo $prefix").ok().stdout.trim().into()
}

/// Each file and folder below a prefix, with the content of the packages' modules.
fn contents(prefix: &Path) -> Vec<(PathBuf, Option<String>)> {
    let walk = walkdir::WalkDir::new(prefix).sort_by_file_name().into_iter();
    let entries = walk.filter_entry(|entry| entry.depth() == 0 || entry.file_name() != ".mxb").map(Result::unwrap);
    let describe = |entry: walkdir::DirEntry| {
        let path = entry.path().strip_prefix(prefix).unwrap().to_owned();
        let is_module = path.starts_with(SITE) && path.extension().is_some_and(|ending| ending == "py");
        (path, is_module.then(|| fs::read_to_string(entry.path()).unwrap()))
    };
    entries.map(describe).collect()
}

#[test]
fn whatever_a_command_does_to_its_environment_is_undone() {
    let project = project("");
    let prefix = prefix(&project);
    let clean = contents(&prefix);
    project.write("mine/__init__.py", "VERSION = 'x'\n");
    project.write("mine/notes.txt", "");
    for damage in [
        "echo x=1 > $site/extra.py; mkdir -p $site/lib/more $prefix/share/new; touch $prefix/bin/tool",
        "cp -p $site/lib/__init__.py then; echo \"VERSION = '9'\" > $site/lib/__init__.py; touch -r then $site/lib/__init__.py; python -c 'import lib'",
        "rm -r $site/lib/old $site/both.py $prefix/lib/python3.12/this.py",
        "rm -r $site/lib; ln -s $PWD/mine $site/lib",
        "rm $site/both.py; mkdir $site/both.py",
        "python -I -c 'import lib'",
    ] {
        shell(&project, damage).ok();
        shell(&project, "python -c 'import lib; print(lib.VERSION)'").ok().prints(&["1\n"]);
        assert!(contents(&prefix) == clean, "after `{damage}`");
    }
    assert_eq!(files_in(&project.path("mine")).len(), 2);
    assert_eq!(project.read("mine/__init__.py"), "VERSION = 'x'\n");
}

#[test]
fn a_pin_changes_only_its_own_files_and_gives_what_a_new_environment_has() {
    let project = project("");
    let old = prefix(&project);
    let untouched =
        || old.join(SITE).join("other/__init__.py").metadata().map(|file| (file.ctime(), file.ctime_nsec()));
    let before = untouched().unwrap();
    shell(&project, "python -c 'import lib'").ok();
    project.edit("lib==1", "lib==2");
    shell(&project, "python -c 'import lib.new; print(lib.VERSION)'; python -m both")
        .ok()
        .prints(&["2\nthe other one\n"]);
    assert_eq!(prefix(&project), old);
    assert_eq!(untouched().unwrap(), before);
    let changed = contents(&old);
    fs::remove_dir_all(project.cache.join("v1/environments")).unwrap();
    assert!(contents(&prefix(&project)) == changed);
}

#[test]
fn a_run_keeps_what_it_writes_while_it_lives_and_no_other_sees_it() {
    let project = project(
        r#"
        [run.long]
        wheels = "w"
        grace-period = "100s"
        command = """
        trap '' TERM
        site=$(python -c 'import site; print(site.getsitepackages()[0])')
        echo > $site/extra.py; echo "VERSION = 'patched'" > $site/lib/__init__.py
        touch started; until [ -e go ]; do sleep 0.01; done
        python -c 'import extra, lib; print(lib.VERSION)' > seen.part; mv seen.part seen"""
        [run.other]
        wheels = "w"
        command = '! python -c "import extra"; python -c "import lib; assert lib.VERSION == str(1)"'
        "#,
    );
    let long = project.start("apply long");
    project.wait_for_file("started");
    project.mxb("apply other").ok().says(&["No module named 'extra'"]);
    // Its keeper holds the environment too.
    long.signal(Signal::KILL);
    long.finish();
    project.edit("lib==1", "lib==2");
    shell(&project, "test ! -e $site/extra.py").ok();
    project.mxb("gc --max-size 0").ok();
    project.write("go", "");
    project.wait_for_file("seen");
    assert_eq!(project.read("seen"), "patched\n");
}

#[test]
fn pip_is_the_environments_own() {
    let mut project = project("");
    write_program(&project.outside("host/pip"), "#!/bin/sh\necho the host\n");
    project.set_env("PATH", format!("{}:{}", project.outside("host").display(), project.env["PATH"]));
    write(&project.home.join(".config/pip/pip.conf"), "[install]\nuser = true\n");
    Wheel::new("extra", "7").save_in(&project.folder);
    let script = "pip list --format freeze --disable-pip-version-check; pip3 install --no-index -q ./extra-*.whl
                  python -c 'import extra; print(extra.VERSION)'";
    assert_eq!(shell(&project, script).ok().stdout, "lib==1\nother==1\n7\n");
    shell(&project, "python -c 'import extra'").exits(1).says(&["No module named 'extra'"]);
}

#[test]
fn an_edit_that_keeps_the_size_and_the_time_runs_no_stale_bytecode() {
    let project = project(
        "run.with = { wheels = 'w', command = ['python', 'main.py'] }\nrun.without.command = ['python3', 'main.py']",
    );
    project.write("main.py", "import helper\n");
    project.mxb("sync").ok();
    for value in ["1", "2"] {
        project.write("helper.py", format!("print('value', {value})\n"));
        fs::File::open(project.path("helper.py")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        let seen = format!("value {value}");
        project.mxb("apply").ok().says(&[&format!("run.with | {seen}"), &format!("run.without | {seen}")]);
        project.mxb("exec -- python main.py").ok().prints(&[&seen]);
        Ran::of(project.program(".venv/bin/python").arg("main.py")).ok().prints(&[&seen]);
    }
    Ran::of(project.program(".venv/bin/python").args(["-v", "main.py"])).ok().says(&["helper.cpython-312.pyc matches"]);
}

#[test]
fn an_older_file_that_is_moved_to_a_modules_path_runs_no_stale_bytecode() {
    let project = project("run.without.command = ['python3', 'main.py']");
    project.write("main.py", "import moved.module, linked\n");
    for (path, value) in [("moved/module.py", "a1"), ("next/module.py", "a2"), ("one.py", "b1"), ("two.py", "b2")] {
        project.write(path, format!("print('value {value}')\n"));
        fs::File::open(project.path(path)).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    }
    let run = |script: &str| Ran::of(project.program("sh").args(["-e", "-c", script])).ok();
    // The bytecode of a file that has only just changed is not kept.
    run("ln -s one.py linked.py; sleep 3");
    project.mxb("sync").ok();
    let sees = |values: [&str; 2]| {
        let applied = project.mxb("apply without").ok();
        applied.says(&[&format!("value {}", values[0]), &format!("value {}", values[1])]);
        let seen = format!("value {}\nvalue {}\n", values[0], values[1]);
        assert_eq!(run(".venv/bin/python main.py").stdout, seen);
        assert_eq!(project.mxb("exec -- python main.py").ok().stdout, seen);
    };
    sees(["a1", "b1"]);
    run("mv moved old; mv next moved; ln -sf two.py linked.py");
    sees(["a2", "b2"]);
}

#[test]
fn a_command_that_rewrites_a_module_imports_each_version() {
    let project = project("");
    let script = "for n in 1 2 3; do echo \"print($n)\" > knob.py; touch -d @0 knob.py; python -c 'import knob'; done";
    assert_eq!(shell(&project, script).ok().stdout, "1\n2\n3\n");
}

#[test]
fn a_test_runner_that_is_not_locked_is_not_taken_from_another_python() {
    let mut project = project("run.tests = { wheels = 'w', command = 'pytest -q' }");
    write_program(&project.outside("host/pytest"), "#!/bin/sh\necho the host\n");
    project.set_env("PATH", format!("{}:{}", project.outside("host").display(), project.env["PATH"]));
    project.mxb("apply").exits(1).says(&["no locked package has `pytest`", "add \"pytest\" to the `requirements`"]);
    project.mxb("exec -- pytest").exits(127);

    let script = "#!python\nprint('the locked one')\n";
    project.index.add(Wheel::new("pytest", "1").file("pytest-1.data/scripts/pytest", script));
    project.edit("'other'", "'other', 'pytest'");
    project.mxb("apply").ok().says(&["the locked one"]);
    project.edit(", 'pytest'", "");
    project.mxb("exec -- pytest").exits(127);
}

#[test]
fn sync_keeps_a_venv_that_needs_no_cache_and_is_in_no_source() {
    let project =
        project("source.all.path = '.'\nsource.app.path = 'app'\nrun.a = { needs = ['all'], command = 'true' }");
    project.edit("requirements =", "editable = ['app'], requirements =");
    project.write("app/src/app.py", "NAME = 'first'\n");
    project.mxb("apply a").ok();
    assert_eq!(project.mxb("sync --json").ok().json()["changed"], true);
    let python = |script: &str| {
        let script = format!(". .venv/bin/activate; python -c '{script}'; command -v pip; deactivate");
        Ran::of(project.program("sh").args(["-e", "-c", &script]))
    };
    let venv = project.path(".venv").display().to_string();
    python("import sys, lib, app; print(sys.prefix, lib.VERSION, app.NAME)")
        .ok()
        .prints(&[&format!("{venv} 1 first\n{venv}/bin/pip\n")]);
    project.mxb("plan a --exit-code").ok();
    project.mxb("sync").ok().prints(&["already"]);
    assert!(project.path(".venv").join(SITE).join("lib/__pycache__").exists());

    project.edit(", 'other'", "");
    project.mxb("sync").ok().prints(&["now"]);
    project.edit("lib==1", "lib==2");
    project.mxb("sync wheels.w").ok().prints(&["now"]);
    project.write("app/src/app.py", "NAME = 'the second'\n");
    fs::remove_dir_all(&project.cache).unwrap();
    python("import ssl, lib, app; print(lib.VERSION, app.NAME)").ok().prints(&["2 the second\n"]);
}

#[test]
fn sync_leaves_a_venv_of_the_users_alone() {
    let project = project("");
    project.write(".venv/pyvenv.cfg", "mine");
    project.mxb("sync").exits(1).says(&[".venv was not made by mxb"]);
    assert_eq!(files_in(&project.path(".venv")).len(), 1);
}

#[test]
fn exec_starts_a_runs_own_program_on_the_callers_input_and_records_nothing() {
    let project = project(
        r#"
        run.first.command = 'echo made > "$MXB_OUTPUT_DIR/file"'
        run.debug = { wheels = "w", cluster = "docker", processes = 2, command = ["python", "debug.py", "${{ run.first.output }}"] }
        "#,
    );
    let program = "import os, sys\nsecret = 6 * 7\nbreakpoint()\nopen(os.environ['MXB_OUTPUT_DIR'] + '/x', 'w')\n\
                   print(open(sys.argv[1] + '/file').read(), os.environ['MXB_RUN_NAME'])\nsys.exit(4)\n";
    project.write("debug.py", program);
    project.mxb("exec debug").exits(1).says(&["run `mxb apply run.first` first"]);
    project.mxb("apply first").ok();
    project.write("typed", "p secret\nc\n");
    let ran = Ran::of(project.command(&["exec", "debug"]).stdin(fs::File::open(project.path("typed")).unwrap()));
    ran.exits(4).prints(&["(Pdb) 42\n", "made\n debug\n"]).says(&["it starts alone"]);
    assert!(!project.path(".mxb/runs/debug").exists());
    project.mxb("exec w").exits(2).says(&["a command after `--`"]);
    project.mxb("exec python").exits(2).says(&["mxb exec -- python"]);
}

#[test]
fn exec_passes_on_the_callers_variables_and_says_which_the_manifest_sets() {
    let mut project = project("run.a = { wheels = 'w', command = 'true', env.MODE = 'run' }");
    for name in ["MINE", "MODE", "PYTHONHOME", "VIRTUAL_ENV"] {
        project.set_env(name, "caller");
    }
    let script = "import os; print([os.environ.get(name) for name in ('MINE', 'MODE', 'VIRTUAL_ENV')])";
    let printed = |target| Ran::of(&mut project.command(&["exec", target, "--", "python", "-c", script])).ok();
    printed("w").prints(&["['caller', 'caller', None]"]);
    printed("a").prints(&["['caller', 'run', None]"]).says(&["run.a sets MODE, in place of yours"]);
}

#[test]
fn a_progress_line_shows_before_its_line_ends() {
    let project = Project::new(
        r#"run.a.command = 'printf "10%%\r"; until [ -e go ]; do sleep 0.01; done; printf "%s%%\r" $(seq 11 99); printf "100%%\r"'"#,
    );
    let apply = project.start("apply");
    apply.wait_for("run.a | 10%\n");
    let logs = Started::new(&mut project.command(&["logs", "a", "--follow"]));
    logs.wait_for("10%\r");
    project.write("go", "");
    assert!(apply.finish().ok().says(&["run.a | 100%\n"]).stderr.matches('%').count() < 50);
    logs.finish().ok().prints(&["98%\r99%\r100%\r"]);
}

#[test]
fn logs_and_reports_in_the_project_make_no_run_due() {
    let project = Project::new("source.all.path = '.'\nrun.a = { needs = ['all'], command = 'echo trained' }");
    project.write("data/access.log", "one");
    project.write("logs/README", "");
    let script = format!(
        "mxb() {{ '{BINARY}' \"$@\"; }}
         mxb apply --junit junit.xml 2>&1 | tee apply.log logs/first.log nohup.out
         mxb apply >out.txt 2>&1; mxb results --html report.html; mxb results --csv >table.csv; mxb plan --out plan.json
         mxb apply >>out.txt 2>&1; mxb plan --exit-code
         '{BINARY}' apply 2>&1 | tee copy.txt; mxb apply 2>&1 | tee -a copy.txt other.txt; mxb plan --exit-code"
    );
    Ran::of(project.program("bash").args(["-e", "-o", "pipefail", "-c", &script])).ok();
    assert!(!project.path(".mxb/runs/a/2").exists());
    for path in ["data/access.log", "table.csv", "copy.txt"] {
        project.write(path, "the user's own");
        project.mxb("plan --exit-code").exits(3).prints(&[path]);
        project.mxb("apply").ok();
    }
    project.edit("path = '.'", "path = '.'\nsource.all.exclude = ['!apply.log']");
    project.mxb("plan --exit-code").exits(3).prints(&["apply.log added"]);
}

#[test]
#[ignore = "needs root"]
fn an_ordinary_users_environments_share_their_large_files_and_cannot_write_to_them() {
    assert!(rustix::process::geteuid().is_root(), "only root can become another user");
    let project = Project::new("wheels.w = { python = '3.12', requirements = ['big'] }");
    project.index.add(Wheel::new("big", "1").file("big/large.bin", vec![7; 1 << 20]));
    project.mxb("fetch").ok();
    // Another user may be unable to reach the build folder.
    let folder = tempfile::tempdir().unwrap();
    let copy = r#"mkdir -p "$0/cache/v1"; cp -r "$1/v1/blobs" "$0/cache/v1"; cp -r . "$0"; install "$2" "$0/mxb"; chown -R 65534 "$0""#;
    Ran::of(project.program("sh").args(["-e", "-c", copy]).args([folder.path(), &project.cache, BINARY.as_ref()])).ok();
    let shell = |script: &str| {
        let script = format!("cd $(python -c 'import big; print(big.__path__[0])'); {script}");
        let mut command = Command::new(folder.path().join("mxb"));
        command
            .args(["exec", "--offline", "--", "bash", "-e", "-c", &script])
            .current_dir(&folder)
            .uid(65534)
            .gid(65534);
        command.env_clear().env("PATH", "/usr/bin:/bin").env("MXB_CACHE_DIR", "cache").env("TOP", folder.path());
        command
    };
    let first =
        Started::new(&mut shell("stat -c %i large.bin; touch $TOP/up; until [ -e $TOP/go ]; do sleep 0.01; done"));
    wait_until("the first command", || folder.path().join("up").exists());
    let second = Ran::of(&mut shell("stat -c %i large.bin; echo >> __init__.py; echo >> large.bin"));
    write(&folder.path().join("go"), "");
    assert_eq!(second.exits(1).says(&["large.bin: Permission denied"]).stdout, first.finish().ok().stdout);
    Ran::of(&mut shell("chmod u+w large.bin; echo >> large.bin; mkdir -p new/inner; chmod -R a-w .")).ok();
    Ran::of(&mut shell("wc -c < large.bin")).ok().prints(&["1048576\n"]);
}

#[test]
fn exec_of_a_run_leaves_nothing_that_is_taken_for_its_result() {
    let project = project(
        r#"
        run.score = { command = 'echo $RATE > scores.txt', env.RATE = "real" }
        run.report = { needs = ["score"], command = 'name=scores; cat $name.txt' }
        run.train = { wheels = "w", needs = ["code"], maxtext.base_output_directory = "kept" }
        source.code.path = "code"
        "#,
    );
    project.mxb("apply score").ok();
    project.mxb("exec score --set env.RATE=trial").ok();
    project.mxb("apply report").ok().says(&["run.report | real"]);

    project.write("code/maxtext/trainers/pre_train/train.py", "import sys\nprint(*sys.argv[1:])\n");
    let scratch = format!("base_output_directory={}/", project.path(".mxb/exec").display());
    project.mxb("exec train").ok().prints(&[&scratch]);
}

#[test]
fn exec_refuses_a_command_that_would_add_to_real_checkpoints() {
    let project = Project::new(
        r#"
        run.word.command = ["touch", "started", "base_output_directory=kept"]
        run.line.command = "echo base_output_directory='gs://b/x' > $MXB_OUTPUT_DIR/log; touch started"
        run.script.command = "sh train.sh"
        run.config.command = "cat mine.yml; touch started"
        run.overridden.command = "echo mine.yml base_output_directory=$MXB_OUTPUT_DIR"
        run.unset.command = "cat base.yml"
        "#,
    );
    project.write("train.sh", "OUT=kept\ntouch started base_output_directory=$OUT\n");
    project.write("mine.yml", "steps: 1\nbase_output_directory: \"gs://b/x\"\n");
    project.write("base.yml", "base_output_directory: \"\" # none\n");
    for (run, origin) in
        [("word", "its command"), ("line", "its command"), ("script", "`train.sh`"), ("config", "`mine.yml`")]
    {
        project.mxb(&format!("exec {run}")).exits(1).says(&[&format!("{origin} sets `base_output_directory`")]);
    }
    assert!(!project.path("started").exists());
    project.mxb("exec overridden").ok().prints(&[".mxb/exec/"]);
    project.mxb("exec unset").ok();
    project.mxb("exec word -- true").ok();
}

#[test]
fn a_log_that_is_tracked_or_is_a_source_of_its_own_is_an_input() {
    let project = Project::new("source.all.path = '.'\nsource.logs.path = 'logs'");
    for path in ["tracked.log", "NOTES.md", "logs/run.log"] {
        project.write(path, "one\n");
    }
    Ran::of(project.program("sh").args(["-c", "git init -q . && git add tracked.log"])).ok();
    project.mxb("apply").ok();
    project.write("tracked.log", "two\n");
    project.write("logs/run.log", "two\n");
    Ran::of(project.program("sh").args(["-c", "\"$0\" plan >> NOTES.md", BINARY])).ok();
    project.mxb("plan source.logs").ok().prints(&["run.log changed"]);
    let plan = project.mxb("plan source.all").ok().prints(&["tracked.log changed", "NOTES.md changed"]);
    assert!(!plan.stdout.contains("run.log"));
}

#[test]
fn the_mode_of_a_folder_and_the_target_of_a_symlink_are_put_back() {
    let project = project("");
    let look = "stat -c %a $site/lib; readlink $prefix/bin/python3";
    let before = shell(&project, look).ok().stdout;
    let changed = shell(&project, &format!("chmod 711 $site/lib; ln -sf /bin/false $prefix/bin/python3; {look}"));
    assert_eq!(changed.ok().stdout, "711\n/bin/false\n");
    assert_eq!(shell(&project, look).ok().stdout, before);
}
