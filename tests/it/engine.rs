//! Keys, reasons, scheduling, failures, interruption and sharing.

use std::fs;
use std::time::{Duration, SystemTime};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::server::Reply;
use crate::support::{Project, Server, Started, Wheel, wait_until};

const CHAIN: &str = r#"
[source.code]
path = "code"

[image.app]
copy = [{ source = "code", from = "src", to = "/app" }]
env = { A = "1", B = "2" }

[run.job]
image = "app"
command = "echo ran >> out"
env = { X = "old", Y = "same" }
"#;

fn chain() -> Project {
    let project = Project::new(CHAIN);
    project.write("code/src/main.py", "print(1)");
    project.write("code/notes.txt", "one");
    project
}

/// One field of every node, as `id=value`.
fn column(document: &Value, field: &str) -> String {
    let cell = |node: &Value| format!("{}={}", node["id"].as_str().unwrap(), node[field].as_str().unwrap());
    document["nodes"].as_array().unwrap().iter().map(cell).collect::<Vec<_>>().join(" ")
}

fn is_running(pid: &str) -> bool {
    let stat = fs::read_to_string(format!("/proc/{}/stat", pid.trim()));
    stat.is_ok_and(|stat| !stat.rsplit_once(") ").unwrap().1.starts_with('Z'))
}

#[test]
fn a_plan_does_no_work_and_a_second_apply_does_nothing() {
    let project = chain();
    let plan = project.mxb("plan --json").ok().json();
    assert_eq!(column(&plan, "action"), "source.code=build image.app=build run.job=run");
    assert!(plan["nodes"][0].get("status").is_none());
    assert!(!project.path(".mxb").exists() && !project.path("out").exists());

    assert_eq!(column(&project.mxb("apply --json").ok().json(), "status"), "source.code=ok image.app=ok run.job=ok");
    let again = project.mxb("apply --json").ok().json();
    assert_eq!(column(&again, "status"), "source.code=cached image.app=cached run.job=cached");
    assert_eq!(column(&again, "action"), "source.code=none image.app=none run.job=none");
    assert_eq!(project.read("out"), "ran\n");
}

