//! Every way of starting a run imports the same code.

use crate::render::{container, variable};
use crate::support::{Project, Ran, Wheel};

const TRAINER: &str = "maxtext/trainers/pre_train/train.py";

fn project(manifest: &str) -> Project {
    let project = Project::new(&format!(
        "project.name = 'p'\nsource.maxtext.path = 'checkout'\ncluster.far.kind = 'kubernetes'\n{manifest}"
    ));
    let wheel = Wheel::new("maxtext", "0.2.7")
        .requires("helper")
        .file(TRAINER, "print('the wheel')")
        .file("maxtext/only_in_wheel.py", "")
        .file("also_in_wheel.py", "")
        .file("maxtext-0.2.7.dist-info/entry_points.txt", "[console_scripts]\ntool = maxtext:main\n");
    project.index.add(wheel);
    project.index.add(Wheel::new("helper", "1"));
    project.write("checkout/src/maxtext/__init__.py", "print('imported first')\ndef main(): print('tool')\n");
    project.write(&format!("checkout/src/{TRAINER}"), "");
    project
}

const RUNS: &str = r#"
    image.i = { wheels = "w", push = "registry.example/i" }
    run.train = { wheels = "w", maxtext = {} }
    run.test = { wheels = "w", command = "python -c 'import maxtext'" }
    run.imaged = { image = "i", command = "python -c 'import maxtext'" }
"#;

#[test]
fn an_editable_source_takes_the_place_of_its_package_everywhere() {
    let project =
        project(&format!("wheels.w = {{ python = '3.12', requirements = ['maxtext'], editable = ['maxtext'] }}{RUNS}"));
    project.edit(", push = \"registry.example/i\"", "");
    for word in ["first", "again"] {
        project.write(
            "checkout/src/maxtext/__init__.py",
            format!("print('imported {word}')\ndef main(): print('tool')\n"),
        );
        let lines = ["train", "test", "imaged"].map(|run| format!("run.{run} | imported {word}"));
        project.mxb("apply").ok().says(&lines.each_ref().map(String::as_str));
        project.mxb("plan --exit-code").ok();
    }
    let script = "import helper, importlib.metadata as m, importlib.util as u, maxtext\n\
                  print(maxtext.__file__, m.version('maxtext'), u.find_spec('also_in_wheel'), u.find_spec('maxtext.only_in_wheel'))";
    let expected = format!("{} 0.2.7 None None", project.path("checkout/src/maxtext/__init__.py").display());
    for target in ["w", "i", "test", "imaged"] {
        Ran::of(&mut project.command(&["exec", target, "--", "python", "-c", script])).ok().prints(&[&expected]);
    }
    project.mxb("exec w -- tool").ok().prints(&["imported again\ntool\n"]);
    project.mxb("exec train --set steps=2").ok().prints(&["imported again"]);

    project.mxb("export i --oci layout").ok();
    let unpack = "mkdir root; for blob in layout/blobs/sha256/*; do tar -C root -xzf $blob 2>/dev/null || true; done";
    Ran::of(project.program("sh").args(["-c", unpack])).ok();
    let site = "root/opt/python/lib/python3.12/site-packages";
    assert_eq!(
        project.read(&format!("{site}/__editable__.mxb.pth")),
        "/opt/editable/maxtext/src\n/opt/editable/maxtext\n"
    );
    assert!(project.read("root/opt/editable/maxtext/src/maxtext/__init__.py").contains("again"));
    assert!(project.path(&format!("{site}/maxtext-0.2.7.dist-info/METADATA")).exists());
    assert!(!project.path(&format!("{site}/maxtext")).exists());

    // The lock is the same either way, and the wheel comes back whole.
    project.edit(", editable = ['maxtext']", "");
    project.mxb("apply train --locked").ok().says(&["run.train | the wheel"]);
}

