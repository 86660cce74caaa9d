//! Installing wheels, into an image and on this machine.

use zip::CompressionMethod;
use zip::write::SimpleFileOptions;

use crate::images::{export, prose};
use crate::support::{Project, Wheel};

const SITE: &str = "opt/python/lib/python3.12/site-packages";

fn project(requirements: &str) -> Project {
    Project::new(&format!("[wheels.w]\npython = \"3.12\"\nrequirements = [{requirements}]\n[image.i]\nwheels = \"w\""))
}

#[test]
fn splicing_keeps_every_byte_however_an_entry_is_stored() {
    let mut wheel = Wheel::new("many", "1");
    let sizes = [0, 1, 2, 511, 512, 513, 65_535, 65_536, 70_000]
        .into_iter()
        .chain((0..120).map(|step| step * step * 3 + 5))
        .chain([3 << 20]);
    for (number, size) in sizes.enumerate() {
        let options = match number % 5 {
            0 => SimpleFileOptions::default().compression_method(CompressionMethod::Stored),
            1 => SimpleFileOptions::default().compression_level(Some(1)).large_file(true),
            2 => SimpleFileOptions::default().compression_level(Some(9)),
            _ => SimpleFileOptions::default(),
        };
        wheel.files.push((
            format!("many/{}{number}", "déep-folder/".repeat(number % 30)),
            prose(number as u64, size).into(),
            options,
        ));
    }
    let noise: Vec<u8> =
        (0_u32..40_000).flat_map(|number| <sha2::Sha256 as sha2::Digest>::digest(number.to_le_bytes())).collect();
    let (wheel, project) = (wheel.file("many/noise", noise), project("\"many\""));
    project.index.add(wheel.clone());
    let image = export(&project);
    for (path, content, _) in &wheel.files {
        assert!(image.file(&format!("{SITE}/{path}")).unwrap().content == *content, "{path}");
    }
}

#[test]
fn data_folders_scripts_and_modes_are_installed_alike_in_the_image_and_here() {
    let mut wheel = Wheel::new("tool", "1")
        .file("tool/cli.py", "class App:\n    def main():\n        print('launched')\n")
        .file(
            "tool-1.dist-info/entry_points.txt",
            "[console_scripts]\ntool = tool.cli:App.main [extra]\n[other]\nx = y\n",
        )
        .file("tool-1.data/scripts/plain", "#!python\nimport tool, pure; print('plain', tool.VERSION)\n")
        .file("tool-1.data/scripts/shell", "#!/bin/sh\necho shell\n")
        .file("tool-1.data/purelib/pure.py", "")
        .file("tool-1.data/headers/tool.h", "h")
        .file("tool-1.data/data/share/tool/readme", "r");
    wheel.files.push((
        "tool/run.sh".to_owned(),
        b"#!/bin/sh".into(),
        SimpleFileOptions::default().unix_permissions(0o700),
    ));
    let project = project("\"tool\"");
    project.index.add(wheel);
    let image = export(&project);
    assert!(image.text("opt/python/bin/plain").starts_with("#!/opt/python/bin/python\nimport tool"));
    assert!(image.text("opt/python/bin/tool").starts_with("#!/opt/python/bin/python\n"));
    assert_eq!(
        ["include/python3.12/tool/tool.h", "share/tool/readme"].map(|path| image.text(&format!("opt/python/{path}"))),
        ["h", "r"]
    );
    let modes = ["opt/python/bin/shell", &format!("{SITE}/tool/run.sh"), &format!("{SITE}/pure.py")]
        .map(|path| image.file(path).unwrap().mode);
    assert_eq!(modes, [0o755, 0o755, 0o644]);
    assert!(image.text(&format!("{SITE}/tool-1.dist-info/RECORD")).contains("\n../../../bin/tool,sha256="));
    assert!(image.config["config"]["Env"][0].as_str().unwrap().starts_with("PATH=/opt/python/bin:"));

    let check = "import base64, hashlib, importlib.metadata as m\n\
        for f in m.files('tool'):\n  \
        assert not f.hash or f.hash.value == base64.urlsafe_b64encode(hashlib.sha256(f.read_binary()).digest()).decode().rstrip('='), f\n\
        print(len(m.files('tool')), 'files')";
    project.write("check.py", check);
    project.write("all.sh", "set -e; tool; plain; shell; python check.py");
    project.mxb("exec -- sh all.sh").ok().prints(&["launched\nplain 1\nshell\n14 files"]);
}

#[test]
fn a_path_with_two_owners_has_the_same_winner_in_the_image_and_here() {
    let names = ["a", "b", "c", "d", "e", "f"];
    let project = project(&names.map(|name| format!("{name:?}")).join(","));
    names
        .into_iter()
        .for_each(|name| project.index.add(Wheel::new(name, "1").file("shared.py", format!("print('{name}')"))));
    let winner = project.mxb("exec -- python -m shared").ok().stdout;
    assert_eq!(export(&project).text(&format!("{SITE}/shared.py")), format!("print('{}')", winner.trim()));
}

#[test]
fn a_faulty_wheel_is_refused_by_name() {
    let good = || Wheel::new("bad", "1");
    let mut bad_crc = good().file("bad/data", "payload").bytes();
    let crc = crc32fast::hash(b"payload").to_le_bytes();
    while let Some(at) = bad_crc.windows(4).position(|window| window == crc) {
        bad_crc[at] ^= 1;
    }
    let line = |record: &str| record.lines().next().unwrap().to_owned();
    let other_hash = line(&String::from_utf8_lossy(&record_of(Wheel::new("bad", "2"))));
    let cases = [
        (good().file("../../escape.py", "").bytes(), "unsafe path `../../escape.py`"),
        (good().file("/etc/escape", "").bytes(), "unsafe path `/etc/escape`"),
        (
            good().file("bad-1.dist-info/entry_points.txt", "[console_scripts]\n../x = bad:main").bytes(),
            "unsafe script name",
        ),
        (bad_crc, "`bad/data`"),
        (
            good().bytes_with_record(|record| record.replace(&line(&record), &other_hash)),
            "`bad/__init__.py` does not match its hash in RECORD",
        ),
        (
            good().bytes_with_record(|record| record.replace(&line(&record), "")),
            "`bad/__init__.py` is not in its RECORD",
        ),
        (good().bytes_with_record(|record| record + "bad/gone.py,sha256=x,5\n"), "lists `bad/gone.py`, which it lacks"),
    ];
    let project = project("\"bad\"");
    project.edit("[image.i]", "indexes = [\"local\"]\n[index.local]\nfind-links = \"local\"\n[image.i]");
    for (bytes, cause) in cases {
        project.write("local/bad-1-py3-none-any.whl", bytes);
        project.mxb("apply").exits(1).says(&["bad-1-py3-none-any.whl", cause]);
        project.mxb("exec -- true").exits(1).says(&["bad-1-py3-none-any.whl", cause]);
    }
}

fn record_of(wheel: Wheel) -> Vec<u8> {
    let mut found = Vec::new();
    wheel.bytes_with_record(|record| {
        found = record.clone().into();
        record
    });
    found
}
