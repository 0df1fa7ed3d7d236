use lock_core::distributed_lock;

#[distributed_lock]
async fn total() -> Result<u64, lock_core::LockError> {
    let total = ;
    Ok(total)
}

fn main() {}
