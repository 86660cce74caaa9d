use std::path::PathBuf;

use indexmap::IndexMap;

use crate::base::error::Placed;
use crate::base::secret::Secret;
use crate::error;
use crate::manifest::id::{Kind, NodeId};
use crate::manifest::reader::{Item, Reader};
use crate::manifest::value::{Data, Value};

#[derive(Debug, Clone)]
pub struct RunSpec {
    pub image: Option<NodeId>,
    pub wheels: Option<NodeId>,
    pub program: Placed<Program>,
    pub env: IndexMap<String, String>,
    /// By the variable that the run sees. They are in no key.
    pub secrets: IndexMap<String, Placed<SecretOrigin>>,
    pub workdir: Option<Placed<String>>,
    pub network: bool,
}

#[derive(Debug, Clone)]
pub enum SecretOrigin {
    Variable(String),
    File(PathBuf),
}

#[derive(Debug, Clone)]
pub enum Program {
    Arguments(Vec<String>),
    /// For bash, with `-e` and `pipefail`.
    Script(String),
    /// MaxText's config keys and their values, as its command line spells them.
    MaxText(IndexMap<String, String>),
}

impl RunSpec {
    pub(super) fn read(reader: &Reader<'_>) -> Option<Self> {
        reader.get("cluster").and_then(|item| item.choice(&["local"]));
        let environment = reader.one_of(&["image", "wheels"], false);
        let reference =
            |kind: Kind| environment.filter(|(key, _)| *key == kind.word()).and_then(|(_, item)| item.reference(kind));
        let (image, wheels) = (reference(Kind::Image), reference(Kind::Wheels));
        let (env, network) = (reader.environment("env"), reader.flag("network", true));
        let secrets = reader.named("secrets", |name, item| Some((name.value, item.place(secret(item)?))));
        let workdir = reader.get("workdir").and_then(Item::placed_text);
        let (key, item) = reader.one_of(&["command", "maxtext"], true)?;
        let program = match key {
            "maxtext" if environment.is_none() => item.fail(
                error!("`maxtext` needs an environment that holds MaxText")
                    .help("add `image = \"NAME\"` or `wheels = \"NAME\"`"),
            )?,
            "maxtext" => {
                let mut config = IndexMap::new();
                flatten_config("", item, &mut config);
                Program::MaxText(config)
            }
            _ if matches!(&item.value.data, Data::List(items) if items.is_empty())
                || item.value.scalar().is_some_and(|text| text.trim().is_empty()) =>
            {
                item.fail(error!("the command is empty").help("name a program"))?
            }
            _ if item.is_list() => Program::Arguments(item.each(Item::text)),
            _ => Program::Script(item.text()?),
        };
        Some(Self { image, wheels, program: item.place(program), env, secrets, workdir, network })
    }
}

fn secret(item: Item<'_>) -> Option<SecretOrigin> {
    if let Some(literal) = item.value.scalar() {
        // From here on, no message quotes it.
        Secret::new(literal);
        return item.fail(
            error!("a secret does not belong in a manifest")
                .help("write `{ env = \"VARIABLE\" }` or `{ file = \"PATH\" }`"),
        );
    }
    Some(match item.reader()?.one_of(&["env", "file"], true)? {
        ("env", item) => SecretOrigin::Variable(item.text()?),
        (_, item) => SecretOrigin::File(item.host_path()?.value),
    })
}

/// A nested table becomes dotted keys, and a list its JSON.
fn flatten_config(prefix: &str, item: Item<'_>, config: &mut IndexMap<String, String>) {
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
        let key = format!("{prefix}{}", *key);
        match item.value {
            Value { data: Data::Table(_), .. } => flatten_config(&format!("{key}."), item, config),
            list @ Value { data: Data::List(_), .. } => drop(config.insert(key, list.json())),
            _ => drop(config.insert(key, item.text()?)),
        }
        None
    });
}
