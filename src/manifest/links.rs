//! Checks and completes what nodes say about each other.

use std::collections::BTreeMap;

use super::id::{Kind, NodeId};
use super::node::{Node, Nodes};
use super::nodes::Builder;
use super::spec::Spec;
use super::targets::{Names, is_pattern};
use crate::error;
use crate::error::Error;
use crate::error::place::Placed;
use crate::names::platform::Platform;
use crate::text;

/// Resolves `needs`, and drops each reference that names nothing, with an error.
pub fn resolve(builder: &mut Builder<'_>) {
    let names = Names { nodes: &builder.nodes, groups: &builder.groups };
    let mut resolved = Vec::new();
    for (id, need) in std::mem::take(&mut builder.needs) {
        match names.find(&need) {
            // A pattern such as `run.*` means the others.
            Ok(found) => resolved.extend(
                found
                    .into_iter()
                    .filter(|needed| *needed != id || !is_pattern(&need))
                    .map(|value| (id.clone(), Placed { value, place: need.place.clone() })),
            ),
            Err(error) => builder.errors.push(error.at(&need.place)),
        }
    }
    let dangling = |node: &Node| {
        node.dependencies.iter().filter(|other| !names.nodes.contains_key(&other.value)).cloned().collect::<Vec<_>>()
    };
    let mut dangling: Vec<Placed<NodeId>> = names.nodes.values().flat_map(dangling).collect();
    dangling.dedup_by(|a, b| a.value == b.value && a.place.span == b.place.span);
    for reference in dangling.iter().take(100) {
        let error = match builder.groups.get(reference) {
            Some(members) => {
                let members: Vec<&str> = members.iter().map(|member| member.name.as_str()).collect();
                let help = format!(
                    "name one of {}; an expression such as ${{{{ matrix.NAME }}}} can choose it",
                    text::list(&members, 5)
                );
                error!("`{}` is a matrix of several nodes", **reference).help(help)
            }
            None if builder.templates.contains(reference) => {
                error!("`{}` is a template", **reference).help("name a node that extends it")
            }
            None => {
                let alike = names.nodes.keys().filter(|id| id.kind == reference.kind).map(|id| id.name.as_str());
                let built_in = ["local", "docker"].into_iter().filter(|_| reference.kind == Kind::Cluster);
                error!("there is no `{}`", **reference).help(text::suggest(&reference.name, alike.chain(built_in)))
            }
        };
        builder.errors.push(error.at(&reference.place));
    }
    for (id, needed) in resolved {
        if let Some(node) = builder.nodes.get_mut(&id) {
            node.needs.push(needed.value.clone());
            node.dependencies.push(needed);
        }
    }
}

/// A recipe may leave its cluster to the user, but it cannot help itself to the user's files or logins by name.
pub fn confine(builder: &mut Builder<'_>) {
    for node in builder.nodes.values() {
        let is_yours = |other: &&Placed<NodeId>| {
            !matches!(other.kind, Kind::Cluster | Kind::Network)
                && !builder.borrowed.contains(other)
                && builder.nodes.contains_key(&other.value)
        };
        for other in node.dependencies.iter().filter(|other| other.place.is_borrowed()).filter(is_yours) {
            builder
                .errors
                .extend(other.place.permit(|reach| reach.host(&format!("use `{}`, which is yours", **other))).err());
        }
    }
}

