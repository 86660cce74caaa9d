//! `mxb import`, on inputs that are written for these tests. `tests/real/survey_imports.py` takes the published ones.

mod scripts;
mod workloads;

use serde_json::{Value, json};

use crate::support::git::Repository;
use crate::support::{Project, Ran};

pub const SCRIPT: &str = r#"#!/bin/bash
export PROJECT_ID=""   # Where it runs
export CLUSTER=<cluster>
export HF_TOKEN=hf_notForTheManifest
export NAME="$(printf "%.20s" "${USER//_/-}-tiny")-$(date +%H%M)"
FLAGS=" \
  --xla_tpu_a=1 \
  --xla_tpu_a=2 "
ARGS="steps=3 rate=3e-5 scan=True quant='fixed,-1' base_output_directory=${OUT}/${USER}/${NAME} run_name=${NAME}"
frobnicate --now
xpk workload create --cluster=$CLUSTER --project $PROJECT_ID --zone=us-east5-b --tpu-type=v6e-8 --num-slices=2 \
  --docker-image=example.invalid/team/maxtext:1 --workload="$NAME" --priority=high --sparkle=yes \
  --command="set -e && export LIBTPU_INIT_ARGS='$FLAGS' HF_TOKEN=$HF_TOKEN && \
JAX_PLATFORMS=tpu,cpu python3 -m MaxText.train MaxText/configs/base.yml $ARGS | tee log && gsutil cp log gs://b/\${TPU_WORKER_ID}"
"#;

pub const README: &str = "# A recipe

```console
$ git clone https://example.invalid/maxtext.git && cd maxtext
$ git checkout v9
$ pip download libtpu==0.0.9.dev1+nightly \\
>   -f https://example.invalid/libtpu.html
$ bash dependencies/scripts/docker_build_dependency_image.sh MODE=custom_wheels JAX_VERSION=0.9.0
$ bash dependencies/scripts/docker_upload_runner.sh CLOUD_IMAGE_NAME=maxtext
```

Expect this:

```
completed step: 9, seconds: 1.0, TFLOP/s/device: 302.3, loss: 1.0
```
";

fn import(files: &[(&str, &str)], arguments: &str) -> (Project, Ran, Value) {
    let project = Project::new("");
    files.iter().for_each(|(path, text)| project.write(path, text));
    let ran = project.mxb(&format!("import --offline {arguments}")).ok();
    let manifest = serde_json::to_value(ran.stdout.parse::<toml::Table>().unwrap()).unwrap();
    project.write("maxtext.toml", &ran.stdout);
    (project, ran, manifest)
}

fn container(project: &Project, arguments: &str) -> Value {
    let objects = project.mxb(&format!("render --offline {arguments}")).ok().json();
    let jobset = objects.as_array().unwrap().iter().find(|object| object["kind"] == "JobSet").unwrap();
    jobset["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]["spec"]["containers"][0].clone()
}

#[test]
fn a_script_becomes_a_run_without_its_user_date_or_secret() {
    let (project, ran, manifest) = import(&[("run.sh", SCRIPT)], "run.sh");
    assert_eq!(
        manifest["run"]["tiny"],
        json!({
            "image": "tiny", "cluster": "main", "slices": 2, "priority": "high",
            "secrets": { "HF_TOKEN": { "env": "HF_TOKEN" } },
            "env": { "JAX_PLATFORMS": "tpu,cpu" },
            "xla-flags": ["--xla_tpu_a=1", "--xla_tpu_a=2"],
            "maxtext": { "steps": 3, "rate": "3e-5", "scan": "True", "quant": "fixed,-1", "base_output_directory": "${{ vars.out }}/tiny" },
        })
    );
    assert_eq!(manifest["vars"].as_object().unwrap().keys().collect::<Vec<_>>(), ["cluster", "project", "out"]);
    assert_eq!(manifest["vars"]["project"]["description"], "Where it runs");
    assert!(!format!("{ran:?}").contains("notForTheManifest"));
    ran.says(&[
        "run.sh:10: not imported: frobnicate --now",
        "run.sh:11: not imported: the option --sparkle=yes",
        "in place of: gsutil cp log",
    ])
    .prints(&["#   run.sh:10: frobnicate --now"]);
    let container = container(&project, "--var cluster=c --var project=p --var out=gs://b");
    assert!(container.to_string().contains(r#""quant=fixed,-1","base_output_directory=gs://b/tiny""#), "{container}");
}

#[test]
fn a_file_as_windows_saves_it_gives_the_same_manifest() {
    let saved = format!("\u{FEFF}{}", SCRIPT.replace("\\\n  --docker", "\\ \n  --docker").replace('\n', "\r\n"));
    assert_eq!(import(&[("run.sh", &saved)], "run.sh").1.stdout, import(&[("run.sh", SCRIPT)], "run.sh").1.stdout);
}

#[test]
fn a_folder_takes_its_image_and_figure_from_the_readme() {
    let (project, _, manifest) = import(&[("recipe/README.md", README), ("recipe/run.sh", SCRIPT)], "recipe");
    assert_eq!(manifest["source"]["maxtext"], json!({ "git": "https://example.invalid/maxtext.git", "rev": "v9" }));
    let pins =
        json!({ "jax": "0.9.0", "jaxlib": "0.9.0", "libtpu": { "version": "0.0.9.dev1+nightly", "index": "libtpu" } });
    assert_eq!(manifest["wheels"]["maxtext"]["pins"], pins);
    assert_eq!(manifest["index"], json!({ "libtpu": { "find-links": "https://example.invalid/libtpu.html" } }));
    assert_eq!(manifest["image"]["maxtext"]["push"], "example.invalid/team/maxtext:1");
    assert_eq!(manifest["run"]["tiny"]["expect"]["tflops-per-device"], json!({ "value": 302.3, "tolerance": "2%" }));
    project.mxb("import recipe --out maxtext.toml").exits(1).says(&["already exists"]);
    project.mxb("import recipe --out new.toml").ok();
    assert_eq!(project.read("new.toml"), project.read("maxtext.toml"));
}

#[test]
fn a_page_of_cloud_commands_becomes_resources() {
    let page = "First the network.
gcloud compute networks create net --mtu=8896 --project=p
gcloud compute networks subnets create sub --network=net --region=us-east5 --range=10.0.0.0/24
xpk cluster create --cluster=tpus --project=p --zone=us-east5-b --tpu-type=v6e-8 --flex --custom-cluster-arguments=\"--network=net --odd\"
gcloud lustre instances create fast --capacity-gib=18000 --location=us-east5-b --network=projects/p/global/networks/net
xpk storage attach fast --type=lustre --mount-point=/data --auto-mount=true --readonly=false
xpk workload create --cluster=tpus --workload=w --tpu-type=v6e-8 --command 'cd sub && python3 job.py $JOB_INDEX'
";
    let (project, ran, manifest) = import(&[("page.txt", page)], "page.txt");
    ran.says(&["page.txt:4: not imported: the option --odd", "these lines are prose: 1"]);
    assert_eq!(manifest["cluster"]["tpus"]["capacity"], "flex-start");
    assert_eq!(manifest["run"]["w"]["mounts"], json!({ "/data": "fast" }));
    assert_eq!(manifest["run"]["w"]["command"], "cd sub &&\npython3 job.py $JOB_INDEX");
    project.mxb("render --offline cluster.tpus storage.fast").ok().prints(&[
        "\"subnetwork\": \"sub\"",
        "18000",
        "flexStart",
    ]);
}

#[test]
fn a_benchmark_is_expanded_from_the_revision_that_the_page_names() {
    let flags = "_LIMIT = 96 * 1024\nLIMIT = f' --xla_tpu_limit={_LIMIT}'\nSOME = (' --xla_a=1'\n ' --xla_b=2')\nCUSTOM = ' --xla_c={size}'.format\n";
    let models = "COMMON = {'scan': True}\nsmall = add(table, MaxTextModel(model_name='small-8', model_type='small',
        tuning_params={**COMMON, 'batch': 0.5, 'fsdp': -1, 'path': os.path.join('a', 'b')}, xla_flags=(lib.LIMIT + lib.SOME + lib.CUSTOM(size=3))))\n";
    let holder = Project::new("");
    let clone = Repository::new(holder.outside("maxtext"));
    clone.commit(
        "2026-01-01T00:00:00Z",
        &[("benchmarks/xla_flags_library.py", flags), ("benchmarks/maxtext_trillium_model_configs.py", models)],
    );
    clone.git(&["tag", "v1"]);
    clone.commit("2026-01-02T00:00:00Z", &[("benchmarks/maxtext_trillium_model_configs.py", "")]);
    let script = "git checkout v1\npython3 -m benchmarks.benchmark_runner xpk --project=p --zone=us-east5-b --cluster_name=c \
                  --device_type=v6e-8 --model_name=small_8 --base_output_directory=gs://b --num_steps 5\n";
    let arguments = format!("run.sh --maxtext {}", clone.folder.display());
    let (project, _, manifest) = import(&[("run.sh", script)], &arguments);
    let run = &manifest["run"]["small-8"];
    assert_eq!(run["xla-flags"], json!(["--xla_tpu_limit=98304", "--xla_a=1", "--xla_b=2", "--xla_c=3"]));
    for (key, value) in [
        ("scan", json!("True")),
        ("batch", json!(0.5)),
        ("fsdp", json!(-1)),
        ("path", json!("a/b")),
        ("steps", json!(5)),
        ("model_name", json!("small")),
    ] {
        assert_eq!(run["maxtext"][key], value);
    }
    project.write("run.sh", script.replace("git checkout v1\n", ""));
    project.mxb(&format!("import {arguments}")).exits(1).says(&["run.sh:1: MaxText defines no benchmark `small_8`"]);
}

#[test]
fn a_jobset_and_a_gcluster_line_render_as_they_were_meant() {
    let jobset = "apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata: { name: plain }
spec:
  replicatedJobs:
  - replicas: 2
    template: { spec: { template: { spec: {
      nodeSelector: { cloud.google.com/gke-tpu-accelerator: tpu-v6e-slice, cloud.google.com/gke-tpu-topology: 4x4 },
      hostPID: true,
      volumes: [{ name: v, persistentVolumeClaim: { claimName: sets } }],
      containers: [{ image: '${IMAGE}', command: [python, job.py, 'a b'], env: [{ name: A, value: '1' }], volumeMounts: [{ name: v, mountPath: /data }] }] } } } }
";
    let line = "gcluster job submit --name plain --cluster c --project p --location us-east5-b --compute-type ct6e-standard-4t --topology 4x4 \
                --num-slices 2 --image $IMAGE --env A=1 --mount 'sets;/data;rw' --command \"python job.py 'a b'\"";
    for (file, text) in [("job.yaml", jobset), ("submit.sh", line)] {
        let (project, ran, manifest) = import(&[(file, text)], file);
        assert_eq!(ran.stderr.contains("job.yaml:9: not imported: hostPID"), file == "job.yaml", "{}", ran.stderr);
        assert_eq!(
            [
                &manifest["cluster"].as_object().unwrap().values().next().unwrap()["accelerator"],
                &manifest["run"]["plain"]["slices"]
            ],
            [&json!("v6e-4x4"), &json!(2)]
        );
        let container = container(&project, "--var image=example.invalid/i").to_string();
        for part in ["python job.py 'a b'", r#"{"name":"A","value":"1"}"#, r#""mountPath":"/data""#] {
            assert!(container.contains(part), "{file} lacks {part}: {container}");
        }
    }
}

#[test]
fn nothing_is_run_and_an_input_without_a_workload_is_refused() {
    let project = Project::new("");
    project.write("run.sh", "touch made\nX=$(touch made)\n");
    project.mxb("import run.sh").exits(1).says(&["no workload, cluster or image", "run.sh:1: touch made"]);
    assert!(!project.path("made").exists());
}

#[test]
fn no_token_is_written_and_each_unknown_part_gets_its_own_var() {
    let submit = "xpk workload create --cluster c --project p --zone us-east5-b --tpu-type v6e-8 --docker-image example.invalid/i";
    let script = format!(
        "export BOS_TOKEN=100000\nhuggingface-cli login --token leak1\nsource flags.sh\n\
         {submit} --workload a --env WANDB_KEY=leak2 --command \"wandb login leak3 && HF_TOKEN='leak4' python3 x.py --password=leak5\"\n\
         {submit} --workload b --command \"python3 -m MaxText.train steps=$((1+1)) seed=$(cat n) bos=$BOS_TOKEN dataset_path=/home/$USER/data\"\n\
         {submit} --workload c --command 'python3 -m MaxText.train | tee log && python3 parse.py log'\n"
    );
    let (_, ran, manifest) = import(&[("run.sh", &script)], "run.sh");
    assert!(!format!("{ran:?}").contains("leak"), "{ran:?}");
    assert_eq!(manifest["run"]["a"]["secrets"].as_object().unwrap().len(), 4, "{manifest}");
    let expected = json!({
        "steps": 2, "seed": "${{ vars.value-1 }}", "bos": 100_000, "dataset_path": "/home/${{ vars.user }}/data",
    });
    assert_eq!(manifest["run"]["b"]["maxtext"], expected);
    assert!(manifest["run"]["c"]["command"].as_str().unwrap().ends_with("parse.py log"));
    ran.says(&["run.sh:3: not imported: source flags.sh", "`seed=…`"]);
}

#[test]
fn arguments_dates_loops_unset_and_exit_give_no_wrong_value() {
    let submit = "xpk workload create --cluster c --project p --zone us-east5-b --tpu-type v6e-8 --docker-image example.invalid/i";
    let train = "--command \"python3 -m MaxText.train";
    let script = format!(
        "SIZE=8\nunset SIZE\nSTEPS=${{3:-100}}\nread -r -p 'Seed: ' SEED\n\
         {submit} --workload $1 {train} model=$2 size=${{SIZE:-1}} steps=$STEPS seed=$SEED data=gs://b/$(date +%F) base_output_directory=gs://b/o-$(date +%F)\"\n\
         for lr in 1 2; do {submit} --workload b {train} rate=$lr\"; done\nexit 0\n{submit} --workload old {train} steps=1\"\n"
    );
    let (_, ran, manifest) = import(&[("run.sh", &script)], "run.sh");
    let job = json!({
        "model": "${{ vars.argument-2 }}", "size": 1, "steps": 100, "seed": "${{ vars.seed }}", "data": "gs://b/${{ vars.date }}",
        "base_output_directory": "gs://b/o-${{ vars.date }}",
    });
    assert_eq!(manifest["run"]["job"]["maxtext"], job);
    assert_eq!(["b", "b-2"].map(|name| manifest["run"][name]["maxtext"]["rate"].clone()), [1, 2]);
    assert_eq!(manifest["run"].as_object().unwrap().len(), 3);
    assert_eq!(ran.stderr.matches("only running this would give").count(), 1, "{}", ran.stderr);
    ran.says(&["run.sh:8: not imported: after `exit`"]);
}

const SUBMIT: &str =
    "xpk workload create --cluster c --project p --zone us-east5-b --tpu-type v6e-8 --docker-image example.invalid/i";

#[test]
fn an_address_with_a_user_or_a_variable_is_printed_as_it_is_written() {
    let command = "git clone https://bob@example.invalid/y.git https://oauth2:$TOKEN@example.invalid/x.git";
    let (project, ran, manifest) =
        import(&[("run.sh", &format!("{SUBMIT} --workload w --command '{command}'"))], "run.sh");
    assert_eq!(manifest["run"]["w"]["command"], command);
    assert_eq!(manifest["project"]["name"], "w");
    project.mxb("import run.sh --out file.toml").ok();
    assert_eq!(project.read("file.toml"), ran.stdout);
    assert_eq!(project.mxb("import run.sh --out -").ok().stdout, ran.stdout);
    assert_eq!(project.mxb("import run.sh --json").ok().json()["manifest"], ran.stdout);
    assert!(container(&project, "")["args"].as_array().unwrap().contains(&json!(command)));
    project.mxb("import run.sh --out file.toml").exits(1).says(&["already exists"]);
    project.mxb("import run.sh --out maxtext.local.toml").exits(2).says(&["values of vars"]);
}

#[test]
fn a_token_in_an_address_becomes_a_secret_that_gives_the_run_the_same_address() {
    let github = format!("ghp_leak{}", "x".repeat(32));
    let script = format!(
        "PW=leak-1\nfrobnicate https://me:leak-2@example.invalid\nNOTE=<note> # as in https://me:leak-3@example.invalid\n\
         {SUBMIT} --workload a --env INDEX=https://me:leak-4@example.invalid/simple --command \"echo https://me:$PW@h.invalid/a \
         'x https://you:leak-5@h.invalid/b' https://{github}@h.invalid/c https://me:$PAT@h.invalid/d 'https://h.invalid/e?access_token=leak-6' \\$INDEX\"\n\
         {SUBMIT} --workload b --command \"python3 -m MaxText.train a=$NOTE hf_access_token=leak-7 hf_path=https://me:leak-8@h.invalid/f\"\n"
    );
    let (mut project, ran, manifest) = import(&[("run.sh", &script)], "run.sh");
    project.mxb("import run.sh --out file.toml").ok();
    assert_eq!(project.read("file.toml"), ran.stdout);
    assert!(!format!("{ran:?}").contains("leak"), "{ran:?}");
    ran.says(&["set the variable H_INVALID_PASSWORD_2 to the token in https://you:$H_INVALID_PASSWORD_2@"]);
    let expected = json!({ "M_HF_ACCESS_TOKEN": { "env": "HF_ACCESS_TOKEN" }, "M_HF_PATH": { "env": "HF_PATH" } });
    assert_eq!(manifest["run"]["b"]["secrets"], expected);

    let mut run = manifest["run"]["a"].clone();
    run.as_object_mut().unwrap().retain(|key, _| key == "command" || key == "secrets");
    project.write("maxtext.toml", toml::to_string(&json!({ "run": { "a": run } })).unwrap());
    project.edit("echo ", "echo >seen ");
    let names = ["H_INVALID_PASSWORD", "H_INVALID_PASSWORD_2", "GITHUB_TOKEN", "PAT", "ACCESS_TOKEN", "INDEX"];
    for (number, name) in names.into_iter().enumerate() {
        project.set_env(name, number.to_string());
    }
    project.mxb("apply").ok();
    assert_eq!(
        project.read("seen"),
        "https://me:0@h.invalid/a x https://you:1@h.invalid/b https://2@h.invalid/c https://me:3@h.invalid/d \
         https://h.invalid/e?access_token=4 5\n"
    );
}

#[test]
fn a_tokenizers_tokens_stay_and_each_value_that_is_left_out_has_a_note() {
    let script = format!(
        "export HF_TOKEN=leak-1\n{SUBMIT} --workload a --env EOS_TOKEN='<|endoftext|>' --env DB_PASSWORD=leak-2 \
         --command \"curl -u me:leak12345678 h.invalid && curl -u you:leak h.invalid && \
         curl -H 'Authorization: Bearer leak12345' h.invalid && python3 x.py --eos_token=endoftext --pad_token '<pad>'\"\n"
    );
    let (_, ran, manifest) = import(&[("run.sh", &script)], "run.sh");
    assert!(!format!("{ran:?}").contains("leak"), "{ran:?}");
    let run = &manifest["run"]["a"];
    assert_eq!(run["env"], json!({ "EOS_TOKEN": "<|endoftext|>" }));
    assert!(run["command"].as_str().unwrap().ends_with("--eos_token=endoftext --pad_token '<pad>'"), "{run}");
    let secrets: Vec<&String> = run["secrets"].as_object().unwrap().keys().collect();
    assert_eq!(secrets, ["DB_PASSWORD", "CURL_PASSWORD", "CURL_PASSWORD_2", "AUTH_TOKEN"]);
    let ran = ran.says(&["run.sh:1:", "the value of HF_TOKEN is taken for a token"]);
    for secret in secrets {
        assert!(ran.stderr.contains(&format!("set the variable {secret} to")), "{}", ran.stderr);
    }
}
