//! Unit tests for annotated functions, without Redis. Each test has a store of its own, so they
//! run in parallel on the same key and never meet.
//!
//! `cargo test --example unit_tests`

use std::time::Duration;

use lock_core::{LockClient, LockError, distributed_lock};

/// Names no client, so it uses the one that its caller provides.
#[distributed_lock(key = "lock:order:{id}", wait = "1m")]
async fn ship(id: u64) -> Result<String, LockError> {
    tokio::time::sleep(Duration::from_millis(100)).await;
    lock_core::current()
        .expect("under the lock")
        .ensure_held()?;
    Ok(format!("order {id} shipped"))
}

#[tokio::main]
async fn main() -> Result<(), LockError> {
    // A service does this once, with a client for Redis.
    LockClient::set_default(LockClient::in_memory())?;
    assert_eq!(ship(1).await?, "order 1 shipped");
    println!("Run the tests with `cargo test --example unit_tests`.");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn ships() {
        let locks = LockClient::in_memory();
        assert_eq!(locks.provide(ship(1)).await.unwrap(), "order 1 shipped");
    }

    /// The store follows tokio's paused clock, so this minute takes no time.
    #[tokio::test(start_paused = true)]
    async fn gives_up_after_a_minute() {
        let locks = LockClient::in_memory();
        let _held = locks.lock("lock:order:1").await.unwrap();
        let start = tokio::time::Instant::now();
        assert!(locks.provide(ship(1)).await.unwrap_err().is_busy());
        assert!(start.elapsed() >= Duration::from_secs(60));
    }

    #[tokio::test(start_paused = true)]
    async fn reports_an_outage() {
        let locks = LockClient::in_memory();
        locks.memory_store().unwrap().set_available(false);
        assert!(locks.provide(ship(1)).await.unwrap_err().is_unavailable());
    }

    #[tokio::test(start_paused = true)]
    async fn stops_when_the_lock_is_lost() {
        let locks = LockClient::in_memory();
        let shipping = tokio::spawn(locks.provide(ship(1)));
        tokio::time::sleep(Duration::from_millis(50)).await;
        assert!(locks.memory_store().unwrap().expire("lock:order:1"));
        assert!(shipping.await.unwrap().unwrap_err().is_lost());
    }
}
