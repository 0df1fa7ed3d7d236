use lock_core::distributed_lock;

#[distributed_lock(kind = "semaphore", permits = 0)]
async fn pay(id: u64) -> Result<(), lock_core::LockError> {
    Ok(())
}

fn main() {}
