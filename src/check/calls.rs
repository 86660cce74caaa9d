//! The calls of MaxText in a run: its `maxtext` tables, and those inside its commands.

use indexmap::IndexMap;

use super::installed::join;
use crate::error::place::{Place, Placed};
use crate::manifest::spec::{Program, RunSpec, RunStep};
use crate::maxtext::layout::{self, TRAINERS};
use crate::maxtext::settings;
use crate::run::job::Job;
use crate::run::variables;
use crate::shell::{self, Shell, has_hole};

/// These leave every file as it is.
const HARMLESS: [&str; 11] = ["set", "echo", "cd", "date", "ls", "pwd", "sleep", "trap", "ulimit", "cat", "env"];
/// These start the rest of their command line.
const WRAPPERS: [&str; 6] = ["timeout", "stdbuf", "numactl", "nice", "taskset", "uv"];

#[derive(Clone)]
pub enum Entry {
    /// Whichever the locked MaxText has.
    Trainer,
    Module(String),
    Script(String),
}

pub struct Setting {
    pub value: String,
    pub key_place: Place,
    pub value_place: Place,
}

pub struct Call {
    /// Of its table, or of the whole command.
    pub place: Place,
    pub entry: Placed<Entry>,
    pub config: Option<Placed<String>>,
    pub settings: IndexMap<String, Setting>,
    pub variables: IndexMap<String, String>,
    /// Absent if it is not known, or is the manifest's.
    pub folder: Option<String>,
    /// Whether it is a `maxtext` table, whose config `mxb` finds.
    pub is_table: bool,
    /// Whether an argument that is not known may set any key.
    pub is_open: bool,
    /// Whether it is sure to be reached, with the MaxText that is locked.
    pub is_sure: bool,
    /// Whether nothing before it can have written files.
    pub is_first: bool,
    /// Variables that its script sets and never uses. Each may be an argument that lost its backslash.
    pub strays: Vec<String>,
}

impl Entry {
    /// The file, from a folder on Python's path or from the working folder.
    pub fn path(&self) -> Option<String> {
        match self {
            Self::Trainer => None,
            Self::Module(module) => Some(format!("{}.py", module.replace('.', "/"))),
            Self::Script(path) => Some(path.clone()),
        }
    }

    pub fn is_in_maxtext(&self) -> bool {
        self.path().is_none_or(|path| layout::is_in_package(&path))
    }

    /// Other programs may have keys, and a config class, of their own.
    pub fn is_trainer(&self) -> bool {
        self.path().is_none_or(|path| layout::is_trainer(&path) || layout::is_compiler(&path))
    }
}

/// What a Python command line starts, and its arguments.
pub fn entry(words: &[String]) -> Option<(Entry, &[String])> {
    let is_python = |word: &String| {
        let version = word.rsplit('/').next().and_then(|name| name.strip_prefix("python"));
        version.is_some_and(|version| version.chars().all(|c| c.is_ascii_digit() || c == '.'))
    };
    let start =
        words.iter().position(is_python).filter(|start| *start == 0 || WRAPPERS.contains(&words[0].as_str()))?;
    let mut rest = &words[start + 1..];
    while let Some(option) = rest.first().filter(|word| word.starts_with('-') && !matches!(word.as_str(), "-m" | "-c"))
    {
        rest = rest.get(1 + usize::from(matches!(option.as_str(), "-W" | "-X"))..)?;
    }
    match rest {
        [option, module, rest @ ..] if option == "-m" => Some((Entry::Module(module.clone()), rest)),
        [script, rest @ ..] if script.ends_with(".py") => Some((Entry::Script(script.clone()), rest)),
        _ => None,
    }
}

/// Whether a command may put another MaxText in place of the locked one.
fn replaces_maxtext(command: &str) -> bool {
    let has = |word: &str| command.split_whitespace().any(|own| own == word);
    let moves = has("git")
        && ["checkout", "switch", "clone", "pull", "apply", "reset", "merge", "cherry-pick"].into_iter().any(has);
    moves || has("patch") || (has("sed") && has("-i")) || (has("install") && command.to_lowercase().contains("maxtext"))
}

