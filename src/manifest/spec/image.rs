use indexmap::IndexMap;
use oci_spec::distribution::Reference;

use crate::base::error::Placed;
use crate::base::platform::Platform;
use crate::error;
use crate::manifest::id::{Kind, NodeId};
use crate::manifest::reader::{Item, Reader};

#[derive(Debug, Clone)]
pub struct ImageSpec {
    pub base: Placed<Base>,
    /// As written. Once the manifest is loaded, also that of the image's wheels or of the image below it.
    pub platform: Option<Placed<Platform>>,
    pub wheels: Option<Placed<NodeId>>,
    pub copy: Vec<Placed<Copy>>,
    pub workdir: Option<String>,
    pub env: IndexMap<String, String>,
    pub labels: IndexMap<String, String>,
    pub entrypoint: Option<Vec<String>>,
    pub cmd: Option<Vec<String>>,
    pub user: Option<String>,
}

#[derive(Debug, Clone)]
pub enum Base {
    Scratch,
    Registry(Reference),
    Image(NodeId),
}

#[derive(Debug, Clone)]
pub struct Copy {
    pub source: NodeId,
    /// A file or folder inside the source. Empty for all of it.
    pub from: String,
    /// An absolute path in the image.
    pub to: String,
    /// `to` ended with a slash, so a single file keeps its name inside it.
    pub into_folder: bool,
}

impl ImageSpec {
    pub(super) fn read(reader: &Reader<'_>) -> Option<Self> {
        let scratch = || Placed { value: Base::Scratch, place: reader.place.clone() };
        Some(Self {
            base: reader.get("base").and_then(|item| Some(item.place(base(item)?))).unwrap_or_else(scratch),
            platform: reader.get("platform").and_then(|item| Some(item.place(item.parse()?))),
            wheels: reader.get("wheels").and_then(|item| Some(item.place(item.reference(Kind::Wheels)?))),
            copy: reader.each("copy", |item| Some(item.place(copy(item)?))),
            workdir: reader.get("workdir").and_then(Item::image_path),
            env: reader.environment("env"),
            labels: reader.named("labels", |name, item| Some((name.value, item.text()?))),
            entrypoint: reader.get("entrypoint").and_then(arguments),
            cmd: reader.get("cmd").and_then(arguments),
            user: reader.text("user"),
        })
    }

    pub fn platform(&self) -> Platform {
        self.platform.as_ref().map(|platform| platform.value).unwrap_or_default()
    }

    /// The image of this manifest that this one is built on.
    pub fn parent(&self) -> Option<&NodeId> {
        if let Base::Image(parent) = &*self.base { Some(parent) } else { None }
    }
}

fn arguments(item: Item<'_>) -> Option<Vec<String>> {
    if item.is_list() { Some(item.each(Item::text)) } else { item.fail(item.value.is_not("a list of arguments")) }
}

fn base(item: Item<'_>) -> Option<Base> {
    if item.is_table() {
        return Some(Base::Image(item.reader()?.require("image", "\"NAME\"")?.reference(Kind::Image)?));
    }
    match item.text()?.trim() {
        "scratch" => Some(Base::Scratch),
        written => written.parse().map(Base::Registry).ok().or_else(|| {
            item.fail(
                error!("`{written}` is not an image reference")
                    .help("write \"scratch\", or a lower-case name such as \"debian:bookworm-slim\""),
            )
        }),
    }
}

fn copy(item: Item<'_>) -> Option<Copy> {
    let reader = item.reader()?;
    let from = reader.get("from").and_then(Item::inner_path).unwrap_or_default();
    let source = reader.require("source", "\"NAME\"").and_then(|item| item.reference(Kind::Source));
    let to = reader.require("to", "\"/deps\"")?;
    Some(Copy { into_folder: to.text()?.ends_with('/'), to: to.image_path()?, source: source?, from })
}
