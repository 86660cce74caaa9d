//! Lays packages over a file system, and records them as dpkg would.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

use md5::{Digest as _, Md5};

use super::control::{self, STATUS_FILE};
use super::deb::Unpacked;
use super::effects;
use crate::base::error::{Context, Result};
use crate::base::text;
use crate::lockfile::Deb;
use crate::rootfs::{Changes, Item, Node, RootFs};
use crate::session::Session;

const INFO: &str = "var/lib/dpkg/info";

/// The changes that install `debs`, which have been fetched. Files are kept in `scratch` until the layer is written.
pub fn install<'a>(session: &'a Session<'_>, root: RootFs, debs: &[Deb], scratch: &Path) -> Result<Changes<'a>> {
    let packages = session.cpu.map(debs, |deb| {
        let _permit = session.cpu.acquire()?;
        session.store.verify(&deb.hash)?;
        Unpacked::read(session.store.open(&deb.hash)?, &scratch.join(deb.hash.hex()))
            .context(|| format!("cannot unpack {}", deb.file))
    })?;
    let is_new = root.nodes.is_empty();
    let mut changes = Changes::new(&session.store, root);
    if is_new {
        effects::merge_usr(&mut changes, debs);
    }
    let old = changes.text(STATUS_FILE).unwrap_or_default();
    let name_of =
        |stanza: &str| stanza.lines().find_map(|line| line.strip_prefix("Package:")).unwrap_or("").trim().to_owned();
    let mut status: Vec<(String, String)> =
        control::stanzas(&old).map(|stanza| (name_of(stanza), stanza.to_owned())).collect();
    status.retain(|(name, _)| debs.iter().all(|deb| deb.name != *name));
    let diversions = changes.text("var/lib/dpkg/diversions").unwrap_or_default();
    let diversions: Vec<&str> = diversions.lines().collect();
    let diversions: HashMap<&str, (&str, &str)> =
        diversions.as_chunks().0.iter().map(|[from, to, owner]| (&from[1..], (&to[1..], *owner))).collect();
    let shipped: BTreeSet<String> =
        packages.iter().flat_map(|package| &package.items).map(|(path, _)| changes.root.place(path)).collect();
    debs.iter().for_each(|deb| remove_old_version(&mut changes, deb, &shipped));
    // Symlinks go first, so that another package's files are placed through them.
    for (path, item) in
        packages.iter().flat_map(|package| &package.items).filter(|(_, item)| matches!(item, Item::Symlink(_)))
    {
        if !changes.root.is_folder(path) && !diversions.contains_key(path.as_str()) {
            changes.put(path, item.clone());
        }
    }
    for (deb, package) in debs.iter().zip(&packages) {
        let conffiles: Vec<String> = package
            .text("conffiles")
            .lines()
            .filter(|line| line.starts_with('/'))
            .map(|line| line.trim()[1..].to_owned())
            .collect();
        for (path, item) in &package.items {
            let target = diversions
                .get(path.as_str())
                .filter(|(_, owner)| *owner != deb.name)
                .map_or(path.as_str(), |(to, _)| to);
            // As in dpkg, a folder and a symlink to one never replace each other, and the base's own settings stay.
            let stays = match item {
                Item::File(..) => {
                    !is_new && conffiles.contains(path) && changes.root.nodes.contains_key(&changes.root.place(path))
                }
                _ => {
                    changes.root.is_folder(target)
                        || matches!(
                            (item, changes.root.nodes.get(&changes.root.place(target))),
                            (Item::Folder(_), Some(Node::Symlink(_)))
                        )
                }
            };
            if !stays {
                changes.put(target, item.clone());
            }
        }
        status.push((deb.name.clone(), record(&mut changes, deb, package, &conffiles).context(|| deb.file.clone())?));
    }
    status.sort();
    changes.write(STATUS_FILE, status.iter().map(|(_, stanza)| format!("{stanza}\n\n")).collect::<String>(), false);
    let skipped = effects::reproduce(&mut changes, debs, &packages, is_new);
    if !is_new && !skipped.is_empty() {
        session.reporter.note(format!(
            "the install scripts of {} are not run; if one matters, set `apt-scripts = true`",
            text::list(&skipped, 8)
        ));
    }
    Ok(changes)
}

/// Deletes what the base's version of a package has and no new package does.
fn remove_old_version(changes: &mut Changes<'_>, deb: &Deb, shipped: &BTreeSet<String>) {
    let stems = [deb.name.clone(), format!("{}:{}", deb.name, deb.architecture)];
    let lists: String = stems.iter().filter_map(|stem| changes.text(&format!("{INFO}/{stem}.list"))).collect();
    let own = |path: &&String| {
        path[INFO.len() + 1..].rsplit_once('.').is_some_and(|(stem, _)| stems.iter().any(|own| own == stem))
    };
    let records: Vec<String> = changes.root.below(INFO).map(|(path, _)| path).filter(own).cloned().collect();
    let files: Vec<String> = lists
        .lines()
        .filter(|path| !path.starts_with("/etc/") && !changes.root.is_folder(path))
        .map(|path| changes.root.place(path.trim_matches('/')))
        .collect();
    files.iter().filter(|path| !shipped.contains(*path)).chain(&records).for_each(|path| changes.remove(path));
}

/// Writes a package's files in dpkg's database, and returns its stanza of the status file.
fn record(changes: &mut Changes<'_>, deb: &Deb, package: &Unpacked, conffiles: &[String]) -> Result<String> {
    let control = package.text("control");
    let stanza = control::stanzas(&control).next().unwrap_or("");
    let stem = if control::paragraph(stanza)?.get("Multi-Arch") == Some("same") {
        format!("{}:{}", deb.name, deb.architecture)
    } else {
        deb.name.clone()
    };
    let list: String = package.items.iter().map(|(path, _)| format!("/{path}\n")).collect();
    changes.write(&format!("{INFO}/{stem}.list"), format!("/.\n{list}"), false);
    for (name, (bytes, executable)) in
        package.control.iter().filter(|(name, _)| *name != "control" && !name.contains('/'))
    {
        changes.write(&format!("{INFO}/{stem}.{name}"), bytes.clone(), *executable);
    }
    for line in package.text("triggers").lines() {
        if let [kind @ ("interest" | "interest-await" | "interest-noawait"), name] =
            line.split_whitespace().collect::<Vec<_>>()[..]
        {
            let owner = format!("{stem}{}", if kind.ends_with("noawait") { "/noawait" } else { "" });
            let (file, line) = if name.contains('/') { ("File", format!("{name} {owner}")) } else { (name, owner) };
            changes.append_line(&format!("var/lib/dpkg/triggers/{file}"), &line);
        }
    }
    let files: BTreeMap<&String, &Item> = package.items.iter().map(|(path, item)| (path, item)).collect();
    let mut hashes = String::new();
    for path in conffiles {
        if let Some(Item::File(_, content)) = files.get(path) {
            hashes += &format!("\n /{path} {}", hex::encode(Md5::digest(content.read()?)));
        }
    }
    let fields: String = stanza
        .lines()
        .filter(|line| !line.starts_with("Package:") && !line.starts_with("Status:"))
        .map(|line| format!("\n{line}"))
        .collect();
    Ok(format!(
        "Package: {}\nStatus: install ok installed{fields}{}{hashes}",
        deb.name,
        if hashes.is_empty() { "" } else { "\nConffiles:" }
    ))
}
