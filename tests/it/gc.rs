//! `gc`.

use std::fs::{self, File, FileTimes};
use std::time::{Duration, SystemTime};

use crate::support::server::Reply;
use crate::support::{Project, Server, files_in, sha256};

const SIZE: usize = 1 << 20;

fn content(name: &str) -> String {
    name.repeat(SIZE)
}

/// Three downloads of a mebibyte, in a cache that holds nothing else.
fn project(more: &str) -> (Project, Server) {
    let server = Server::new(|request| Reply::ok(content(&request.path[1..])));
    let sources = ["a", "b", "c"].map(|name| format!("source.{name}.url = '{}/{name}'\n", server.url()));
    let project = Project::new(&(sources.concat() + more));
    fs::remove_dir_all(&project.cache).unwrap();
    project.mxb("apply source.*").ok();
    (project, server)
}

fn cached(project: &Project) -> String {
    let all: Vec<String> = files_in(&project.cache).iter().map(|path| sha256(fs::read(path).unwrap())).collect();
    ["a", "b", "c"].into_iter().filter(|name| all.contains(&sha256(content(name)))).collect()
}

fn age(project: &Project, days: u64) {
    let then = SystemTime::now() - Duration::from_secs(days * 86_400);
    for entry in walkdir::WalkDir::new(project.cache.join("v1")).max_depth(2).contents_first(true).into_iter().flatten()
    {
        let times = FileTimes::new().set_accessed(then);
        File::open(entry.path())
            .unwrap()
            .set_times(if entry.file_type().is_dir() { times.set_modified(then) } else { times })
            .unwrap();
    }
}

#[test]
fn what_was_used_longest_ago_goes_first_and_no_run_record() {
    let (project, _server) = project("run.r.command = 'echo ran >> starts'");
    project.mxb("apply").ok();
    let records = files_in(&project.path(".mxb"));
    age(&project, 10);
    assert_eq!(project.mxb("gc --json").ok().json()["freed"], 0);
    project.mxb("apply source.b").ok();
    project.mxb("gc --older-than 30").exits(2).says(&["such as 7d"]);
    project.mxb("gc --max-size 0 --dry-run").ok().prints(&["Would free 3.0"]);
    let kept = project.mxb("gc --max-size 1500k --json").ok().json()["kept"].as_u64().unwrap();
    assert!((SIZE as u64..1500 << 10).contains(&kept), "{kept}");
    assert_eq!(cached(&project), "b");
    age(&project, 31);
    project.mxb("gc").ok().prints(&["The cache holds 0 B"]);
    assert_eq!(files_in(&project.path(".mxb")), records);
    project.mxb("apply").ok();
    assert_eq!((cached(&project).as_str(), project.read("starts").as_str()), ("abc", "ran\n"));
}

#[test]
fn work_in_progress_stays_and_what_a_killed_process_left_goes() {
    let (project, _server) = project("run.r = { needs = ['source.a'], command = 'touch started; exec sleep 600' }");
    for arguments in ["apply run.r", "exec run.r -- sh -c"] {
        let mut command = project.command(&arguments.split(' ').collect::<Vec<_>>());
        let running = crate::support::Started::new(
            command.args(
                arguments
                    .ends_with("-c")
                    .then_some("exec 3>&- 4>&- 5>&- 6>&- 7>&- 8>&- 9>&-; touch started; exec sleep 600"),
            ),
        );
        project.wait_for_file("started");
        project.mxb("gc --max-size 0").ok().says(&["another mxb is using them"]);
        assert_eq!(cached(&project), "a");
        drop(running);
        assert_eq!(project.mxb("gc --max-size 0 --json").ok().json()["kept"], 0);
        assert_eq!(files_in(&project.cache), [project.cache.join("v1/gate")]);
        fs::remove_file(project.path("started")).unwrap();
    }
}

#[test]
fn what_is_not_ours_stays() {
    let (project, _server) = project("");
    let theirs = ["v1/tmp/notes", "v1/results/checkpoint", "v1/blobs/README"].map(|path| project.cache.join(path));
    theirs.iter().for_each(|path| crate::support::write(path, "mine"));
    project.mxb("gc --max-size 0").ok();
    assert!(theirs.iter().all(|path| path.exists()) && cached(&project).is_empty());
}

#[test]
fn what_a_command_has_just_used_stays_usable_offline() {
    let (project, _server) = project("run.r = { needs = ['source.a'], command = 'cat $MXB_SOURCE_A' }");
    project.mxb("apply -q").ok();
    age(&project, 40);
    ["apply", "gc", "apply --offline --rerun -q"].iter().for_each(|arguments| _ = project.mxb(arguments).ok());
}
