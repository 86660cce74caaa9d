//! Locking: what is pinned, what moves, and what the lock holds.

use crate::support::{Project, Wheel};

#[test]
fn a_locked_package_is_installed_for_a_run() {
    let project = Project::new(
        r#"
        [wheels.w]
        python = "3.12"
        requirements = ["app"]
        [run.r]
        wheels = "w"
        command = ["python", "-c", "import lib; print('lib is', lib.VERSION)"]
        "#,
    );
    project.index.add(Wheel::new("app", "1").requires("lib<3"));
    ["1", "2", "3"].into_iter().for_each(|version| project.index.add(Wheel::new("lib", version)));
    project.mxb("lock").ok().prints(&["+ app 1", "+ lib 2"]);
    project.mxb("apply --locked").ok().says(&["lib is 2"]);
}
