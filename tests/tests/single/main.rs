//! Failures and operations on a single Redis server.

mod fixtures;
