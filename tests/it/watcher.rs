//! The watcher that `exec` leaves behind: it hides no change, and nothing depends on it.

use std::fs;
use std::io::ErrorKind;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use rustix::process::{Pid, Signal, kill_process};
use socket2::{Domain, SockAddr, Socket, Type};

use crate::support::{BINARY, Project, Ran, Wheel, wait_until, write};

const SITE: &str = "lib/python3.12/site-packages";

/// Its environment is large enough to be watched.
fn project() -> Project {
    let project = Project::new("wheels.w = { python = '3.12', requirements = ['lib==1', 'many'] }\n");
    project.index.add(Wheel::new("lib", "1").file("lib/old/gone.py", ""));
    project.index.add(Wheel::new("lib", "2").file("lib/new.py", ""));
    let mut many = Wheel::new("many", "1");
    for number in 0..10_000 {
        many = many.file(&format!("many/{number}"), "");
    }
    project.index.add(many);
    project
}

fn python(project: &Project, script: &str) -> String {
    Ran::of(&mut project.command(&["exec", "w", "--", "python", "-c", script])).ok().stdout.trim().to_owned()
}

fn prefix(project: &Project) -> PathBuf {
    python(project, "import sys; print(sys.prefix)").into()
}

fn watcher_of(prefix: &Path) -> Option<Pid> {
    let arguments = format!("\0--watch-environment\0{}\0", prefix.display());
    for process in fs::read_dir("/proc").unwrap().flatten() {
        if fs::read_to_string(process.path().join("cmdline")).is_ok_and(|line| line.contains(&arguments)) {
            return Pid::from_raw(process.file_name().to_str()?.parse().ok()?);
        }
    }
    None
}

/// Returns once `exec` takes the watcher's word.
fn settle(project: &Project, prefix: &Path) {
    let listings = prefix.join(".mxb/listings");
    let mark = prefix.join(".mxb/mark");
    let _ = fs::remove_file(&mark);
    wait_until("an exec that reads no listing", || {
        project.mxb("exec w -- true").ok();
        if !mark.exists() {
            return false;
        }
        // An `exec` that looks at the files would miss the listings, and make them again.
        fs::rename(&listings, prefix.join(".mxb/aside")).unwrap();
        project.mxb("exec w -- true").ok();
        if listings.exists() {
            fs::remove_dir_all(prefix.join(".mxb/aside")).unwrap();
            return false;
        }
        fs::rename(prefix.join(".mxb/aside"), &listings).unwrap();
        true
    });
}

/// Goes on when this is dropped.
struct Stopped(Pid);

impl Stopped {
    fn new(process: Pid) -> Self {
        kill_process(process, Signal::STOP).unwrap();
        Self(process)
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        let _ = kill_process(self.0, Signal::CONT);
    }
}

/// Connects until the socket takes no more callers.
fn fill_queue(folder: &Path) {
    let folder = fs::File::open(folder).unwrap();
    let address = SockAddr::unix(format!("/proc/self/fd/{}/socket", folder.as_raw_fd())).unwrap();
    loop {
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None).unwrap();
        socket.set_nonblocking(true).unwrap();
        if let Err(error) = socket.connect(&address) {
            assert_eq!(error.kind(), ErrorKind::WouldBlock);
            return;
        }
    }
}

#[test]
#[ignore = "needs Linux 5.11, a local disk, and an allowance of 30,000 inotify watches"]
fn a_watched_environment_is_mended_after_every_change() {
    let project = project();
    let prefix = prefix(&project);
    let look = "import os, lib, lib.old.gone; print(lib.VERSION, sorted(os.listdir(lib.__path__[0])))";
    let clean = python(&project, look);
    let lib = prefix.join(SITE).join("lib");
    fs::hard_link(lib.join("__init__.py"), project.path("link")).unwrap();
    for damage in [
        "echo \"VERSION = '9'\" > link",
        "cp -p $0/__init__.py then; echo \"VERSION = '9'\" > $0/__init__.py; touch -r then $0/__init__.py",
        "touch $0/extra.py",
        "rm -r $0/old",
        "echo 'raise SystemExit(1)' > $0/old/gone.py",
    ] {
        settle(&project, &prefix);
        Ran::of(project.program("sh").args(["-e", "-c", damage]).arg(&lib)).ok();
        assert_eq!(python(&project, look), clean, "after `{damage}`");
    }

    settle(&project, &prefix);
    project.edit("lib==1", "lib==2");
    assert_eq!(python(&project, "import lib.new; print(lib.VERSION)"), "2");
    assert!(!lib.join("old").exists());

    // The next watcher must not vouch for the time when there was none.
    settle(&project, &prefix);
    kill_process(watcher_of(&prefix).unwrap(), Signal::KILL).unwrap();
    wait_until("the watcher's end", || watcher_of(&prefix).is_none());
    write(&lib.join("__init__.py"), "VERSION = '9'\n");
    assert_eq!(python(&project, "import lib; print(lib.VERSION)"), "2");

    // Nor does one that has stopped hold `exec` up.
    settle(&project, &prefix);
    let stopped = Stopped::new(watcher_of(&prefix).unwrap());
    write(&lib.join("__init__.py"), "VERSION = '9'\n");
    assert_eq!(python(&project, "import lib; print(lib.VERSION)"), "2");
    fill_queue(&project.cache.join("v1/watcher"));
    write(&lib.join("__init__.py"), "VERSION = '9'\n");
    assert_eq!(python(&project, "import lib; print(lib.VERSION)"), "2");
    drop(stopped);

    project.mxb("gc --max-size 0").ok();
    wait_until("the watcher's end", || watcher_of(&prefix).is_none());
}

#[test]
#[ignore = "needs Linux 5.11, a local disk, and an allowance of 30,000 inotify watches"]
fn only_a_callers_own_exec_starts_a_watcher_which_holds_nothing_of_theirs() {
    let mut project = project();
    let command = format!("['{BINARY}', 'exec', '--offline', 'w', '--', 'true']");
    let outer = format!("run.outer = {{ command = {command}, env.MXB_CACHE_DIR = '{}' }}", project.cache.display());
    project.write("maxtext.toml", project.read("maxtext.toml") + &outer);
    project.set_env("MXB_NO_WATCHER", "1");
    let prefix = prefix(&project);
    project.set_env("MXB_NO_WATCHER", "");
    project.mxb("apply outer").ok();
    assert!(!project.cache.join("v1/watcher").exists());

    let childless = "import os\ntry: os.wait()\nexcept ChildProcessError: print('no child')";
    let holding = ["held", BINARY, "exec", "w", "--", "python", "-c", childless];
    Ran::of(project.program("flock").args(holding)).ok().prints(&["no child"]);
    wait_until("the watcher", || watcher_of(&prefix).is_some());
    Ran::of(project.program("flock").args(["--nonblock", "held", "true"])).ok();

    settle(&project, &prefix);
    fs::remove_dir_all(&project.cache).unwrap();
    wait_until("the watcher's end", || watcher_of(&prefix).is_none());
}
