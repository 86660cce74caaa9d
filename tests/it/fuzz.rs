//! Seeded inputs: damaged copies of real files for the parsers, and random ones for what must not change.

use zip::write::SimpleFileOptions;

use crate::images::{export, prose};
use crate::support::{Dice, Project, Wheel, repository_path};

const PIECES: [&str; 24] = [
    "\"",
    "'",
    "\\",
    "\n",
    "[",
    "]]",
    "{",
    "}",
    "${{",
    "${{ vars.",
    "$(",
    "`",
    "=",
    "#",
    "é",
    "\u{0}",
    "\u{E000}",
    "-1",
    "99999999999999999999",
    " ",
    "..",
    ";",
    "<",
    "@",
];

fn mutate(sample: &[u8], dice: &mut Dice) -> Vec<u8> {
    let mut bytes = sample.to_vec();
    for _ in 0..=dice.below(3) {
        let start = dice.below(bytes.len());
        let end = bytes.len().min(start + dice.below(12));
        let piece = match dice.below(4) {
            0 => sample.iter().skip(dice.below(sample.len())).take(dice.below(40)).copied().collect(),
            1 => Vec::new(),
            _ => PIECES[dice.below(PIECES.len())].into(),
        };
        bytes.splice(start..end, piece);
    }
    bytes
}

/// `MXB_FUZZ_CASES` asks for a longer run.
fn fuzz(project: &Project, file: &str, sample: &[u8], arguments: &str) {
    let (cases, mut dice) = (std::env::var("MXB_FUZZ_CASES").map_or(60, |cases| cases.parse().unwrap()), Dice(0));
    let mut refused = 0;
    for _ in 0..cases {
        let input = mutate(sample, &mut dice);
        project.write(file, &input);
        let ran = project.mxb(arguments);
        let is_clear =
            ran.code == 0 || (ran.code == 1 && ran.stderr.contains("error:") && ran.stderr.contains("help:"));
        assert!(is_clear && !ran.stderr.contains("panicked"), "{}\n{}", String::from_utf8_lossy(&input), ran.stderr);
        refused += usize::from(ran.stderr.contains(file));
    }
    assert!(refused > 0, "nothing was noticed in {file}");
}

fn read(path: &str) -> Vec<u8> {
    std::fs::read(repository_path(path)).unwrap()
}

#[test]
fn a_damaged_manifest_gets_a_clear_error() {
    for sample in ["maxtext.toml.example", "recipes/ironwood-lustre.toml", "tests/format-1/maxtext.toml"] {
        fuzz(&Project::new(""), "maxtext.toml", &read(sample), "graph");
    }
}

#[test]
fn a_damaged_lock_or_requirements_file_gets_a_clear_error() {
    let project = Project::new("");
    fuzz(&project, "a.lock", &read("tests/format-1/lockfiles/maxtext.lock"), "diff a.lock a.lock");
    project.write("maxtext.toml", "wheels.w = { python = '3.12', requirements-files = ['all.txt'] }");
    project.write("more.txt", "lib");
    let sample = "# pins\napp[a,b]>=1.0,<2 ; python_version >= '3.10' \\\n  # why\n-r more.txt\n-c more.txt\nx @ git+https://example.invalid/x.git@v1#subdirectory=y\n";
    fuzz(&project, "all.txt", sample.as_bytes(), "lock --locked --offline");
}

#[test]
fn a_damaged_script_or_page_is_imported_or_refused() {
    let project = Project::new("");
    fuzz(&project, "run.sh", crate::import::SCRIPT.as_bytes(), "import --offline run.sh");
    fuzz(&project, "README.md", crate::import::README.as_bytes(), "import --offline README.md");
}

#[test]
fn no_order_spelling_or_comment_changes_a_key() {
    let mut lines = vec![
        "run.a.command = 'true'",
        "run.a.env.X = 1",
        "run.a.env.Y = 'two'",
        "run.a.debug-logs = true",
        "run.a.xla-flags = ['--xla_a=1']",
        "run.b.extends = 'a'",
        "run.b.needs = ['a']",
        "run.b.matrix.m = [1, 2]",
        "run.b.matrix.n = [3]",
        "run.b.env.Z = '${{ matrix.m }}'",
    ];
    let (project, mut dice) = (Project::new(&lines.join("\n")), Dice(0));
    let expected = project.mxb("plan --json").ok().prints(&["run.b-2-3", "sha256:"]).json();
    for _ in 0..40 {
        lines.sort_by_cached_key(|_| dice.below(100));
        let mut respell = |line: &&str| {
            let line =
                line.replace("-logs", ["-logs", "_logs"][dice.below(2)]).replace('\'', ["'", "\""][dice.below(2)]);
            line + ["\n", "\r\n", " # note\n", "\t\n\n"][dice.below(4)]
        };
        project.write("maxtext.toml", lines.iter().map(&mut respell).collect::<String>());
        assert_eq!(project.mxb("plan --json").ok().json(), expected);
    }
}

#[test]
fn splicing_gives_back_any_entries() {
    let (mut dice, mut wheel) = (Dice(0), Wheel::new("any", "1"));
    for number in 0..300 {
        let part = |dice: &mut Dice| match (dice.below(3), 1 << dice.below(15)) {
            (0, most) => vec![0; dice.below(most)],
            (1, most) => prose(number, dice.below(most)).into(),
            (_, most) => (0..dice.below(most) / 32).map(|_| dice.below(256) as u8).collect(),
        };
        let content: Vec<u8> = (0..dice.below(5)).flat_map(|_| part(&mut dice)).collect();
        let options = SimpleFileOptions::default().compression_level(Some(1 + dice.below(9) as i64));
        wheel.files.push((format!("any/{}{number}", "x".repeat(dice.below(200))), content, options));
    }
    let project = Project::new("wheels.w = { python = '3.12', requirements = ['any'] }\nimage.i.wheels = 'w'");
    project.index.add(wheel.clone());
    let image = export(&project);
    for (path, content, _) in &wheel.files {
        assert!(
            image.file(&format!("opt/python/lib/python3.12/site-packages/{path}")).unwrap().content == *content,
            "{path}"
        );
    }
}

#[test]
fn a_marker_without_end_is_refused_in_a_few_lines() {
    let project = Project::new("wheels.w = { python = '3.12', requirements-files = ['all.txt'] }");
    project.write("all.txt", format!("six; {}python_version > '3'{}", "(".repeat(50_000), ")".repeat(50_000)));
    assert!(project.mxb("lock").exits(1).says(&["all.txt", "limit of 100"]).stderr.len() < 2000);
}
