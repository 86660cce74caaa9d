//! What can be said of Docker without an engine. The real tier has the rest.

use crate::support::Project;

/// A project whose engine is at a path where nothing listens.
fn project(settings: &str) -> Project {
    let manifest = "[source.code]\npath = 'code'\n[image.i]\ncopy = [{ source = 'code', to = '/app' }]";
    let mut project = Project::new(&format!("{manifest}\n{settings}\n"));
    project.write("code/Dockerfile", "FROM scratch\n");
    project.set_env("DOCKER_HOST", format!("unix://{}", project.outside("docker.sock").display()));
    project
}

#[test]
fn a_missing_engine_gets_the_remedy_and_only_where_one_is_needed() {
    project("").mxb("apply").ok();
    for settings in
        ["load = 'name'", "steps = ['true']", "base = { docker = 'name' }", "base = { dockerfile = 'code/Dockerfile' }"]
    {
        project(settings).mxb("apply").exits(1).says(&["cannot reach a Docker engine", "docker.sock", "start Docker"]);
    }
    project("load = 'name'").mxb("export image.i --oci ../layout").ok();
}

#[test]
fn the_plan_marks_what_docker_builds_and_whatever_stands_on_it() {
    let project = project(
        "steps = ['true']\nbase = { dockerfile = 'Dockerfile', source = 'code' }\n[image.top]\nbase = { image = 'i' }",
    );
    let plan = project.mxb("plan").ok().prints(&["its Dockerfile", "its steps"]);
    assert_eq!(plan.stdout.matches("not bit-reproducible").count(), 2, "{}", plan.stdout);
    let plan = self::project("load = 'name'").mxb("plan").ok().prints(&["to be loaded into Docker as name:latest"]);
    assert!(!plan.stdout.contains("not bit-reproducible"));
}