/// Whether a folder that Python searches may hold a MaxText which is not the locked one.
fn may_shadow(job: &Job<'_>, folder: &str) -> bool {
    if has_hole(folder) || job.mount_of(folder).is_some() {
        return true;
    }
    !job.has_container() && TRAINERS.iter().any(|trainer| job.host_folder().join(folder).join(trainer.path).exists())
}

/// What stands for each of the run's references.
pub fn holes(job: &Job<'_>) -> Vec<String> {
    (0..job.spec.references.len()).map(|position| shell::hole(&position.to_string())).collect()
}

/// The run, with a hole for each reference.
pub fn with_holes(job: &Job<'_>) -> RunSpec {
    job.spec.with_values(&holes(job))
}

pub fn of(job: &Job<'_>) -> Vec<Call> {
    let spec = with_holes(job);
    let job = &job.with(&spec);
    let mut environment: IndexMap<String, String> = job
        .images
        .iter()
        .flat_map(|image| &image.env)
        .chain(&job.spec.env)
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect();
    environment.extend(variables::of_settings(job));
    environment.extend(job.spec.secrets.keys().map(|name| (name.clone(), shell::hole(name))));
    let mut built = job.images.iter().flat_map(|image| &image.steps).peekable();
    let is_first = built.peek().is_none();
    let is_locked = !built.any(|step| replaces_maxtext(&step.arguments.join(" ")));
    let mut finder = Finder { job, is_first, is_locked, calls: Vec::new() };
    job.spec
        .steps
        .iter()
        .for_each(|step| finder.step(step, environment.clone().into_iter().chain(step.env.clone()).collect()));
    let shadowed = |call: &Call| {
        call.variables
            .get("PYTHONPATH")
            .is_some_and(|path| path.split(':').any(|folder| !folder.is_empty() && may_shadow(job, folder)))
    };
    finder.calls.iter_mut().for_each(|call| call.is_sure &= !shadowed(call));
    finder.calls
}

struct Finder<'a> {
    job: &'a Job<'a>,
    is_first: bool,
    is_locked: bool,
    calls: Vec<Call>,
}

