//! What a run has on any cluster, tried on `local`: steps, flags, mounts, processes, time, restarts and clean-up.

mod full_disk;
mod supervision;

use rustix::process::Signal;
use serde_json::json;

use crate::support::registry::Registry;
use crate::support::{Project, wait_until};

/// It says `up`, and on SIGTERM takes a moment before it says `saved`.
const GRACEFUL: &str = "trap 'sleep 0.2; echo saved; exit' TERM; echo up; touch up; while :; do sleep 0.02; done";

fn state(project: &Project, run: &str) -> String {
    project.mxb(&format!("status {run} --json")).ok().json()["runs"][0]["state"].as_str().unwrap().to_owned()
}

#[test]
fn steps_run_in_order_with_their_own_env_and_stop_at_a_failure() {
    let project = Project::new(
        r#"
        [run.a]
        env.WORD = "run"
        steps = [
            { name = "it's <first>", command = ["printf", "%s|", "a 'b' \"c\" $HOME\n: d", "", "if"] },
            { name = "second", command = "echo $WORD", env.WORD = "step" },
            { name = "third", command = "echo $WORD; printf '\\033[1m&\\n'; exit 3" },
            { name = "fourth", command = "touch reached" },
        ]
        "#,
    );
    let ran = project.mxb("apply --junit out/report.xml").exits(1);
    ran.says(&["exited with code 3 in the step `third`, after printing:"]);
    project
        .mxb("logs a")
        .ok()
        .prints(&["a 'b' \"c\" $HOME\n: d||if|mxb: step 2 of 4: second\nstep\nmxb: step 3 of 4: third\nrun\n"]);
    assert!(!project.path("reached").exists());
    let report = project.read("out/report.xml");
    for part in
        ["tests=\"4\" failures=\"1\" errors=\"0\" skipped=\"1\"", "name=\"it's &lt;first&gt;\"", "[1m&amp;</failure>"]
    {
        assert!(report.contains(part) && !report.contains('\x1b'), "{report}");
    }
}

#[test]
fn flags_and_their_groups_reach_the_variable_that_the_hardware_reads() {
    let project = Project::new(
        r#"
        vars.limit = 9
        xla-flags = { inner = ["--xla_tpu_limit=${{ vars.limit }}"], outer = ["inner", "--xla_fast=true --xla_dump_to=d"] }
        run.show = { template = true, command = 'echo "[$LIBTPU_INIT_ARGS] [$XLA_FLAGS] $TPU_VMODULE"' }
        run.tpu = { extends = "show", xla-flags = ["outer", "--xla_tpu_limit=1"], env.LIBTPU_INIT_ARGS = "--own", debug-logs = true }
        run.gpu = { extends = "show", xla-flags = ["outer"], env.JAX_PLATFORMS = "cuda" }
        run.cpu = { extends = "show", xla-flags = "--xla_fast=true", env.XLA_FLAGS = "--xla_tpu_stray" }
        "#,
    );
    project.mxb("apply").ok().says(&[
        "run.tpu | [--own --xla_tpu_limit=9 --xla_fast=true --xla_tpu_limit=1] [--xla_dump_to=d] real_program_continuator=1",
        "run.gpu | [--xla_tpu_limit=9] [--xla_fast=true --xla_dump_to=d] \n",
        "run.cpu | [] [--xla_tpu_stray --xla_fast=true] \n",
        "warning: run.cpu: --xla_tpu_stray is in XLA_FLAGS",
    ]);
    project.mxb("plan --var limit=8").ok().prints(&["2 to run"]);
    project.edit("[\"outer\"]", "[\"otuer\", \"xla_x\"]");
    project.mxb("plan").exits(1).says(&["has no group `otuer`", "did you mean `outer`?"]);
    project.edit("[\"inner\",", "[\"outer\",");
    project.mxb("plan").exits(1).says(&["hold each other"]);
}

