use lock_core::distributed_lock;

struct Order {
    id: u64,
}

#[distributed_lock(key = "order:{order.number}")]
async fn pay(order: Order) -> Result<(), lock_core::LockError> {
    Ok(())
}

fn main() {}
