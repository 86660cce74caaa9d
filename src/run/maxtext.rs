//! The command line of a job's `maxtext` table: where to look for MaxText, on this machine and in a container.

use std::path::Path;

use indexmap::IndexMap;

use super::OUTPUT;
use super::environment::Environment;
use super::job::Job;
use super::launch::Call;
use super::path_map::{self, PathMap};
use super::variables::Variables;
use crate::error;
use crate::error::Result;
use crate::image::copies::{self, Copies};
use crate::manifest::spec::MaxText;
use crate::manifest::{Kind, NodeId, editable};
use crate::maxtext::DISTRIBUTION;
use crate::maxtext::layout::{self, Choice, Layout, Trainer};
use crate::maxtext::settings::{self, Implied};
use crate::project::{Known, Project};

/// What a call without a container finds around it.
pub struct Surroundings<'a> {
    /// Absent if MaxText is to be looked for when it starts.
    pub layout: Option<&'a Layout>,
    pub mapped: &'a PathMap,
    pub folder: &'a Path,
    pub variables: &'a Variables,
    pub exists: &'a dyn Fn(&Path) -> bool,
}

/// The command line of a call on this machine.
pub fn on_host(job: &Job<'_>, call: &MaxText, environment: &Environment, output: &Path) -> Result<Call> {
    let Some(layout) = environment.maxtext() else {
        return Err(error!("MaxText is in neither the wheels nor the sources of this run")
            .help("add \"maxtext[tpu]\" to `requirements`, or copy a MaxText checkout into the image"));
    };
    let Environment { mapped, folder, variables, .. } = environment;
    let around = Surroundings { layout: Some(&layout), mapped, folder, variables, exists: &Path::exists };
    without_container(job, call, &around, &output.display().to_string())
}

pub fn without_container(job: &Job<'_>, call: &MaxText, around: &Surroundings<'_>, output: &str) -> Result<Call> {
    let mut variables = Variables::new();
    // This keeps a folder named `maxtext` beside the manifest from shadowing the locked one.
    if around.layout.is_some_and(|layout| layout.is_module) && !around.variables.contains_key("PYTHONSAFEPATH") {
        variables.insert("PYTHONSAFEPATH".to_owned(), "1".to_owned());
    }

    let mut call = call.clone();
    for value in call.settings.values_mut() {
        *value = path_map::translate(around.mapped, value);
    }
    make_absolute(&mut call, around.folder);
    if let Some(config) = &mut call.config {
        config.value = find_config(&config.value, around);
    }
    let mut arguments = vec!["python".to_owned()];
    match around.layout {
        Some(layout) => arguments.extend(layout.start(choice_of(&call))?),
        None => arguments.extend(layout::start_unseen(choice_of(&call))),
    }
    arguments.extend(settings_of(job, &call, output));
    Ok(Call { arguments, variables })
}

/// Orbax refuses a relative path to checkpoints, so each is taken from the run's working `folder`.
fn make_absolute(call: &mut MaxText, folder: &Path) {
    for key in settings::CHECKPOINT_PATHS {
        if let Some(value) = call.settings.get_mut(key)
            && settings::is_relative_path(value)
        {
            *value = folder.join(&value).display().to_string();
        }
    }
}

fn find_config(written: &str, around: &Surroundings<'_>) -> String {
    let config = path_map::translate(around.mapped, written);
    if (around.exists)(&around.folder.join(&config)) {
        return config;
    }
    // A config that is named as from the image's working folder is inside the checkout.
    for folder in around.layout.iter().flat_map(|layout| Path::new(&layout.root).ancestors().take(2)) {
        let path = folder.join(&config);
        if (around.exists)(&path) {
            return path.display().to_string();
        }
    }
    config
}

/// The MaxText among the files that the job's image copies, and whether Python finds it without help.
fn copied(job: &Job<'_>, copies: &Copies) -> Option<(Layout, bool)> {
    let mut importable: Vec<String> = job.workdir().into_iter().collect();
    importable.extend(job.variable("PYTHONPATH").unwrap_or("").split(':').map(str::to_owned));
    importable.retain(|root| root.starts_with('/'));
    let mut roots = importable.clone();
    for folder in &copies.roots {
        roots.extend(layout::roots_in(&format!("/{folder}")));
    }
    let layout = Layout::find(&roots, |path| copies.files.get(&path[1..]).map(|file| file.path.clone()))?;
    let is_importable = importable.contains(&layout.root);
    Some((layout, is_importable))
}

/// Whether the job's wheels install MaxText.
pub fn has_wheel(project: &Project<'_>, job: &Job<'_>) -> bool {
    let wheels = job.wheels().and_then(|wheels| project.wheels(wheels).ok());
    wheels.is_some_and(|wheels| wheels.locked.package(DISTRIBUTION).is_some() && !wheels.is_editable(DISTRIBUTION))
}

fn holds_maxtext(project: &Project<'_>, source: &NodeId, known: &Known<'_>) -> bool {
    let identity = (known.identities)(source);
    let Some((_, tree)) = identity.and_then(|identity| project.source_tree(source, &identity.output).ok()) else {
        return false;
    };
    let has = |root: &str, path: &str| tree.entries.contains_key(format!("{root}/{path}").trim_start_matches('/'));
    Trainer::find(&layout::roots_in(""), has).is_some()
}

/// The first source in the job's `needs` that is known to hold MaxText.
pub fn needed_checkout<'a>(project: &Project<'_>, job: &Job<'a>, known: &Known<'_>) -> Option<&'a NodeId> {
    let mut sources = job.manifest.node(job.id).needs.iter().filter(|need| need.kind == Kind::Source);
    sources.find(|source| holds_maxtext(project, source, known))
}