#[test]
fn a_mount_is_a_folder_of_this_machine() {
    let project = Project::new(
        r#"
        storage.data = { kind = "pvc", claim = "data-pvc", path = "folder" }
        run.list = { mounts."/data" = "data", command = ["cp", "/data/one", "/data/two"] }
        run.script = { mounts."/a/b" = { path = "folder" }, command = "cat $MXB_ROOT/a/b/one" }
        run.claim = { mounts."/data" = { claim = "x" }, command = "true" }
        "#,
    );
    project.mxb("apply list").exits(1).says(&["there is no", "folder"]);
    project.write("folder/one", "text\n");
    project.mxb("apply list script").ok().says(&["run.script | text"]);
    assert_eq!([project.read("folder/one"), project.read("folder/two")], ["text\n"; 2]);
    project.mxb("plan claim").exits(1).says(&["nothing says what /data is on `local`", "`path`"]);
}

#[test]
#[ignore = "needs network namespaces"]
fn processes_meet_on_one_isolated_loopback() {
    let project = Project::new(
        r#"
        wheels.w.python = "3.12"
        run.a = { wheels = "w", processes = 3, network = false, command = ["python", "meet.py"] }
        "#,
    );
    project.write(
        "meet.py",
        "import os, socket, time\n\
         address = os.environ['JAX_COORDINATOR_IP'], int(os.environ['JAX_COORDINATOR_PORT'])\n\
         if os.environ['NODE_RANK'] == '0':\n\
         \x20   server = socket.create_server(address)\n\
         \x20   print(sorted(server.accept()[0].recv(9) for _ in range(int(os.environ['JAX_PROCESS_COUNT']) - 1)))\n\
         else:\n\
         \x20   while (client := socket.socket()).connect_ex(address): time.sleep(0.01)\n\
         \x20   print(client.send(os.environ['JOB_COMPLETION_INDEX'].encode()), [name for _, name in socket.if_nameindex() if name[0] == 'e'])\n",
    );
    project.mxb("apply").ok().says(&["run.a | [0] [b'1', b'2']"]);
    assert_eq!(project.mxb("logs a --host 2").ok().stdout, "1 []\n");
    project.mxb("logs a --host 3").exits(2).says(&["from 0 to 2"]);
}

#[test]
fn the_first_failing_host_stops_the_others_and_is_the_one_shown() {
    let script = format!(
        "if [ $NODE_RANK = 0 ]; then {GRACEFUL}; fi; until [ -e up ]; do sleep 0.01; done; echo broken; exit 5"
    );
    let project = Project::new(&format!("run.a = {{ processes = 2, command = \"{script}\" }}"));
    let ran = project.mxb("apply --quiet --json").exits(1).says(&["host 1 exited with code 5", "broken"]);
    assert!(!ran.stderr.contains("saved"));
    assert_eq!(ran.node("run.a")["outputs"]["exit-code"], 5);
    project.mxb("logs a").ok().prints(&["[0] saved\n"]);
}

#[test]
fn a_timeout_reaches_the_program_of_a_pipeline_and_kills_one_that_stays() {
    let project = Project::new(
        r#"
        run.polite = { command = "bash graceful.sh | tee copy && touch reached", timeout = "8s", restarts = 3, restart-on = 1 }
        run.deaf = { command = "trap '' TERM; sleep 600", timeout = 1, grace-period = 1, restarts = 1 }
        "#,
    );
    project.write("graceful.sh", GRACEFUL);
    let ran =
        project.mxb("apply -k").exits(1).says(&["polite failed: it timed out after 8s", "deaf failed: it timed out"]);
    assert!(
        ran.stderr.contains("Restarting run.deaf")
            && !ran.stderr.contains("Restarting run.polite")
            && !project.path("reached").exists()
    );
    assert_eq!(project.read("copy"), "up\nsaved\n");
}

