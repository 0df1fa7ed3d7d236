use lock_core::distributed_lock;
use lock_core::distributed_lock as locked;

#[locked(key = "a:{id}")]
#[distributed_lock(key = "b:{id}")]
async fn pay(id: u64) -> Result<(), lock_core::LockError> {
    Ok(())
}

fn main() {}
