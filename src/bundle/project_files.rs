//! The files of the project itself: the manifest, the lock, and whatever on this machine the two of them name.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::Contents;
use crate::base::error::{Context, Result};
use crate::base::reach::real;
use crate::manifest::spec::{AptKey, Base, Dockerfile, LocalSecret, Origin, Spec};
use crate::manifest::{LOCAL_FILE, NodeId};
use crate::project::Project;
use crate::python::Inputs;
use crate::source::{archive, leaves};
use crate::store::{Blob, Store, files};
use crate::{bail, error};

/// The one folder at the top of the tar.
const TOP: &str = "project";
/// Git runs what is in its folder, and the others would pass for the user's own word or past.
const FORBIDDEN: [&str; 3] = [".git", ".mxb", LOCAL_FILE];

fn of_node(project: &Project<'_>, id: &NodeId) -> Result<Vec<PathBuf>> {
    Ok(match &project.manifest.node(id).spec {
        Spec::Source(spec) if let Origin::Path(path) = &*spec.origin => {
            let (root, tree) = (real(path), project.source(id)?.scan()?);
            let listed =
                tree.entries.into_keys().map(|inner| if inner.is_empty() { root.clone() } else { root.join(inner) });
            let links = path.ancestors().filter(|link| link.is_symlink() && link.starts_with(&project.manifest.folder));
            let links = links.filter_map(|link| Some(real(link.parent()?).join(link.file_name()?)));
            listed.chain(links).chain(Some(root.join(".dockerignore")).filter(|path| path.is_file())).collect()
        }
        Spec::Wheels(spec) => {
            Inputs::local_files(project.python, &project.lock, spec)?.iter().map(|path| real(path)).collect()
        }
        Spec::Image(spec) => {
            let keys = spec.apt_repositories.values().filter_map(|repository| {
                if let AptKey::File(path) = &repository.key { Some(real(path)) } else { None }
            });
            let dockerfile = match &*spec.base {
                Base::Dockerfile(Dockerfile { source: None, path, .. }) => Some(spec.base.place.resolve(path)),
                Base::Dockerfile(Dockerfile { source: Some(source), path, .. }) => {
                    Some(project.source(source)?.root()?.join(path))
                }
                _ => None,
            };
            keys.chain(dockerfile.map(|path| real(&path))).collect()
        }
        _ => Vec::new(),
    })
}

/// Returns the manifest's path in the tar, and the tar. `bundle` is where the bundle goes, which a source may hold.
pub fn pack(project: &Project<'_>, nodes: &[NodeId], bundle: Option<&Path>) -> Result<(String, Blob)> {
    let (manifest, store) = (project.manifest, &project.session.store);
    let mut paths: BTreeSet<PathBuf> = manifest
        .files
        .iter()
        .filter(|path| !path.ends_with(LOCAL_FILE))
        .chain(Some(&manifest.lockfile).filter(|path| path.exists()))
        .map(|path| real(path))
        .collect();
    nodes.iter().try_for_each(|id| of_node(project, id).map(|own| paths.extend(own)))?;
    // What is in the cache comes from a commit, which the bundle has.
    let (cache, bundle) = (real(&store.folder("")), bundle.map(real));
    paths.retain(|path| !path.starts_with(&cache) && Some(path) != bundle.as_ref() && !path.ends_with(LOCAL_FILE));
    refuse_secrets(project, &paths)?;
    let root = manifest
        .folder
        .ancestors()
        .find(|root| paths.iter().all(|path| path.starts_with(root)))
        .unwrap_or(Path::new("/"));
    if root != manifest.folder {
        let outside =
            paths.iter().find(|path| !path.starts_with(&manifest.folder)).map(|path| path.display().to_string());
        project.session.reporter.note(format!(
            "{} is outside the manifest's folder, so the bundle starts at {}",
            outside.unwrap_or_default(),
            root.display()
        ));
    }

    let mut tar = tar::Builder::new(store.writer()?);
    for path in &paths {
        let (inner, mut header) = (path.strip_prefix(root)?, tar::Header::new_gnu());
        require_allowed(inner).map_err(|error| error.help("leave it out of its source"))?;
        let mut append = || {
            let (name, metadata) = (Path::new(TOP).join(inner), path.symlink_metadata()?);
            header.set_mode(if metadata.permissions().mode() & 0o100 == 0 { 0o644 } else { 0o755 });
            header.set_size(if metadata.is_symlink() { 0 } else { metadata.len() });
            header.set_entry_type(if metadata.is_symlink() {
                tar::EntryType::Symlink
            } else {
                tar::EntryType::Regular
            });
            match metadata.is_symlink() {
                true => tar.append_link(&mut header, name, path.read_link()?),
                false => tar.append_data(&mut header, name, std::io::Read::take(File::open(path)?, metadata.len())),
            }
        };
        append().on_path("bundle", path)?;
    }
    Ok((real(&manifest.files[0]).strip_prefix(root)?.display().to_string(), store.commit(tar.into_inner()?)?))
}

fn refuse_secrets(project: &Project<'_>, paths: &BTreeSet<PathBuf>) -> Result<()> {
    let (manifest, help) = (project.manifest, "add it to the `exclude` of the source that holds it");
    for secret in
        manifest.graph.order().iter().filter_map(|id| manifest.run(id).ok()).flat_map(|run| run.secrets.values())
    {
        if matches!(&secret.here, Some(LocalSecret::File(path)) if paths.contains(&real(path))) {
            return Err(error!("this secret would be in the bundle").at(&secret.place).help(help));
        }
    }
    for path in paths.iter().filter(|path| path.ends_with(".env")) {
        project.session.reporter.warn(format!("{} is in the bundle; if it is secret, {help}", path.display()));
    }
    Ok(())
}

fn require_allowed(path: &Path) -> Result<()> {
    match path.iter().any(|part| FORBIDDEN.iter().any(|name| part.eq_ignore_ascii_case(name))) {
        true => Err(error!("a bundle cannot hold `{}`", path.display())),
        false => Ok(()),
    }
}

pub fn unpack(store: &Store, contents: &Contents, folder: &Path) -> Result<()> {
    files::create_parent(folder)?;
    let parent = folder.parent().unwrap_or(Path::new("."));
    let scratch = tempfile::Builder::new().prefix(".mxb-").tempdir_in(parent).on_path("write to", parent)?;
    let staged = real(scratch.path()).join(TOP);
    if !archive::unpack(&store.checked_path(&contents.files.digest)?, &staged)?
        || !staged.join(&contents.manifest).is_file()
    {
        bail!("it lacks its manifest, {}", contents.manifest);
    }
    for entry in walkdir::WalkDir::new(&staged) {
        let entry = entry?;
        let target = entry.path().read_link().ok();
        let inner = entry.path().strip_prefix(&staged)?;
        require_allowed(inner)?;
        // mxb later writes its lock and records by path, and a link would lead those out.
        if target.is_some_and(|target| leaves(&staged, &inner.to_string_lossy(), &target)) {
            bail!("its symlink `{}` leads out of its folder", inner.display());
        }
    }
    std::fs::rename(&staged, folder).on_path("create", folder)
}
