use lock_core::distributed_lock;

#[distributed_lock]
async fn total() -> Result<u64, lock_core::LockError> {
    "seven"
}

fn main() {}
