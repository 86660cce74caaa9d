//! Checks that look beyond one key: at other runs, at quantities, and into wheels.

use super::{HEAD, assert_findings, project};
use crate::support::{Project, Wheel, maxtext};

#[test]
fn a_generated_source_hides_no_key_and_no_check_ends_in_silence() {
    let head = HEAD.replace("image = \"i\"\ncluster = \"c\"", "wheels = 'w'");
    let generated = |name: &str| {
        format!("needs = ['source.{name}']\n[run.p]\ncommand = 'true'\n[source.{name}]\npath = 'made'\nneeds = ['p']")
    };
    let project = project();
    project.write("train.sh", "python3 -m maxtext.trainers.pre_train.train stepz=1");
    assert_findings(
        &project,
        &head,
        &[
            (&format!("maxtext.stepz = 1\n{}", generated("data")), "error unknown-key", "did you mean `steps`?"),
            (&format!("maxtext.stepz = 1\n{}", generated("maxtext")), "warning unchecked", "which a run writes"),
            ("command = 'bash train.sh'", "warning unchecked", "it starts MaxText from train.sh"),
            (
                "command = 'python -m maxtext.trainers.pre_train.train $MORE'",
                "warning unchecked",
                "only its shell knows",
            ),
        ],
    );
}

#[test]
fn a_checkpoint_and_a_tokenizer_have_to_suit_their_reader() {
    let project = Project::new(HEAD);
    let keys = "  scan_layers: bool = True\n  load_parameters_path: str = ''\n  tokenizer_path: str = ''\n  \
                tokenizer_type: str = 'sentencepiece'\n  steps: int";
    project.index.add(maxtext::wheel("1.0", |text| text.replace("  steps: int", keys)));
    let pair = |path: &str, scans: bool| {
        format!(
            "maxtext = {{ scan_layers = true, base_output_directory = 'gs://b' }}\n[run.tune]\nimage = 'i'\ncluster = 'c'\n\
             maxtext = {{ scan_layers = {scans}, load_parameters_path = '{path}', base_output_directory = 'gs://b' }}"
        )
    };
    assert_findings(
        &project,
        HEAD,
        &[
            (&pair("gs://b/r/checkpoints/4/items", false), "error checkpoint-fit", "the checkpoint of run.r"),
            (&pair("gs://b/r/checkpoints/4/items", true), "", ""),
            (&pair("gs://b/other/checkpoints/4/items", false), "", ""),
            ("maxtext.tokenizer_path = 'org/model'", "warning tokenizer-type", "tokenizer_type = \"huggingface\""),
            ("maxtext = { tokenizer_path = 'org/model', tokenizer_type = 'huggingface' }", "", ""),
            ("maxtext.tokenizer_path = 'assets/tokenizer.llama2'", "", ""),
        ],
    );
}

#[test]
fn a_quantity_that_nobody_means_is_refused() {
    let project = project();
    for (resources, advice) in [
        ("memory = '512m'", "did you mean \"512Mi\"?"),
        ("memory = '2GB'", "did you mean \"2Gi\"?"),
        ("ephemeral-storage = 100", "100 bytes"),
        ("cpu = '500Mi'", "CPUs"),
        ("memory = '-1Gi'", "less than nothing"),
        ("memroy = '8Gi'", "no resource `memroy`"),
        ("'example.com/nic' = 0.5", "only in whole numbers"),
    ] {
        project.write("maxtext.toml", format!("{HEAD}command = 'true'\nresources = {{ {resources} }}"));
        project.mxb("check").exits(1).says(&[advice]);
    }
    project.write("maxtext.toml", format!("{HEAD}command = 'true'\ncontainer.shm-size = '64'"));
    project.mxb("check").exits(1).says(&["it is 64 bytes"]);
    let fine = "command = 'true'\nresources = { memory = '1.5Gi', cpu = '500m', ephemeral-storage = '1e9' }";
    assert_findings(&project, HEAD, &[(fine, "", "")]);
}

#[test]
fn wheels_that_share_a_module_or_lack_a_requirement_are_named() {
    let project = Project::new(
        "[wheels.w]\npython = '3.12'\nrequirements = ['one', 'two']\nno-deps = ['bare']\n[run.r]\nwheels = 'w'\ncommand = 'true'",
    );
    for name in ["one", "two"] {
        let namespace = format!("__path__ = __import__('pkgutil').extend_path(__path__, __name__) # {name}");
        let wheel =
            Wheel::new(name, "1").file("seeing.py", name).file("same.py", "").file("space/__init__.py", namespace);
        project.index.add(wheel.file("tests/a.py", name));
    }
    project.index.add(Wheel::new("bare", "1").requires("one>=5").requires("absent>=2").requires("x; extra == 'y'"));
    project.mxb("lock").ok().says(&["bare needs absent>=2, which wheels.w lacks"]);
    let clash = "one and two both write seeing.py, and only";
    project.mxb("apply").ok().says(&[clash]);
    project.mxb("check").ok().says(&[clash]).prints(&["2 warnings"]);
    project.edit("command", "allow = ['module-clash', 'missing-requirement']\ncommand");
    project.mxb("check").ok().prints(&["0 warnings"]);
}

#[test]
fn a_module_clashes_in_each_form_that_a_wheel_may_have_it() {
    for path in ["two-1.data/purelib/m/__init__.py", "m.py"] {
        let project = Project::new(
            "[wheels.w]\npython = '3.12'\nrequirements = ['one', 'two']\n[run.r]\nwheels = 'w'\ncommand = 'true'",
        );
        project.index.add(Wheel::new("one", "1").file("m/__init__.py", "X = 1"));
        project.index.add(Wheel::new("two", "1").file(path, "X = 2"));
        project.mxb("apply").ok().says(&["one and two both write"]);
    }
}
