use lock_core::distributed_lock;

#[distributed_lock]
const fn pay() -> Result<(), lock_core::LockError> {
    Ok(())
}

fn main() {}
