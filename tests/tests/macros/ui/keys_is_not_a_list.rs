use lock_core::distributed_lock;

#[distributed_lock(keys = "a:{id}")]
async fn pay(id: u64) -> Result<(), lock_core::LockError> {
    Ok(())
}

fn main() {}
