//! Another way to the API server: a second address for it, or an HTTP proxy.

use std::{
    net::Ipv4Addr,
    sync::{Arc, Mutex},
};

use anyhow::{Result, ensure};
use testbed::Cluster;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
};

/// Leads every connection to the API server, whatever it asks for. It ends with the test's runtime.
pub struct Relay {
    pub port: u16,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Relay {
    pub async fn on_ipv6(cluster: &Cluster) -> Result<Self> {
        Self::start("[::1]:0", cluster.port(), false).await
    }

    pub async fn proxy(cluster: &Cluster) -> Result<Self> {
        Self::start("127.0.0.1:0", cluster.port(), true).await
    }

    /// The proxy's URL, with the user `me` and the password `p@ss`.
    pub fn url(&self) -> String {
        format!("http://me:p%40ss@127.0.0.1:{}", self.port)
    }

    /// The head of each request to the proxy.
    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }

    async fn start(address: &str, api_port: u16, is_proxy: bool) -> Result<Self> {
        let listener = TcpListener::bind(address).await?;
        let relay = Self { port: listener.local_addr()?.port(), requests: Arc::default() };
        let requests = is_proxy.then(|| relay.requests.clone());
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(carry(client, api_port, requests.clone()));
            }
        });
        Ok(relay)
    }
}

async fn carry(client: TcpStream, api_port: u16, requests: Option<Arc<Mutex<Vec<String>>>>) -> Result<()> {
    let mut client = BufReader::new(client);
    if let Some(requests) = requests {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            ensure!(client.read_line(&mut head).await? > 0, "the request is cut short");
        }
        requests.lock().unwrap().push(head);
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    }
    copy_bidirectional(&mut client, &mut TcpStream::connect((Ipv4Addr::LOCALHOST, api_port)).await?).await?;
    Ok(())
}
