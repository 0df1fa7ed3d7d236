//! The client on the servers that people really have.

mod access;
mod cluster;
mod least_rights;
mod replicas;
mod restricted;
mod sentinel;
mod support;
mod tls;
