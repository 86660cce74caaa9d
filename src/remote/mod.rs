//! Clients for the services that `mxb` talks to. They know nothing of nodes.

pub mod download;
pub mod git;
pub mod http;
pub mod registry;
