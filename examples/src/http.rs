//! HTTP on the loopback interface.

use axum::Router;
use tokio::net::TcpListener;

/// Serves `router` in the background on a free port, and returns its URL.
pub async fn serve(router: Router) -> std::io::Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, router).into_future());
    Ok(url)
}

/// A client that ignores `HTTP_PROXY`, since it talks only to this machine.
pub fn http_client() -> reqwest::Result<reqwest::Client> {
    reqwest::Client::builder().no_proxy().build()
}
