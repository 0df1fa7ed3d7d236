use lock_core::distributed_lock;

#[distributed_lock(key = "a:{id}", key = "b:{id}")]
async fn pay(id: u64) -> Result<(), lock_core::LockError> {
    Ok(())
}

fn main() {}
