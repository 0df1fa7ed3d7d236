use lock_core::distributed_lock;

#[distributed_lock(key = "order:{id}")]
async fn pay() -> Result<(), lock_core::LockError> {
    Ok(())
}

fn main() {}
