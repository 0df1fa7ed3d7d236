use lock_core::distributed_lock;

#[distributed_lock(key = ids)]
async fn pay(ids: Vec<u64>) -> Result<(), lock_core::LockError> {
    Ok(())
}

fn main() {}
