use lock_core::distributed_lock;

#[distributed_lock(key = "order:{order_id}")]
async fn pay(id: u64, (shop, user): (u8, u8)) -> Result<(), lock_core::LockError> {
    Ok(())
}

fn main() {}
