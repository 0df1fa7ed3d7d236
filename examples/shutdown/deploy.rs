//! Plays the customer and the platform, and checks what the service does.

use anyhow::{Context, Result};
use lock_examples::{Store, Twin};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::process::Command;

const KEY: &str = "lock:order:42";

pub async fn interrupt_a_payment(store: &Store) -> Result<()> {
    let observer = store.connect().await?;
    let mut service = Twin::spawn(store, "service")?;
    let mut customer = TcpStream::connect(service.read_line().await?).await?;
    let request = b"POST /orders/42/pay HTTP/1.1\r\nhost: shop\r\n\r\n";
    customer.write_all(request).await?;
    expect(&mut service, "order 42: card charged").await?;

    println!("The customer leaves, and the service gets SIGTERM.");
    drop(customer);
    let id = service.process.id().context("the service has ended")?;
    let kill = Command::new("sh")
        .args(["-c", r#"kill -s TERM "$0""#, &id.to_string()])
        .status();
    assert!(kill.await?.success());

    expect(&mut service, "the server has stopped").await?;
    if store.is_shared() {
        assert!(observer.is_locked(KEY).await?);
    }
    // The payment outlasts the lease, so it only gets here if renewals went on.
    expect(&mut service, "order 42: payment recorded").await?;
    assert!(service.process.wait().await?.success());
    assert!(!observer.is_locked(KEY).await?);
    println!("The service released its lock and exited.");
    Ok(())
}

async fn expect(service: &mut Twin, expected: &str) -> Result<()> {
    let line = service.read_line().await?;
    println!("service: {line}");
    assert_eq!(line, expected);
    Ok(())
}
