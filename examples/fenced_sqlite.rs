//! A holder that stalls past its lease still sends its write. The fencing token lets the
//! database refuse it.
//!
//! `cargo run --example fenced_sqlite`

use std::time::Duration;

use lock_examples::Store;
use rusqlite::Connection;

/// Writes unless a later holder has. The check and the write are one statement, so nothing can
/// come between them. `<=` lets one holder write more than once.
fn save(database: &Connection, text: &str, token: i64) -> rusqlite::Result<bool> {
    let update = "UPDATE documents SET text = ?1, fence = ?2 WHERE id = 1 AND fence <= ?2";
    Ok(database.execute(update, (text, token))? == 1)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let database = Connection::open_in_memory()?;
    database.execute_batch(
        "CREATE TABLE documents (id INTEGER PRIMARY KEY, text TEXT, fence INTEGER NOT NULL);
         INSERT INTO documents VALUES (1, '', 0);",
    )?;
    let store = Store::start()?;
    let (slow, fast) = (store.connect().await?, store.connect().await?);

    // The first instance takes the lock and stalls. Its lease runs out, and the second gets in.
    let stalled = slow
        .lock("lock:document:1")
        .lease(Duration::from_secs(1))
        .await?;
    let current = fast.lock("lock:document:1").await?;

    let accepted = save(&database, "new", current.fencing_token())?;
    println!("Token {} is accepted: {accepted}", current.fencing_token());
    assert!(accepted);
    current.unlock().await?;

    let accepted = save(&database, "stale", stalled.fencing_token())?;
    println!("Token {} is accepted: {accepted}", stalled.fencing_token());
    assert!(!accepted);

    let text: String = database.query_row("SELECT text FROM documents", [], |row| row.get(0))?;
    assert_eq!(text, "new");
    Ok(())
}
