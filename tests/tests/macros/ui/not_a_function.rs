use lock_core::distributed_lock;

#[distributed_lock]
struct Order;

fn main() {}
