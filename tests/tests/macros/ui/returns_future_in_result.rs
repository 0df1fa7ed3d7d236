use lock_core::distributed_lock;

#[distributed_lock]
async fn pay() -> Result<impl Future<Output = u8>, lock_core::LockError> {
    Ok(async { 7 })
}

fn main() {}
