use lock_core::distributed_lock;

#[distributed_lock(wait = "1s", wait = "2s")]
async fn pay(id: u64) -> Result<(), lock_core::LockError> {
    Ok(())
}

fn main() {}