impl Finder<'_> {
    fn step(&mut self, step: &RunStep, variables: IndexMap<String, String>) {
        let (job, place, mut shell) = (self.job, &step.program.place, Shell::default());
        let mut folder = job.workdir().or_else(|| (job.has_bare_base() && job.has_container()).then(|| "/".to_owned()));
        variables.iter().for_each(|(name, value)| shell.export(name, value));
        let read = match &*step.program {
            Program::Arguments(words) => shell.start(words.clone(), IndexMap::new()),
            Program::Script(script) => shell.read(script),
            Program::MaxText(call) => {
                let setting = |(key, value): (&String, &String)| {
                    let (key_place, value_place) = &call.places[key];
                    (
                        key.clone(),
                        Setting {
                            value: value.clone(),
                            key_place: key_place.clone(),
                            value_place: value_place.clone(),
                        },
                    )
                };
                let entry = |module: &Placed<String>| Placed {
                    value: Entry::Module(module.value.clone()),
                    place: module.place.clone(),
                };
                return self.calls.push(Call {
                    place: place.clone(),
                    entry: call.module.as_ref().map_or(Placed { value: Entry::Trainer, place: place.clone() }, entry),
                    config: call.config.clone(),
                    settings: call.settings.iter().map(setting).collect(),
                    variables,
                    folder,
                    is_table: true,
                    is_open: false,
                    is_sure: self.is_locked,
                    is_first: self.is_first,
                    strays: Vec::new(),
                });
            }
        };
        let script = if let Program::Script(script) = &*step.program { script.as_str() } else { "" };
        let is_stray = |name: &&String| {
            !variables.contains_key(*name)
                && !script.contains(&format!("${name}"))
                && !script.contains(&format!("${{{name}"))
        };
        let (strays, earlier): (Vec<String>, _) =
            (shell.variables.keys().filter(is_stray).cloned().collect(), self.calls.len());
        self.is_locked &= !may_shadow(job, folder.as_deref().unwrap_or(""));
        for call in shell.calls {
            let found = entry(&call.words)
                .filter(|(entry, _)| entry.is_in_maxtext() && !entry.path().is_some_and(|path| has_hole(&path)));
            match (found, &call.words[..]) {
                (Some((entry, arguments)), _) => self.add(entry, arguments, &call, folder.clone(), place),
                (None, [program, to]) if program == "cd" && call.is_sure && !has_hole(to) => {
                    folder = folder.as_deref().or(to.starts_with('/').then_some("")).map(|folder| join(folder, to));
                    self.is_locked &= !may_shadow(job, folder.as_ref().unwrap_or(to));
                }
                (None, words) => {
                    folder = folder.filter(|_| !matches!(words[0].as_str(), "cd" | "pushd"));
                    self.is_locked &= !replaces_maxtext(&words.join(" "));
                }
            }
            self.is_first &= !call.writes
                && HARMLESS.contains(&call.words[0].as_str())
                && (call.words[0] != "cd" || folder.is_some());
        }
        // A script that cannot be read may do anything.
        self.is_first &= read.is_ok();
        self.calls[earlier..].iter_mut().for_each(|call| call.strays.clone_from(&strays));
    }

    fn add(&mut self, entry: Entry, arguments: &[String], call: &shell::Call, folder: Option<String>, place: &Place) {
        let config = arguments.first().filter(|first| {
            !first.contains('=') && !first.starts_with('-') && (first.contains(['.', '/']) || has_hole(first))
        });
        let settings = arguments.iter().skip(config.iter().count()).filter_map(|argument| {
            // To the trainer, a plain word is a key without a value.
            let plain = Some((argument.as_str(), ""))
                .filter(|_| entry.is_trainer() && !arguments.iter().any(|other| other.starts_with("--")));
            let (key, value) = argument.split_once('=').or(plain).filter(|(key, _)| !has_hole(key))?;
            let whole =
                place.narrow(argument).or_else(|| place.narrow(&format!("{key}="))).unwrap_or_else(|| place.clone());
            Some((key.to_owned(), Setting { value: value.to_owned(), key_place: whole.clone(), value_place: whole }))
        });
        let settings = settings.collect();
        let narrow = |part: &str| place.narrow(part).unwrap_or_else(|| place.clone());
        let (Entry::Module(written) | Entry::Script(written)) = &entry else { return };
        self.calls.push(Call {
            place: place.clone(),
            config: config.map(|config| Placed { value: config.clone(), place: narrow(config) }),
            entry: Placed { place: narrow(written), value: entry },
            settings,
            variables: call.variables.clone(),
            folder,
            is_table: false,
            is_open: arguments.iter().any(|argument| has_hole(argument.split('=').next().unwrap_or(""))),
            is_sure: call.is_sure && self.is_locked,
            is_first: self.is_first,
            strays: Vec::new(),
        });
    }
}

impl Call {
    /// The `M_` variables, by their key.
    pub fn overrides(&self) -> impl Iterator<Item = (String, &str, &str)> {
        self.variables.iter().filter_map(|(name, value)| Some((settings::key_of(name)?, &**name, &**value)))
    }

    /// A key's value as it is written: in the arguments, or else in its variable.
    pub fn written(&self, key: &str) -> Option<&str> {
        match self.settings.get(key) {
            Some(setting) => Some(&setting.value),
            None => self.variables.get(&settings::variable_of(key)).map(String::as_str),
        }
    }

    /// Where a key is set, or else the call.
    pub fn place_of(&self, key: &str) -> &Place {
        self.settings.get(key).map_or(&self.entry.place, |setting| &setting.value_place)
    }
}