#[test]
fn restarts_are_counted_and_can_be_narrowed_to_exit_codes() {
    let project = Project::new(
        r#"
        run.a = { command = "echo >>a; [ $(wc -l <a) = 3 ]", restarts = 5 }
        run.b = { command = "echo >>b; exit 1", restarts = 2 }
        run.c = { command = "echo >>c; exit $((41 + $(wc -l <c)))", restarts = 9, restart-on = [42, 43] }
        "#,
    );
    project.mxb("apply -k").exits(1).says(&["Restarting run.a (2 of 5)", "c failed: it exited with code 44"]);
    assert_eq!(["a", "b", "c"].map(|name| project.read(name).len()), [3, 3, 3]);
    project.edit("restarts = 5", "restarts = 1, timeout = \"1d\", priority = \"high\"");
    project.mxb("plan a --exit-code").ok();
}

#[test]
fn a_detached_run_goes_on_and_can_be_followed_and_cancelled() {
    let project = Project::new(&format!(
        "vars.word = 'no'\nrun.first.command = 'echo >>first'\nrun.a = {{ needs = ['first'], command = \"echo ${{{{ vars.word }}}}; {GRACEFUL}\" }}"
    ));
    assert_eq!(state(&project, "a"), "not run");
    project.mxb("apply --detach --var word=yes").ok().prints(&["goes on"]);
    project.wait_for_file("up");
    project.mxb("apply --detach --var word=yes").ok();
    assert_eq!([state(&project, "first"), state(&project, "a")], ["succeeded", "running"]);
    let obstacle = ["attempt 1, with other settings, is still running on local", "mxb cancel run.a"];
    project.mxb("plan a").ok().prints(&obstacle);
    project.mxb("apply --detach").exits(1).says(&obstacle);
    project.mxb("cancel a --on docker").ok().prints(&["Nothing is running on docker"]);
    project.mxb("status a --on docker").ok().prints(&["not run"]);
    let logs = project.start("logs a -f");
    project.mxb("cancel").exits(1).says(&["run.a, which is running", "--yes"]);
    project.mxb("cancel a").ok().prints(&["cancelled run.a"]);
    logs.finish().ok().prints(&["yes\nup\n", "saved\n"]);
    assert_eq!((state(&project, "a"), project.read("first")), ("cancelled".to_owned(), "\n".to_owned()));
    project.mxb("cancel a").ok().prints(&["Nothing is running"]);
    project.edit("needs =", "secrets.X = { env = 'ABSENT' }, needs =");
    project.mxb("plan").ok().says(&["apply would fail for run.a: a secret is missing"]);
    project.mxb("apply --detach").exits(1).says(&["a secret is missing"]);
}

#[test]
fn going_back_to_earlier_settings_shows_their_attempt() {
    let project = Project::new("vars.x = 1\nrun.a.command = 'echo completed step: 0, loss: ${{ vars.x }}'");
    for (x, attempt) in [(1, 1), (2, 2), (1, 1), (2, 2), (1, 1), (3, 3)] {
        project.mxb(&format!("apply --var x={x}")).ok();
        project.mxb("logs a").ok().prints(&[&format!("loss: {x}")]);
        assert_eq!(project.mxb("results --json").ok().json()["runs"][0]["attempt"], attempt);
    }
}

#[test]
fn a_missed_expectation_shows_in_status_and_fails_a_plan() {
    let project = Project::new("run.a = { command = 'echo completed step: 0, loss: 3', expect.final-loss.max = 1 }");
    project.mxb("apply").exits(1);
    project.mxb("status").ok().prints(&["`expect` failed: final-loss is 3"]);
    project.mxb("plan --exit-code").exits(1).says(&["apply would fail"]);
}

#[test]
fn status_sees_through_the_record_of_a_killed_mxb() {
    let project = Project::new("run.a.command = 'touch up; exec sleep 600'");
    let apply = project.start("apply");
    project.wait_for_file("up");
    apply.signal(Signal::KILL);
    wait_until("the lock to be free", || state(&project, "a") == "interrupted");
}

