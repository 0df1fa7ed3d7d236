//! The fenced store that holders write to. It is a server of its own, which no fault touches.

use std::collections::HashMap;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Script};

use super::{Write, workload};
use crate::RedisServer;

const REFUSED: &str = "refused";

pub(super) struct Register {
    connection: MultiplexedConnection,
    script: Script,
}

impl Register {
    pub(super) async fn connect(url: &str) -> Self {
        // A worker may be paused at any moment, for longer than any timeout.
        let patient = AsyncConnectionConfig::new()
            .set_response_timeout(None)
            .set_connection_timeout(None);
        let client = redis::Client::open(url).expect("the register's URL");
        let connection = client
            .get_multiplexed_async_connection_with_config(&patient)
            .await;
        Self {
            connection: connection.expect("connect to the register"),
            script: Script::new(include_str!("register.lua")),
        }
    }

    /// The counter of `name`, or `None` if `token` is stale.
    pub(super) async fn read(&self, name: &str, token: i64) -> Option<usize> {
        self.call(name, token, None).await
    }

    pub(super) async fn write(&self, name: &str, Write { token, value }: Write) {
        self.call(name, token, Some(value)).await;
    }

    async fn call(&self, name: &str, token: i64, value: Option<usize>) -> Option<usize> {
        let mut call = self.script.key(name);
        call.key(log(name)).key(REFUSED).arg(token).arg(value);
        let reply = call.invoke_async(&mut self.connection.clone()).await;
        reply.expect("the register answers")
    }
}

pub(super) fn accepted_writes(register: &RedisServer) -> HashMap<String, Vec<Write>> {
    let writes = |name| {
        let log: Vec<(i64, usize)> = register.query(&["LRANGE", &log(name), "0", "-1"]);
        log.into_iter()
            .map(|(token, value)| Write { token, value })
            .collect()
    };
    workload::names()
        .map(|name| (name.to_owned(), writes(name)))
        .collect()
}

pub(super) fn refused_writes(register: &RedisServer) -> usize {
    register
        .query::<Option<usize>>(&["GET", REFUSED])
        .unwrap_or(0)
}

fn log(name: &str) -> String {
    format!("log:{name}")
}
