//! An HTTP load generator that leaves as much of the CPU as it can to the server.

use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bench_protocol::Report;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

/// A connection that asks for one order again and again.
pub struct Client {
    socket: TcpStream,
    request: String,
    /// The body of the right response.
    order: String,
    response: Vec<u8>,
}

impl Client {
    /// Connects and makes a first request.
    pub async fn connect(port: u16, order: usize, json_bytes: Option<usize>) -> Result<Self> {
        let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
        socket.set_nodelay(true)?;
        let request = request(order, json_bytes);
        let mut client = Self {
            socket,
            request,
            order: order.to_string(),
            response: Vec::new(),
        };
        client.call().await?;
        Ok(client)
    }

    async fn call(&mut self) -> Result<()> {
        self.socket.write_all(self.request.as_bytes()).await?;
        self.response.clear();
        loop {
            ensure!(
                self.socket.read_buf(&mut self.response).await? > 0,
                "the server hung up"
            );
            let mut headers = [httparse::EMPTY_HEADER; 16];
            let mut head = httparse::Response::new(&mut headers);
            if let httparse::Status::Complete(length) = head.parse(&self.response)? {
                ensure!(
                    head.code == Some(200),
                    "the server answered {:?}",
                    head.code
                );
                if self.response[length..] == *self.order.as_bytes() {
                    return Ok(());
                }
            }
        }
    }
}

pub async fn load(clients: Vec<Client>, length: Duration) -> Result<Report> {
    let start = Instant::now();
    let call_in_a_loop = |mut client: Client| async move {
        let mut calls = 0;
        while start.elapsed() < length {
            client.call().await?;
            calls += 1;
        }
        // Closing is no part of the load, so the connection goes back open.
        anyhow::Ok((calls, client))
    };
    let ended = clients
        .into_iter()
        .map(call_in_a_loop)
        .collect::<JoinSet<_>>()
        .join_all()
        .await;
    let seconds = start.elapsed().as_secs_f64();
    let cycles = ended
        .into_iter()
        .map(|end| end.map(|(calls, _): (u64, _)| calls))
        .sum::<Result<_>>()?;
    Ok(Report {
        cycles,
        seconds,
        ..Report::default()
    })
}

fn request(order: usize, json_bytes: Option<usize>) -> String {
    let Some(bytes) = json_bytes else {
        return format!(
            "POST /orders/{order} HTTP/1.1\r\nhost: bench\r\ncontent-length: 0\r\n\r\n"
        );
    };
    let item = r#"{"sku":"A-1042","quantity":3,"price":19.5}"#;
    let items = vec![item; bytes / (item.len() + 1)].join(",");
    let body = format!(r#"{{"items":[{items}],"id":{order}}}"#);
    let head = "POST /orders HTTP/1.1\r\nhost: bench\r\ncontent-type: application/json";
    format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len())
}
