use lock_core::distributed_lock;

type Payment = std::future::Ready<bool>;

#[distributed_lock(or_else = |_| std::future::ready(false))]
fn pay() -> Payment {
    std::future::ready(true)
}

fn main() {}
