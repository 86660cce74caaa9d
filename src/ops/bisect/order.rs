//! The order in which packages move, so that every mixture on the way fits the ranges that they declare.
//!
//! A package that others use moves as late as it can. New code says which versions it needs, and old code seldom says
//! which it cannot have.

use std::collections::HashSet;

use petgraph::algo::tarjan_scc;
use petgraph::graph::{DiGraph, NodeIndex};

use crate::error::Result;
use crate::lockfile::{LockedWheels, Package};
use crate::python::Wheels;
use crate::system::pool::Pool;

pub fn dependents_first(wheels: &LockedWheels) -> Vec<&Package> {
    let mut seen = HashSet::new();
    let mut order = Vec::new();
    for package in &wheels.packages {
        visit(wheels, package, &mut seen, &mut order);
    }
    order.reverse();
    order
}

fn visit<'a>(
    wheels: &'a LockedWheels,
    package: &'a Package,
    seen: &mut HashSet<&'a str>,
    order: &mut Vec<&'a Package>,
) {
    if seen.insert(&package.name) {
        for needed in package.dependencies.iter().filter_map(|name| wheels.package(name)) {
            visit(wheels, needed, seen, order);
        }
        order.push(package);
    }
}

/// Keeps the order of `groups`, but puts ahead of each what has to move before it can.
pub fn by_ranges(groups: &[Vec<String>], good: &Wheels<'_>, bad: &Wheels<'_>, pool: &Pool) -> Result<Vec<Vec<String>>> {
    let node_of = |name: &String| groups.iter().position(|group| group.contains(name)).map(NodeIndex::new);
    let names: Vec<&String> = groups.iter().flatten().collect();
    // A package whose metadata cannot be read may come out of turn, and the resolver then moves others with it.
    let ruled_out = pool.map(&names, |name| {
        let needed = bad.ruled_out_by(name, good.locked).unwrap_or_default();
        Ok((needed, good.ruled_out_by(name, bad.locked).unwrap_or_default()))
    })?;
    let mut waits_for = DiGraph::<(), ()>::new();
    for _ in groups {
        waits_for.add_node(());
    }
    for (name, (needed, held_back)) in names.into_iter().zip(ruled_out) {
        let Some(own) = node_of(name) else { continue };
        waits_for.extend_with_edges(needed.iter().filter_map(node_of).map(|other| (own, other)));
        waits_for.extend_with_edges(held_back.iter().filter_map(node_of).map(|other| (other, own)));
    }
    Ok(tarjan_scc(&waits_for).into_iter().flatten().map(|node| groups[node.index()].clone()).collect())
}
