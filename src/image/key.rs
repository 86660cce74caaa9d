//! Everything that decides an image's bytes. Where it is published is no part of that.

use super::{annotations, pinned};
use crate::digest::{Digest, Fields};
use crate::error::Result;
use crate::manifest::NodeId;
use crate::manifest::spec::{Base, Dockerfile, ImageSpec, Origin};
use crate::project::{Known, Project};
use crate::python::Modules;
use crate::source::archive;
use crate::text;

/// Changes whenever the same fields would give other bytes.
pub const KEY_VERSION: &str = "image/1";

/// A setting at its default adds no field, since runs are known by these too.
pub fn fields(project: &Project<'_>, id: &NodeId, known: &mut Known<'_>) -> Result<Fields> {
    let (spec, mut fields) = (project.manifest.image(id)?, Fields::new());
    fields
        .set("platform", spec.platform())
        .set_some("workdir", spec.workdir.as_ref())
        .set_some("user", spec.user.as_ref());
    match &*spec.base {
        Base::Scratch => _ = fields.set("base", "scratch"),
        Base::Debian(release) => _ = fields.set("base", format!("Debian {release}")),
        Base::Registry(_) | Base::Engine(_) => {
            _ = fields.set_content(if spec.prebuilt { "ref" } else { "base" }, "", pinned::base_digest(project, id)?)
        }
        Base::Image(parent) => known.add(&mut fields, "base", parent),
        Base::Dockerfile(dockerfile) => _ = fields.extend(dockerfile_fields(project, spec, dockerfile, known)?),
    }
    for (group, deb) in project.lock.image.get(id.name.as_str()).iter().flat_map(|locked| locked.debs()) {
        fields.set_content(format!("{group}/apt {}", deb.name), &deb.version, deb.hash);
    }
    fields
        .set_some("apt-scripts", spec.apt_scripts.then_some(true))
        .set_some("bytecode", spec.bytecode.filter(|is_on| *is_on));
    if let Some(wheels) = &spec.wheels {
        let wheels = project.wheels(wheels)?;
        fields.extend(wheels.fields());
        fields.set_some("precompiled/bytecode", wheels.modules(spec.bytecode).and_then(Modules::list));
        fields.set_some("stripped/debug-info", wheels.is_stripped().then_some(false));
        fields.set_some("debug-info", wheels.asks_for_debug_info().then_some(true));
        fields.set_list("editable", wheels.editable().iter().map(|source| &source.name));
    }
    for (position, copy) in spec.copy.iter().enumerate() {
        let slash = if copy.into_folder && copy.to != "/" { "/" } else { "" };
        let from = if copy.from.is_empty() { String::new() } else { format!(" {:?}", copy.from) };
        fields.set(format!("copy[{position}]"), format!("{}{from} to {}{slash}", copy.source, copy.to));
        // The tree of a single file has no name, but the image may take the file's own.
        let name = match &*project.manifest.source(&copy.source)?.origin {
            Origin::Path(path) if path.is_file() => path.file_name().map(|name| name.display().to_string()),
            Origin::Url { url, .. } => Some(archive::file_name(url)),
            _ => None,
        };
        fields.set_some(format!("copy[{position}].name"), name.filter(|_| copy.into_folder));
        known.add(&mut fields, &copy.source.to_string(), &copy.source);
    }
    for (path, target) in &spec.links {
        fields.set(format!("link/links.{path}"), &target.value);
    }
    for (position, step) in spec.steps.iter().enumerate() {
        fields.set_list(format!("steps[{position}]"), &step.arguments);
    }
    for (name, value) in annotations::of_source(project, spec)? {
        fields.set(format!("annotation/{}", name.rsplit('.').next().unwrap_or(name)), value);
    }
    for (name, value) in &spec.env {
        fields.set(format!("env/env.{name}"), value);
    }
    for (name, value) in &spec.labels {
        fields.set(format!("label/labels.{name}"), value);
    }
    for (name, arguments) in [("entrypoint", &spec.entrypoint), ("cmd", &spec.cmd)] {
        fields.set_some(name, arguments.as_ref().map(|arguments| serde_json::Value::from(arguments.clone())));
    }
    Ok(fields)
}

pub(super) fn dockerfile_fields(
    project: &Project<'_>,
    spec: &ImageSpec,
    dockerfile: &Dockerfile,
    known: &mut Known<'_>,
) -> Result<Fields> {
    let mut fields = Fields::new();
    fields.set("platform", spec.platform()).set_some("base.target", dockerfile.target.as_ref());
    for (name, value) in &dockerfile.arguments {
        fields.set(format!("argument/base.args.{name}"), value);
    }
    let source = dockerfile.source.as_ref().map(|id| project.source(id)).transpose()?;
    dockerfile.source.iter().for_each(|id| known.add(&mut fields, "base.source", id));
    // .dockerignore may leave the Dockerfile out of its source, so it is hashed by itself.
    let content = match source.filter(|source| !source.is_local()) {
        Some(source) => source.origin_fields().key("dockerfile/1"),
        None => Digest::of(read_dockerfile(project, spec, dockerfile)?),
    };
    fields.set_content("base.dockerfile", &dockerfile.path, content);
    Ok(fields)
}

/// The parts of an image, and of those below it, that can give other bytes when they are built again.
pub fn irreproducible(project: &Project<'_>, id: &NodeId) -> Result<Vec<String>> {
    let mut parts = Vec::new();
    for spec in project.manifest.image_stack(id)? {
        parts.extend(matches!(*spec.base, Base::Dockerfile(_)).then(|| "its Dockerfile".to_owned()));
        parts.extend((spec.apt_scripts && !spec.apt.is_empty()).then(|| "apt's scripts".to_owned()));
        if let Some(wheels) = spec.wheels.as_ref().map(|wheels| project.wheels(wheels)).transpose()? {
            let unlocked = wheels.locked.packages.iter().filter(|package| package.wheel().is_none());
            parts.extend(unlocked.map(|package| format!("the build of {}", package.name)));
            if wheels.modules(spec.bytecode).is_some() && !wheels.has_own_compiler() {
                parts.push("its bytecode".to_owned());
            }
        }
        parts.extend((!spec.steps.is_empty()).then(|| "its steps".to_owned()));
    }
    parts.dedup();
    Ok(parts)
}

pub fn read_dockerfile(project: &Project<'_>, spec: &ImageSpec, dockerfile: &Dockerfile) -> Result<String> {
    let path = match &dockerfile.source {
        Some(source) => project.source(source)?.root()?.join(&dockerfile.path),
        None => spec.base.place.resolve(&dockerfile.path),
    };
    text::read(&path).map_err(|error| {
        error.at(&spec.base.place).or_help("the path is inside `source`, or else relative to the manifest")
    })
}
