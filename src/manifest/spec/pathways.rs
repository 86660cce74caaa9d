//! A run's `pathways`: one client drives all its TPUs, through Google's servers.

use indexmap::IndexMap;
use oci_spec::distribution::Reference;

use super::image;
use crate::error;
use crate::error::place::Placed;
use crate::manifest::id::{Kind, NodeId};
use crate::manifest::reader::Item;
use crate::remote::google::BucketAddress;

#[derive(Debug, Clone, Default)]
pub struct Pathways {
    /// It has no program, and serves a client elsewhere until it is cancelled.
    pub headless: bool,
    /// How many slices may be lost while it goes on.
    pub elastic_slices: u32,
    pub colocated_python: Option<Sidecar>,
    /// In place of Google's images.
    pub server: Option<ServerImage>,
    pub proxy: Option<ServerImage>,
    /// If absent, it is below the cluster's `outputs`.
    pub scratch: Option<String>,
    /// The node pool of the head. If absent, the cluster is asked.
    pub head_pool: Option<String>,
    /// For the proxy and for the resource manager, each.
    pub server_resources: IndexMap<String, String>,
}

#[derive(Debug, Clone)]
pub enum Sidecar {
    /// Google's own, with nothing added.
    Base,
    Image(NodeId),
}

#[derive(Debug, Clone)]
pub struct ServerImage {
    pub reference: Reference,
    /// Whether it has a tag or a digest. If not, it gets the tag of the locked jax.
    pub has_version: bool,
}

fn server_image(item: Item<'_>) -> Option<ServerImage> {
    let written = item.text()?;
    let has_version = written.rsplit('/').next().is_some_and(|name| name.contains([':', '@']));
    Some(ServerImage { reference: image::reference(item)?, has_version })
}

fn sidecar(item: Item<'_>) -> Option<Sidecar> {
    match item.text()?.as_str() {
        "false" => None,
        "true" => Some(Sidecar::Base),
        _ => item.reference(Kind::Image).map(Sidecar::Image),
    }
}

fn scratch(item: Item<'_>) -> Option<String> {
    let written = item.text()?;
    match BucketAddress::parse(&written) {
        Ok(_) => Some(written.trim_end_matches('/').to_owned()),
        Err(error) => item.fail(error),
    }
}

/// Absent for `false`.
pub(super) fn read(item: Item<'_>) -> Option<Placed<Pathways>> {
    if !item.is_table() {
        return item.flag()?.then(|| item.place(Pathways::default()));
    }
    let reader = item.reader()?;
    let pathways = Pathways {
        headless: reader.flag("headless", false),
        elastic_slices: reader.get("elastic-slices").and_then(|item| item.number(0..=10_000)).unwrap_or(0),
        colocated_python: reader.get("colocated-python").and_then(sidecar),
        server: reader.get("server").and_then(server_image),
        proxy: reader.get("proxy").and_then(server_image),
        scratch: reader.get("scratch").and_then(scratch),
        head_pool: reader.get("head-pool").and_then(Item::object_name),
        server_resources: reader
            .named("server-resources", |name, item| Some((name.value.clone(), item.quantity(&name)?))),
    };
    if pathways.server.is_some() != pathways.proxy.is_some() {
        reader.report(error!("the server and the proxy have to be of one release").help("give both, or neither"));
    }
    Some(item.place(pathways))
}
