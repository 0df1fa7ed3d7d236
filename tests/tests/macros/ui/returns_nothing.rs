use lock_core::distributed_lock;

#[distributed_lock]
async fn pay() {}

fn main() {}