#[test]
fn a_run_with_always_follows_a_failure_and_rests_when_nothing_ran() {
    let project = Project::new(
        r#"
        run.test.command = "test -e good"
        run.after = { needs = ["test"], command = "touch after" }
        run.clean = { needs = ["after"], always = true, command = "echo >>cleaned" }
        "#,
    );
    let ran = project.mxb("apply --json").exits(1);
    assert_eq!(
        ["test", "after", "clean"].map(|name| ran.node(&format!("run.{name}"))["status"].clone()),
        ["failed", "skipped", "ok"]
    );
    project.write("good", "");
    project.mxb("plan").ok().prints(&["it always runs"]);
    project.mxb("apply").ok();
    project.mxb("apply").ok().prints(&["Nothing to do"]);
    assert_eq!(project.read("cleaned"), "\n\n");
}

#[test]
fn temporary_names_go_after_a_failure_and_spare_an_image_that_has_others() {
    let registry = Registry::new();
    let project = Project::new(&format!(
        r#"
        source.code.path = "code"
        image.i = {{ copy = [{{ source = "code", to = "/app" }}], push = "{}/app:job", temporary = true }}
        run.a = {{ image = "i", command = "touch up; until [ -e go ]; do sleep 0.01; done; false" }}
        "#,
        registry.host()
    ));
    project.write("code/file", "");
    let apply = project.start("apply");
    project.wait_for_file("up");
    let digest = registry.digest("app", "job").unwrap();
    project.write("go", "");
    apply.finish().exits(1).says(&["Removed"]);
    assert_eq!((registry.tags("app").len(), registry.digest("app", &digest)), (0, None));

    project.edit(":job\", temporary = true", ":release\"");
    project.mxb("apply image.i").ok();
    project.edit(":release\"", ":job\", temporary = true");
    project.mxb("apply").exits(1);
    assert_eq!((registry.digest("app", "job"), registry.digest("app", "release")), (None, Some(digest)));
}

#[test]
fn on_moves_only_the_targets() {
    let project = Project::new(
        r#"
        vars.context = { description = "unset" }
        cluster.far = { kind = "kubernetes", context = "${{ vars.context }}" }
        run.first.command = "true"
        run.a = { cluster = "far", accelerator = "v6e-256", needs = ["first"], command = "true" }
        "#,
    );
    project.mxb("plan a").exits(1).says(&["the var `context`"]);
    assert_eq!(project.mxb("apply a --on local --json").ok().node("run.a")["outputs"]["cluster"], json!("local"));
    project.mxb("plan a --on docker").exits(1).says(&["run.a: a run on `docker` needs an image"]);
    project.mxb("plan a --on fra").exits(2).says(&["did you mean `far`?"]);
}

#[test]
fn each_wrong_setting_is_named_with_its_next_step() {
    let project = Project::new(
        r#"
        cluster.docker.kind = "kubernetes"
        [run.a]
        command = "true"
        cluster = "dokcer"
        pathways = "yes"
        accelerator = "v6e-257"
        slices = 0
        timeout = "soon"
        priority = "Very High"
        container.shm-size = "2 lots"
        mounts = { relative = { path = "x" }, "/data" = "./data" }
        expect = { loss = { value = 1 }, seconds = { min = 2, max = 1 } }
        [run.b]
        steps = 10
        "#,
    );
    project.mxb("plan").exits(1).says(&[
        "exists without a table",
        "did you mean `docker`?",
        "expected true or false",
        "there is no v6e slice of the size `257`",
        "`0` is not a whole number from 1",
        "`soon` is not a duration",
        "`Very High` cannot be a name in Kubernetes",
        "`2 lots` is not a size",
        "nothing can be mounted at `relative`",
        "{ path = \"./data\" }",
        "both `value` and `tolerance`",
        "no value is from 2 to 1",
        "the number of training steps goes inside `maxtext`",
        "13 errors",
    ]);
}