/// Gives an image, its wheels and the image below it one platform, whichever of them names it.
/// `order` has dependencies first.
pub fn unify_platforms(nodes: &mut Nodes, order: &[NodeId], errors: &mut Vec<Error>) {
    let mut pairs = Vec::new();
    let mut wheels_of: BTreeMap<&NodeId, NodeId> = BTreeMap::new();
    for id in order {
        let Spec::Image(image) = &nodes[id].spec else { continue };
        pairs
            .extend(image.wheels.as_deref().into_iter().chain(image.parent()).map(|other| (id.clone(), other.clone())));
        let inherited = image.parent().and_then(|parent| wheels_of.get(parent)).cloned();
        if let (Some(own), Some(inherited)) = (&image.wheels, &inherited) {
            let error = error!("`{id}` already has `{inherited}` from its base").at(&own.place);
            errors.push(error.help("an image holds one set of wheels; use `extends` in place of `base` to swap them"));
        }
        wheels_of.extend(image.wheels.as_deref().cloned().or(inherited).map(|wheels| (id, wheels)));
    }
    let platform = |nodes: &Nodes, id: &NodeId| match &nodes.get(id)?.spec {
        Spec::Image(image) => image.platform.as_deref().copied(),
        Spec::Wheels(wheels) => wheels.platform,
        _ => None,
    };
    loop {
        let mut changed = false;
        for (image, other) in pairs.iter().chain(pairs.iter().rev()) {
            match (platform(nodes, image), platform(nodes, other)) {
                (Some(known), None) => changed |= assign(nodes.get_mut(other), known),
                (None, Some(known)) => changed |= assign(nodes.get_mut(image), known),
                (Some(own), Some(theirs)) if own != theirs => {
                    let error = error!("`{image}` is for {own}, but `{other}` is for {theirs}").at(&nodes[image].place);
                    errors.push(error.help("give each platform its own wheels, with `extends` or a `matrix`"));
                }
                _ => {}
            }
        }
        if !changed {
            return;
        }
    }
}

fn assign(node: Option<&mut Node>, platform: Platform) -> bool {
    match node {
        Some(Node { spec: Spec::Image(image), place, .. }) => {
            image.platform = Some(Placed { value: platform, place: place.clone() })
        }
        Some(Node { spec: Spec::Wheels(wheels), .. }) => wheels.platform = Some(platform),
        _ => return false,
    }
    true
}

/// Ties each set of wheels that uses a base's Python to that image. Either of the two may say so.
pub fn bind_interpreters(nodes: &mut Nodes, errors: &mut Vec<Error>) {
    let mut users: BTreeMap<NodeId, Vec<(NodeId, bool)>> = BTreeMap::new();
    for node in nodes.values() {
        match &node.spec {
            Spec::Image(image) if let Some(wheels) = &image.wheels => {
                users.entry(wheels.value.clone()).or_default().push((node.id.clone(), image.system_interpreter))
            }
            Spec::Image(image) if image.system_interpreter || image.bytecode == Some(true) => {
                errors.push(
                    error!("`interpreter` and `bytecode` are about an image's `wheels`, and `{}` has none", node.id)
                        .at(&node.place)
                        .help("add them, or remove the setting"),
                );
            }
            _ => {}
        }
    }
    // An image that lacks a var may be the one that is missing.
    let has_unread_images =
        nodes.values().any(|node| node.id.kind == Kind::Image && matches!(node.spec, Spec::Unset(_)));
    for node in nodes.values_mut() {
        let (Spec::Wheels(wheels), users) = (&mut node.spec, users.remove(&node.id).unwrap_or_default()) else {
            continue;
        };
        let is_system = wheels.system_interpreter || users.iter().any(|(_, is_system)| *is_system);
        let error = match &users[..] {
            _ if is_system && wheels.debug_info.is_some() => {
                error!("`debug-info` is about a locked interpreter, and `{}` uses a base's Python", node.id)
                    .help("remove the setting")
            }
            [(image, _)] if is_system => {
                wheels.system_image = Some(image.clone());
                continue;
            }
            _ if !is_system && !wheels.python.is_empty() => continue,
            _ if !is_system => error!("`python` is missing").help("add `python = \"3.12\"`"),
            [] => error!("`{}` uses a base's Python, but no image has these wheels", node.id)
                .help("name them in an image's `wheels`"),
            _ => error!("`{}` uses a base's Python, so only one image can have them", node.id)
                .help("give the others their own with `extends`, or build on the first with `base = { image = … }`"),
        };
        match users.is_empty() && has_unread_images {
            true => node.spec = Spec::Unset(error.at(&node.place)),
            false => errors.push(error.at(&node.place)),
        }
    }
}