/// The folder of a MaxText that the job's image copies, and that Python finds only because `mxb` puts it on the path.
pub fn copied_checkout(project: &Project<'_>, job: &Job<'_>, known: &Known<'_>) -> Option<String> {
    let mut sources = job.images.iter().flat_map(|image| &image.copy).map(|copy| &copy.source);
    // To gather the copies takes far longer than this.
    if !sources.any(|source| holds_maxtext(project, source, known)) {
        return None;
    }
    let (layout, is_importable) = copied(job, &copies::gather(project, &job.images, known).ok()?)?;
    (!is_importable).then_some(layout.root)
}

/// The `PYTHONPATH` with which every program in the job's image imports the MaxText that it copies, if one is needed.
/// It takes the place of the base's, so a command gets it only where that would import another MaxText.
pub fn search_path_in_container(project: &Project<'_>, job: &Job<'_>, copies: &Copies) -> Option<String> {
    let (layout, is_importable) = copied(job, copies)?;
    let is_editable = !has_wheel(project, job) && Path::new(&layout.root).starts_with(editable::FOLDER_IN_IMAGE);
    let is_needed = job.spec.maxtext().next().is_some() || has_wheel(project, job) || job.has_bare_base();
    if is_importable || is_editable || !is_needed {
        return None;
    }
    Some(layout.search_path(job.variable("PYTHONPATH")))
}

/// Refuses a job that would run a checkout in its `needs` on `local`, and MaxText's wheel in a container.
pub fn require_same_code(project: &Project<'_>, job: &Job<'_>, known: &Known<'_>, copies: &Copies) -> Result<()> {
    let Some(wheels) = job.wheels().filter(|_| has_wheel(project, job)) else { return Ok(()) };
    let Some(source) = needed_checkout(project, job, known) else { return Ok(()) };
    let are_copies_known = !copies.roots.is_empty() || job.images.iter().all(|image| image.copy.is_empty());
    let mut on_path = job.variable("PYTHONPATH").unwrap_or("").split(':').map(str::to_owned).chain(job.workdir());
    if !are_copies_known || copied(job, copies).is_some() || on_path.any(|folder| job.mount_of(&folder).is_some()) {
        return Ok(());
    }
    let error = error!("{source} holds MaxText, but on `{}` the run would import the wheel", *job.spec.cluster);
    let help = format!("name the source `{DISTRIBUTION}`, and add `editable = [\"{DISTRIBUTION}\"]` to `[{wheels}]`");
    Err(error.at(&job.manifest.node(job.id).place).help(help))
}

/// The command line of a call in the job's image, which holds `copies`.
pub fn in_container(project: &Project<'_>, job: &Job<'_>, call: &MaxText, copies: &Copies) -> Result<Call> {
    let workdir = job.workdir();
    let variables = Variables::new();
    let mut arguments = vec!["python3".to_owned()];
    if let Some((mut layout, _)) = copied(job, copies) {
        if let Some(workdir) = &workdir
            && let Some(config) = &layout.config
            && let Some(relative) = config.strip_prefix(&format!("{}/", workdir.trim_end_matches('/')))
        {
            layout.config = Some(relative.to_owned());
        }
        arguments.extend(layout.start(choice_of(call))?);
    } else if let Some(layout) = locked_wheel(project, job) {
        arguments.extend(layout.start(choice_of(call))?);
    } else {
        arguments.extend(layout::start_unseen(choice_of(call)));
    }
    let mut call = call.clone();
    if let Some(workdir) = workdir.as_deref().or(job.has_bare_base().then_some("/")) {
        make_absolute(&mut call, Path::new(workdir));
    }
    arguments.extend(settings_of(job, &call, OUTPUT));
    Ok(Call { arguments, variables })
}

/// The layout of the MaxText among an image's wheels, if the lock alone tells it.
fn locked_wheel(project: &Project<'_>, job: &Job<'_>) -> Option<Layout> {
    job.images
        .iter()
        .filter_map(|image| project.lock.wheels.get(image.wheels.as_ref()?.name.as_str()))
        .flat_map(|locked| &locked.packages)
        .filter(|package| package.name == DISTRIBUTION)
        .find_map(|package| Layout::of_wheel(&package.version))
}

fn choice_of(call: &MaxText) -> Choice<'_> {
    Choice { module: call.module.as_deref().map(String::as_str), config: call.config.as_deref().map(String::as_str) }
}

fn settings_of(job: &Job<'_>, call: &MaxText, output: &str) -> Vec<String> {
    arguments(job, &call.settings, call.module.as_deref().map_or("", String::as_str), output)
}

/// The `given` settings of a call of `module`, and those that its job implies.
pub fn arguments(job: &Job<'_>, given: &IndexMap<String, String>, module: &str, output: &str) -> Vec<String> {
    let implied = Implied {
        name: &job.id.name,
        output,
        hardware: job.hardware(),
        hosts: job.hosts(),
        is_on_cluster: job.is_on_kubernetes(),
        pathways: job.pathways().map(|pathways| settings::Pathways {
            is_elastic: pathways.elastic_slices > 0,
            has_persistence: job.variable(settings::PERSISTENCE) == Some("1"),
            devices_per_host: job.accelerator().map_or(0, |own| own.chips_per_host * own.devices_per_chip),
        }),
        module,
    };
    settings::arguments(given, &implied, |name| job.variable(name).is_some())
}
