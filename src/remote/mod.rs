//! Clients for the services that `mxb` talks to. They know nothing of nodes.

pub mod console;
pub mod docker;
pub mod download;
pub mod git;
pub mod google;
pub mod http;
pub mod hub;
pub mod kubernetes;
pub mod registry;
pub mod ssh;
mod upload;
