//! The schema, completions and the man page.

use std::process::Command;

use serde_json::Value;

use crate::support::{Project, Ran, files_in, repository_path};

#[test]
fn the_schema_takes_every_recipe_and_refuses_slips() {
    let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
    compiler.add_resource("urn:mxb", Project::new("").mxb("schema").ok().json()).unwrap();
    let schema = compiler.compile("urn:mxb", &mut schemas).unwrap();
    let judge = |manifest: &str| {
        let value: Value = serde_json::to_value(manifest.parse::<toml::Table>().unwrap()).unwrap();
        schemas.validate(&value, schema).map_err(|error| format!("{error:#}\n{manifest}"))
    };
    for path in [files_in(&repository_path("recipes")), files_in(&repository_path("docs"))].concat() {
        let text = std::fs::read_to_string(&path).unwrap();
        let blocks = text.split("```toml\n").skip(1).map(|rest| rest.split("```").next().unwrap());
        let manifests = blocks.chain(path.extension().is_some_and(|ending| ending == "toml").then_some(&*text));
        // The others are a lock, or a node's keys without its heading.
        let is_manifest = |block: &&str| {
            !block.contains("fingerprint =")
                && block.lines().any(|line| line.starts_with('[') || line.starts_with("include"))
        };
        manifests.filter(is_manifest).for_each(|manifest| judge(manifest).unwrap_or_else(|error| panic!("{error}")));
    }
    judge("run.a = { debug_logs = true, network = '${{ vars.n }}', container.gpus = 'all', queue = false, maxtext.a.b = [1] }").unwrap();
    for slip in [
        "runs.a.command = 'x'",
        "run.a.comand = 'x'",
        "run.a.network = 'sometimes'",
        "run.a.container.privilege = true",
        "run.a.mounts.'/m'.claims = 'x'",
        "wheels.w.resolution = 'newest'",
        "image.i.copy = [{ source = 's', too = '/' }]",
        "image.i.base = { dockerfile = 'D', arg = {} }",
        "cluster.c = { kind = 'gke', capacity = 'cheap' }",
    ] {
        assert!(judge(slip).is_err(), "{slip}");
    }
}

#[test]
fn bash_completes_a_flag_and_the_man_page_has_every_command() {
    let project = Project::new("");
    let script = project.mxb("completions bash").ok().stdout;
    let complete = "COMP_WORDS=(mxb apply --ke); COMP_CWORD=2; _mxb mxb --ke apply; echo $COMPREPLY";
    project.write("mxb.bash", format!("{script}\n{complete}"));
    Ran::of(Command::new("bash").arg(project.path("mxb.bash"))).ok().prints(&["--keep-going"]);
    project.mxb("man").ok().prints(&[".TH mxb 1", ".SH \"MXB GC\"", "mxb apply run.train"]);
    project.mxb("lock --help").ok().prints(&["Examples:", "mxb lock --upgrade jax"]);
}
