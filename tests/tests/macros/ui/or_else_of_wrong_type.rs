use lock_core::distributed_lock;

#[distributed_lock(or_else = |_| "busy")]
async fn total() -> u64 {
    7
}

fn main() {}
