//! What is refused of hosts and TPU VMs before any is reached, and the requests that make them. `tests/real` has sshd.

use crate::support::Project;

const VM: &str = "kind = 'tpu-vm'\nproject = 'my-project'\nzone = 'us-east5-b'";

fn project(cluster: &str) -> Project {
    Project::new(&format!("project.name = 'p'\n[cluster.c]\n{cluster}\n"))
}

#[test]
fn a_wrong_list_of_hosts_is_named() {
    for (settings, cause) in [
        ("hosts = []", "there is no host"),
        ("hosts = ['a', 'a']", "listed twice"),
        ("hosts = ['-oProxyCommand=x']", "is not the name of a host"),
        ("hosts = ['a:2222']", "ssh://a:2222"),
        ("hosts = ['a', 'b', 'c']\naccelerator = 'v6e-16'", "take 4 hosts"),
        ("hosts = ['a']\nfolder = '../up'", "cannot be a folder"),
    ] {
        project(&format!("kind = 'ssh'\n{settings}")).mxb("graph").exits(1).says(&[cause]);
    }
}

#[test]
fn tpu_vms_that_google_does_not_offer_are_refused() {
    for (settings, cause) in [
        ("accelerator = 'l4-1'", "there are no TPU VMs of"),
        ("accelerator = 'v4-8'\nqueued-resource = false", "Compute Engine has no v4"),
        ("accelerator = 'tpu7x-8'\nqueued-resource = true", "no queued resources"),
        ("accelerator = 'v4-8'\ndisk-gib = 200", "have one size"),
        ("accelerator = 'v6e-8'\nprivate = true", "could reach no bucket"),
        ("accelerator = 'v6e-8'\noutputs = 'folder'", "only a bucket outlasts"),
    ] {
        project(&format!("{VM}\n{settings}")).mxb("graph").exits(1).says(&[cause]);
    }
}

#[test]
fn each_family_takes_its_route() {
    for (accelerator, collections) in [
        ("v6e-8", &["instances"][..]),
        ("tpu7x-4x4x4", &["instanceTemplates", "resourcePolicies", "instanceGroupManagers"]),
        ("v4-32", &["queuedResources?queuedResourceId=c"]),
    ] {
        let requests = project(&format!("{VM}\naccelerator = '{accelerator}'")).mxb("render cluster.c").ok().json();
        let urls = requests.as_array().unwrap().iter().map(|request| request["url"].as_str().unwrap());
        let found: Vec<&str> =
            urls.filter(|url| !url.ends_with(":enable")).map(|url| url.rsplit('/').next().unwrap()).collect();
        assert_eq!(found, collections);
    }
}
