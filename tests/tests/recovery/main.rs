//! What a fault leaves behind must not outlast it, or count against work that was done in time.

mod batches;
mod memory;
mod queues;
mod releases;

use lock_core::LockClient;

async fn connect(url: String) -> LockClient {
    LockClient::connect(url).await.unwrap()
}