#[test]
fn reasons_name_the_field_with_its_old_and_new_value() {
    let project = chain();
    project.mxb("apply").ok();
    project.edit(r#"X = "old", Y = "same""#, r#"X = "new", Z = "more""#);
    let reasons = json!(["env.X old -> new", "env.Y same removed", "env.Z more added"]);
    assert_eq!(project.mxb("plan --json").ok().node("run.job")["reasons"], reasons);
    project.mxb("plan").ok().prints(&["run    run.job\n", "env.X old -> new\n", "1 to run, 2 up to date"]);

    project.edit(r#"A = "1""#, r#"A = "9""#);
    project.write("code/src/main.py", "print(2)");
    project.write("code/new.txt", "");
    fs::remove_file(project.path("code/notes.txt")).unwrap();
    let plan = project.mxb("plan --json").ok();
    assert_eq!(
        plan.node("source.code")["reasons"],
        json!(["new.txt added", "notes.txt removed", "src/main.py changed"])
    );
    plan.prints(&["env.A 1 -> 9", "image.app is built first, and may change"]);
}

#[test]
fn a_new_pin_is_the_reason_for_all_that_it_reaches() {
    let project = Project::new(
        "wheels.w = { python = '3.12', requirements = ['demo'], pins.demo = '1.0' }\nrun.a = { wheels = 'w', command = 'true' }",
    );
    ["1.0", "2.0"].into_iter().for_each(|version| project.index.add(Wheel::new("demo", version)));
    project.mxb("apply").ok();
    project.edit("'1.0'", "'2.0'");
    let plan = project.mxb("plan --json").ok();
    assert_eq!(plan.node("wheels.w")["reasons"][0], "demo 1.0 -> 2.0");
    assert_eq!(plan.node("run.a")["reasons"], json!(["demo 1.0 -> 2.0"]));
}

#[test]
fn comments_order_location_and_file_times_change_no_key() {
    let outputs = |project: &Project| {
        let ran = project.mxb("apply --json").ok();
        ["source.code", "image.app", "run.job"].map(|id| ran.node(id)["outputs"].clone())
    };
    let mut first = chain();
    let expected = outputs(&first);
    let rewritten = r#"
        # The same nodes, said another way.
        run.job = { env = { Y = 'same', X = 'old' }, command = 'echo ran >> out', image = 'image.app', description = 'words' }
        image.app = { env = { B = 2, A = 1 }, copy = [{ to = '/app', from = './src/', source = 'code' }] }
        source.code.path = './code/'  # with a comment
    "#;
    let second = chain();
    for project in [&first, &second] {
        project.write("maxtext.toml", rewritten);
        let file = fs::File::open(project.path("code/src/main.py")).unwrap();
        file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(1000)).unwrap();
    }
    assert_eq!(outputs(&second), expected);

    let moved = first.outside("moved elsewhere");
    fs::rename(&first.folder, &moved).unwrap();
    first.folder = moved;
    first.mxb("plan --exit-code").ok();
}

#[test]
fn a_rebuild_that_gives_the_same_bytes_spreads_no_further() {
    let project = chain();
    project.mxb("apply").ok();
    project.write("code/notes.txt", "not copied into the image");
    let applied = project.mxb("apply --json").ok().json();
    assert_eq!(column(&applied, "status"), "source.code=ok image.app=ok run.job=cached");
    project.write("code/src/main.py", "copied");
    assert_eq!(project.mxb("apply --json").ok().node("run.job")["status"], "ok");
}

#[test]
fn a_source_is_read_after_the_run_that_writes_it() {
    let project = Project::new(
        r#"
        run.generate.command = "mkdir -p made; echo same > made/file # first"
        source.made = { path = "made", needs = ["generate"] }
        run.consume = { command = "cat made/file >> out", needs = ["made"] }
        "#,
    );
    project.mxb("plan").ok().prints(&["run.generate may change it"]);
    project.mxb("apply").ok();
    project.edit("# first", "# second");
    let applied = project.mxb("apply --json").ok().json();
    assert_eq!(column(&applied, "status"), "run.generate=ok source.made=cached run.consume=cached");
}

#[test]
fn losing_the_cache_repeats_no_run() {
    let project = chain();
    project.mxb("apply").ok();
    project.clear_cache();
    let plan = project.mxb("plan --json").ok();
    assert_eq!(column(&plan.json(), "action"), "source.code=build image.app=build run.job=none");
    assert_eq!(plan.node("image.app")["reasons"], json!(["not in the cache"]));
    project.mxb("apply").ok();
    assert_eq!(project.read("out"), "ran\n");
}

#[test]
fn a_failure_skips_its_dependents_and_keep_going_finishes_the_rest() {
    let project = Project::new(
        r#"
        run.a.command = "test -e mended"
        run.b = { command = "true", needs = ["a"] }
        run.c = { command = "true", needs = ["b"] }
        run.z.command = "true"
        "#,
    );
    let stopped = project.mxb("apply --json -j1").exits(1).says(&["run.a failed", "exited with code 1"]);
    assert_eq!(column(&stopped.json(), "status"), "run.a=failed run.z=skipped run.b=skipped run.c=skipped");
    assert_eq!(stopped.node("run.b")["reasons"], json!(["run.a failed"]));
    assert_eq!(stopped.node("run.c")["reasons"], json!(["run.b was skipped"]));

    let kept = project.mxb("apply --json -j1 --keep-going").exits(1).json();
    assert_eq!(column(&kept, "status"), "run.a=failed run.z=ok run.b=skipped run.c=skipped");
    project.mxb("plan").ok().prints(&["attempt 2 failed"]);
    project.write("mended", "");
    assert_eq!(column(&project.mxb("apply --json").ok().json(), "status"), "run.a=ok run.z=cached run.b=ok run.c=ok");
}

#[test]
fn independent_runs_overlap_up_to_the_number_of_jobs() {
    let project = Project::new(
        r#"
        [run.meet]
        matrix.n = [1, 2]
        command = "touch here-${{ matrix.n }}; until [ -e here-1 -a -e here-2 ]; do sleep 0.01; done"
        [run.alone]
        matrix.n = [1, 2, 3]
        command = "mkdir only-one; sleep 0.05; rmdir only-one"
        "#,
    );
    project.start("apply meet -j2").finish().ok();
    project.mxb("apply alone -j1").ok();
}

#[test]
fn a_download_goes_on_while_runs_hold_every_core() {
    let server = Server::new(|_| Reply::ok("data"));
    let project = Project::new(&format!(
        r#"
        run.busy = {{ matrix.n = [1, 2], command = "touch busy-${{{{ matrix.n }}}}; until [ -e go ]; do sleep 0.01; done" }}
        source.data.url = "{}/data.txt"
        "#,
        server.url()
    ));
    project.mxb("lock").ok();
    project.clear_cache();
    server.take_requests();
    let apply = project.start("apply -j2");
    ["busy-1", "busy-2"].into_iter().for_each(|file| project.wait_for_file(file));
    wait_until("the download", || !server.take_requests().is_empty());
    project.write("go", "");
    apply.finish().ok();
}

const SLOW: &str = r#"
run.first.command = "echo first >> out"
run.slow = { needs = ["first"], command = """
test -e quick && exit
trap 'echo tidied >> out; exit 0' TERM
echo $$ > shell
sleep 600 & echo $! > grandchild
echo started; wait
""" }
run.last = { needs = ["slow"], command = "echo last >> out" }
"#;

#[test]
fn ctrl_c_stops_children_and_keeps_finished_work() {
    let project = Project::new(SLOW);
    let apply = project.start("apply --json");
    apply.wait_for("| started");
    apply.signal(Signal::INT);
    let stopped = apply.finish().exits(130).says(&["interrupted"]).json();
    assert_eq!(column(&stopped, "status"), "run.first=ok run.slow=failed run.last=skipped");
    assert!(!is_running(&project.read("grandchild")));
    assert_eq!(project.mxb("logs slow --json").ok().json()["state"], "interrupted");

    project.write("quick", "");
    assert_eq!(column(&project.mxb("apply --json").ok().json(), "status"), "run.first=cached run.slow=ok run.last=ok");
    assert_eq!(project.read("out"), "first\ntidied\nlast\n");
}

#[test]
fn a_second_ctrl_c_kills_a_child_that_stays() {
    let project = Project::new(
        r#"run.a.command = "trap 'echo staying' TERM; echo $$ > shell; echo started; while :; do sleep 0.05 || :; done""#,
    );
    let apply = project.start("apply");
    apply.wait_for("| started");
    apply.signal(Signal::INT);
    apply.wait_for("| staying");
    apply.signal(Signal::INT);
    apply.finish().exits(130);
    assert!(!is_running(&project.read("shell")));
}

#[test]
fn a_killed_mxb_leaves_a_run_that_can_start_again() {
    let project =
        Project::new("run.a.command = 'test -e quick && exit; echo $$ > shell; echo started; exec sleep 600'");
    let apply = project.start("apply");
    apply.wait_for("| started");
    apply.signal(Signal::KILL);
    apply.finish();
    wait_until("the run to end with its mxb", || !is_running(&project.read("shell")));
    project.mxb("plan").ok().prints(&["attempt 1 has not finished"]);
    assert_eq!(project.mxb("logs --json").ok().json()["state"], "interrupted");
    project.write("quick", "");
    assert_eq!(project.mxb("apply --json").ok().node("run.a")["outputs"]["attempt"], 2);
}

#[test]
fn two_processes_on_one_project_start_a_run_once() {
    let project = Project::new("run.a.command = 'echo ran >> out; until [ -e go ]; do sleep 0.01; done'");
    let first = project.start("apply --json");
    project.wait_for_file("out");
    let second = project.start("apply --json");
    second.wait_for("for another mxb, which is running run.a");
    project.write("go", "");
    assert_eq!(first.finish().ok().node("run.a")["status"], "ok");
    assert_eq!(second.finish().ok().node("run.a")["status"], "cached");
    assert_eq!(project.read("out"), "ran\n");
}

#[test]
fn processes_share_a_cache_and_download_a_file_once() {
    let server = Server::new(|_| Reply::ok(vec![7; 1 << 20]));
    let manifest = format!(
        "source.data = {{ url = '{}/data.bin', sha256 = '{}' }}\nimage.a.copy = [{{ source = 'data', to = '/data/' }}]",
        server.url(),
        crate::support::sha256(vec![7; 1 << 20])
    );
    let projects = [(); 3].map(|()| Project::new(&manifest));
    let start = |project: &Project| {
        Started::new(project.command(&["apply", "--json"]).env("MXB_CACHE_DIR", &projects[0].cache))
    };
    let digests = projects.each_ref().map(start).map(|apply| apply.finish().ok().node("image.a")["outputs"].clone());
    assert!(digests[0]["digest"].is_string() && digests.iter().all(|digest| *digest == digests[0]), "{digests:?}");
    assert_eq!(server.take_requests().len(), 1);
}

#[test]
fn a_chain_of_ten_thousand_overflows_no_stack() {
    let link = |number: usize| format!("run.r{} = {{ command = 'true', needs = ['r{number}'] }}\n", number + 1);
    let project = Project::new(&format!("run.r0.command = 'false'\n{}", (0..10_000).map(link).collect::<String>()));
    project.mxb("plan r10000").ok().prints(&["10001 to run"]);
    project.mxb("apply r10000").exits(1).prints(&["1 failed, 10000 skipped"]);
    project.edit("run.r0.command", "run.r0.needs = ['r10000']\nrun.r0.command");
    project.mxb("graph").exits(1).says(&["form a cycle"]);
}

#[test]
fn a_plan_goes_by_the_newest_attempt_whichever_others_are_deleted() {
    let project = Project::new("run.r.command = 'test ! -e broken'");
    ["apply", "apply --rerun", "plan --exit-code"].iter().for_each(|arguments| _ = project.mxb(arguments).ok());
    project.write("broken", "");
    project.mxb("apply --rerun").exits(1);
    for attempt in [1, 2] {
        std::fs::remove_dir_all(project.path(&format!(".mxb/runs/r/{attempt}"))).unwrap();
        project.mxb("plan --exit-code").exits(3).prints(&["attempt 3 failed"]);
    }
}
