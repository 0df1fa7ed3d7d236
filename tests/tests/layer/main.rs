//! The Tower layers, through real sockets and against real Redis.

mod bodies;
mod disconnects;
mod exclusion;
mod json_keys;
mod key_functions;
mod keys;
mod kinds;
mod rejections;
mod routing;
mod services;
mod support;
