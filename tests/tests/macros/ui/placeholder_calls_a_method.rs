use lock_core::distributed_lock;

#[distributed_lock(key = "order:{id.pow(2)}")]
async fn pay(id: u64) -> Result<(), lock_core::LockError> {
    Ok(())
}

fn main() {}
