//! Writes an image as an OCI layout, with the `manifest.json` that `docker load` wants beside it.

use std::io::Write;
use std::path::Path;

use oci_spec::image::{ANNOTATION_REF_NAME, MediaType};
use serde_json::{Value, json};

use super::base;
use super::stored::{self, Stored};
use crate::base::digest::{Digest, Hashing};
use crate::base::error::{Context, Result};
use crate::base::process;
use crate::error;
use crate::manifest::NodeId;
use crate::project::Project;
use crate::store::{Blob, Store, files};

/// Fails unless `folder` is absent, empty or a layout, so that nothing of the user's is overwritten.
pub fn check_target(folder: &Path) -> Result<()> {
    let is_free = !folder.exists()
        || folder.join("oci-layout").is_file()
        || folder.read_dir().is_ok_and(|mut entries| entries.next().is_none());
    if is_free {
        Ok(())
    } else {
        Err(error!("{} exists, and is not an OCI layout", folder.display()).help("name a new or empty folder"))
    }
}

/// Adds the image to the layout in `folder`, under its node's name. Other images there are kept.
pub fn write_layout(project: &Project<'_>, id: &NodeId, digest: &Digest, folder: &Path) -> Result<()> {
    let (session, store) = (project.session, &project.session.store);
    check_target(folder)?;
    base::fetch_layers(project, id)?;
    let (image, config) = (Stored::load(store, digest)?, stored::config_blob(store, digest)?);
    let manifest =
        store.find(*digest).ok_or_else(|| error!("{digest} has left the cache").help("run the command again"))?;
    let blobs: Vec<Blob> = image.blobs().chain([config, manifest]).collect();
    let progress = session.reporter.progress(
        "Exporting",
        format!("{id} to {}", folder.display()),
        Some(blobs.iter().map(|blob| blob.size).sum()),
    );
    files::write(&folder.join("oci-layout"), br#"{"imageLayoutVersion":"1.0.0"}"#)?;
    let inside = |blob: Blob| format!("blobs/sha256/{}", blob.digest.hex());
    session
        .cpu
        .map(&blobs, |blob| copy(store, blob, &folder.join(inside(*blob))).map(|()| progress.advance(blob.size)))?;

    let mut entry = stored::descriptor(&MediaType::ImageManifest, manifest);
    entry["annotations"] = json!({ ANNOTATION_REF_NAME: id.name });
    entry["platform"] = json!({ "os": "linux", "architecture": project.manifest.image(id)?.platform().architecture() });
    let earlier = |name: &str| files::read_json::<Value>(&folder.join(name)).unwrap_or_default();
    let with = |list: &Value, is_same: &dyn Fn(&Value) -> bool, entry: Value| -> Value {
        list.as_array().into_iter().flatten().filter(|old| !is_same(old)).cloned().chain([entry]).collect()
    };
    let tags = json!([format!("{}:latest", id.name.to_lowercase())]);
    let docker =
        json!({ "Config": inside(config), "RepoTags": tags, "Layers": image.blobs().map(inside).collect::<Vec<_>>() });
    files::write(
        &folder.join("manifest.json"),
        &stored::canonical(with(&earlier("manifest.json"), &|old| old["RepoTags"] == tags, docker)),
    )?;
    let manifests =
        with(&earlier("index.json")["manifests"], &|old| old["annotations"][ANNOTATION_REF_NAME] == id.name, entry);
    files::write(
        &folder.join("index.json"),
        &stored::canonical(json!({ "schemaVersion": 2, "mediaType": MediaType::ImageIndex, "manifests": manifests })),
    )
}

fn copy(store: &Store, blob: &Blob, target: &Path) -> Result<()> {
    process::check_interrupt()?;
    if Digest::of_file(target).is_ok_and(|(digest, _)| digest == blob.digest) {
        return Ok(());
    }
    let partial = target.with_extension(format!("{}.partial", std::process::id()));
    let mut output = Hashing::new(files::create(&partial, false)?);
    let copied = output.drain(store.open(&blob.digest)?).and_then(|_| output.flush()).on_path("write", target);
    let result = copied.and_then(|()| match output.finish().0 == blob.digest {
        true => std::fs::rename(&partial, target).on_path("write", target),
        false => store.verify(&blob.digest).and(Err(error!("{} changed while it was copied", blob.digest))),
    });
    let _ = std::fs::remove_file(partial);
    result
}
