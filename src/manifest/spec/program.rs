//! What a run does: one program, or named steps.

use indexmap::IndexMap;

use crate::error;
use crate::error::place::{Place, Placed};
use crate::manifest::reader::{Item, Reader};
use crate::manifest::value::{Data, Value};

#[derive(Debug, Clone)]
pub struct RunStep {
    /// Absent for a run's own `command` or `maxtext`.
    pub name: Option<String>,
    pub program: Placed<Program>,
    pub env: IndexMap<String, String>,
}

#[derive(Debug, Clone)]
pub enum Program {
    Arguments(Vec<String>),
    /// For bash, with `-e` and `pipefail`.
    Script(String),
    MaxText(Box<MaxText>),
}

#[derive(Debug, Clone)]
pub struct MaxText {
    /// Config keys and their values, as MaxText's command line spells them.
    pub settings: IndexMap<String, String>,
    /// Where each key, and its value, is written.
    pub places: IndexMap<String, (Place, Place)>,
    /// In place of the trainer.
    pub module: Option<Placed<String>>,
    /// In place of `base.yml`.
    pub config: Option<Placed<String>>,
}

/// `has_environment` says whether the run names an image or wheels.
pub(super) fn read(reader: &Reader<'_>, has_environment: bool) -> Vec<RunStep> {
    let _ = (reader.get("module"), reader.get("config"));
    let given = reader.one_of(&["command", "maxtext", "steps"], true);
    let Some(("steps", list)) = given else {
        let program = program(reader, given, has_environment);
        return program.map(|program| RunStep { name: None, program, env: IndexMap::new() }).into_iter().collect();
    };
    if let Some(item) = reader.get("module").or(reader.get("config")) {
        item.report(error!("this goes with `maxtext`").help("move it into the step"));
    } else if matches!(&list.value.data, Data::List(items) if items.is_empty()) {
        list.report(error!("there are no steps").help("add one, as in `{ name = \"test\", command = \"pytest\" }`"));
    }
    let mut names = Vec::new();
    list.each(|item| {
        if !item.is_table() {
            let help = "write `{ name = \"…\", command = \"…\" }`; the number of training steps goes inside `maxtext`";
            return item.fail(item.value.is_not("a step").help(help));
        }
        let reader = item.reader()?;
        let (name, env) = (reader.require("name", "\"test\""), reader.environment("env"));
        let program = program(&reader, reader.one_of(&["command", "maxtext"], true), has_environment);
        let (item, name) = (name?, name?.text()?);
        if name.trim().is_empty() || name.contains(char::is_control) || names.contains(&name) {
            let error = error!("`{}` cannot name this step", name.escape_debug());
            return item.fail(error.help("give each step a name of its own, on one line"));
        }
        names.push(name.clone());
        Some(RunStep { name: Some(name), program: program?, env })
    })
}

/// The one step of a headless run, which starts nothing.
pub(super) fn none(reader: &Reader<'_>, place: &Place) -> Vec<RunStep> {
    for key in ["command", "maxtext", "steps", "module", "config"] {
        if let Some(item) = reader.get(key) {
            item.report(error!("a headless run has no `{key}`").help("remove it, or `headless`"));
        }
    }
    let program = Placed { value: Program::Arguments(Vec::new()), place: place.clone() };
    vec![RunStep { name: None, program, env: IndexMap::new() }]
}

fn program(reader: &Reader<'_>, given: Option<(&str, Item<'_>)>, has_environment: bool) -> Option<Placed<Program>> {
    let [module, config] = ["module", "config"].map(|key| match (reader.get(key)?, given) {
        (item, Some(("command", _))) => {
            item.fail(error!("`{key}` goes with `maxtext`, not with `command`").help("remove it"))
        }
        (item, _) => item.placed_text(),
    });
    let (key, item) = given?;
    Some(
        item.place(match key {
            "maxtext" if !has_environment => item.fail(
                error!("`maxtext` needs an environment that holds MaxText")
                    .help("add `image = \"NAME\"` or `wheels = \"NAME\"`"),
            )?,
            "maxtext" => {
                let mut call = MaxText { settings: IndexMap::new(), places: IndexMap::new(), module, config };
                flatten_settings("", item, &mut call);
                Program::MaxText(Box::new(call))
            }
            _ if matches!(&item.value.data, Data::List(items) if items.is_empty())
                || item.value.scalar().is_some_and(|text| text.trim().is_empty()) =>
            {
                item.fail(error!("the command is empty").help("name a program"))?
            }
            _ if item.is_list() => Program::Arguments(item.each(Item::text)),
            _ => Program::Script(item.text()?),
        }),
    )
}

/// A nested table becomes dotted keys, and a list its JSON.
fn flatten_settings(prefix: &str, item: Item<'_>, call: &mut MaxText) {
    item.named(|key, item| -> Option<(String, ())> {
        if key.is_empty()
            || key.starts_with('-')
            || key.contains(|c: char| c == '=' || c.is_whitespace() || c.is_control())
        {
            return item.fail(
                error!("`{}` cannot be a MaxText key", *key)
                    .at(&key.place)
                    .help("write it as in base.yml, such as `per_device_batch_size`"),
            );
        }
        let (place, key) = (key.place.clone(), format!("{prefix}{}", *key));
        call.places.insert(key.clone(), (place, item.value.place.clone()));
        match item.value {
            Value { data: Data::Table(_), .. } => flatten_settings(&format!("{key}."), item, call),
            list @ Value { data: Data::List(_), .. } => drop(call.settings.insert(key, list.json())),
            _ => drop(call.settings.insert(key, item.text()?)),
        }
        None
    });
}