#[test]
fn a_checkout_that_the_trainer_would_run_is_what_commands_import() {
    let project = project(&format!("wheels.w = {{ python = '3.12', requirements = ['maxtext'] }}{RUNS}"));
    project.edit("run.test = {", "run.test = { needs = ['maxtext'],");
    project.edit("run.imaged = {", "run.imaged = { needs = ['maxtext'],");
    project.mxb("apply test").ok().says(&["run.test | imported first"]);
    project.mxb("exec test -- python -c __import__('maxtext')").ok().prints(&["imported first"]);

    project.mxb("render imaged --on far").exits(1).says(&["would import the wheel", "editable = [\"maxtext\"]"]);
    project.edit("image.i = {", "image.i = { copy = [{ source = 'maxtext', to = '/deps' }],");
    let rendered = project.mxb("render imaged --on far").ok().json();
    assert_eq!(variable(container(&rendered[0]), "PYTHONPATH"), "/deps/src");

    // A result from before commands imported the checkout has no such field, and so does not count.
    project.edit(", push = \"registry.example/i\"", "");
    project.edit("run.imaged = { needs = ['maxtext'],", "run.imaged = {");
    project.mxb("apply imaged").ok();
    project.mxb("plan imaged --exit-code").ok();
    assert!(project.read(".mxb/runs/imaged/1/log").contains("imported first"));
    assert!(project.read(".mxb/runs/imaged/1/record.json").contains("MaxText from"));
    project.edit("image.i = {", "image.i = { env.PYTHONPATH = '/deps/src',");
    project.mxb("apply imaged").ok();
    assert!(!project.read(".mxb/runs/imaged/2/record.json").contains("MaxText from"));
}

#[test]
fn an_editable_source_that_a_package_would_shadow_is_refused() {
    let project =
        project(&format!("wheels.w = {{ python = '3.12', requirements = ['maxtext'], editable = ['fork'] }}{RUNS}"));
    project.mxb("plan").exits(1).says(&["there is no `source.fork`"]);
    project.edit("source.maxtext", "source.fork");
    for command in ["apply test", "exec w -- true", "sync", "export i --oci layout"] {
        project.mxb(command).exits(1).says(&["rename the source to `[source.maxtext]`"]);
    }
}

#[test]
fn a_package_is_known_by_its_modules_and_not_by_its_name() {
    let project = Project::new(
        "source.orbax.path = 'code'\nwheels.w = { python = '3.12', requirements = ['orbax-checkpoint'], editable = ['orbax'] }",
    );
    let wheel =
        Wheel::new("orbax-checkpoint", "1").file("orbax/checkpoint/__init__.py", "").file("tests/__init__.py", "");
    project.index.add(wheel);
    project.write("code/orbax/export/__init__.py", "");
    project.write("code/tests/__init__.py", "");
    project.mxb("exec -- python -c __import__('orbax.export'),__import__('orbax.checkpoint')").ok();
    project.write("code/orbax/checkpoint.py", "");
    project.mxb("exec -- true").exits(1).says(&["`orbax/checkpoint/`", "`[source.orbax-checkpoint]`"]);
}

#[test]
fn a_module_that_git_ignores_is_not_imported_unseen() {
    let project = Project::new(
        "source.app.path = '.'\nwheels.w = { python = '3.12', editable = ['app'] }\n\
         run.a = { wheels = 'w', command = 'python -c \"import app.env.x\"' }",
    );
    project.write(".gitignore", "env/\nbuild/\n");
    for path in ["src/app/__init__.py", "src/app/env/x.py", "build/other.py"] {
        project.write(path, "");
    }
    let git = |arguments: &[&str]| Ran::of(project.program("git").args(arguments)).ok();
    git(&["init", "--quiet"]);
    project.mxb("apply a").exits(1).says(&["git add --force src/app/env"]);
    git(&["add", "--force", "src/app/env"]);
    project.mxb("apply a").ok();

    project.write(".gitignore", "env/\nbuild/\n/*.py\n");
    project.write("local.py", "RATE = 1\n");
    project.mxb("apply a").ok();
    for (import, ignored) in [("from local import RATE", "local.py"), ("import build.other", "build")] {
        project.write("src/app/__init__.py", import);
        project.mxb("apply a").exits(1).says(&[&format!("git add --force {ignored}`")]);
    }
    project.write("src/app/__init__.py", "from . import env\n");
    project.write("conftest.py", "");
    project.mxb("apply a").exits(1).says(&["git add --force conftest.py"]);
}
