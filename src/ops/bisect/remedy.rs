//! What to write into the manifest to get the lock that has passed.

use super::suspects::{Position, Suspects, What};
use crate::lockfile::{Lock, Package};
use crate::manifest::NodeId;
use crate::manifest::spec::DEFAULT_INDEX;

pub struct Remedy {
    pub node: NodeId,
    /// A line of TOML for that node's table, or a comment where no key says it.
    pub line: String,
}

/// `settled` has the positions of the first suspects in `mended`.
pub fn of(suspects: &Suspects<'_>, settled: &[Position], mended: &Lock) -> Vec<Remedy> {
    let mut remedies = Vec::new();
    for (number, suspect) in suspects.all.iter().enumerate() {
        let position = settled.get(number).unwrap_or(&Position::Bad);
        let set = suspect.node.name.as_str();
        let mut add = |line: String| remedies.push(Remedy { node: suspect.node.clone(), line });
        match &suspect.what {
            // One that is no cause may have had to stay behind with one.
            What::Packages(names) => {
                for name in names {
                    let [passed, failed] = [mended, &suspects.project.lock].map(|lock| lock.wheels[set].package(name));
                    let identity = |package: &Package| (package.version.clone(), package.commit.clone());
                    if let Some(passed) = passed.filter(|passed| Some(identity(passed)) != failed.map(identity)) {
                        add(pin(passed, failed));
                    }
                }
            }
            _ if *position == Position::Bad => {}
            What::Interpreter => add(format!("python = \"{}\"", mended.wheels[set].python)),
            What::Commit => add(format!("rev = \"{}\"", suspects.commit(suspect, position))),
            What::Section => add("# No key says this: take its section of the lockfile from the good one.".to_owned()),
        }
    }
    remedies
}

fn pin(passed: &Package, failed: Option<&Package>) -> String {
    let Package { name, version, .. } = passed;
    if let Some(commit) = &passed.commit {
        return format!("# End the address of {name} with @{commit}");
    }
    let was_pinned = failed.is_some_and(|failed| failed.pin.is_some());
    match passed.index.as_deref().filter(|index| was_pinned && *index != DEFAULT_INDEX) {
        Some(index) => format!("pins.{name} = {{ version = \"{version}\", index = \"{index}\" }}"),
        None => format!("pins.{name} = \"{version}\""),
    }
}
