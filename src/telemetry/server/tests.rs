use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;

fn settings(port: u16, metrics_path: &str) -> HttpSettings {
    HttpSettings { host: Some("localhost".to_owned()), port, metrics_path: metrics_path.to_owned() }
}

async fn start(metrics_path: &str) -> (SocketAddr, Health) {
    let server = Server::bind(&settings(0, metrics_path)).await.unwrap();
    let (address, health) = (server.listener.local_addr().unwrap(), Health::default());
    tokio::spawn(server.serve(Metrics::new(), health.clone()));
    (address, health)
}

/// All that arrives until the server closes or resets the connection.
async fn rest(stream: &mut TcpStream) -> String {
    let mut received = Vec::new();
    stream.read_to_end(&mut received).await.ok();
    String::from_utf8(received).unwrap()
}

async fn get(address: SocketAddr, path: &str) -> (u16, String) {
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n").as_bytes()).await.unwrap();
    let reply = rest(&mut stream).await;
    let (head, body) = reply.split_once("\r\n\r\n").unwrap();
    (head.split(' ').nth(1).unwrap().parse().unwrap(), body.to_owned())
}

#[tokio::test]
async fn health_routes_follow_the_process() {
    let (address, health) = start("/metrics").await;
    let ok = (200, "ok".to_owned());
    assert_eq!(get(address, "/healthz").await, ok);
    assert_eq!(get(address, "/healthz/leader-election").await, ok);
    assert_eq!(get(address, "/readyz").await, (503, "the CSI driver is not connected".to_owned()));
    health.set_driver_connected(true);
    health.set_watches(Err("the caches are not synced".into()));
    assert_eq!(get(address, "/readyz").await, (503, "the caches are not synced".to_owned()));
    health.set_watches(Ok(()));
    assert_eq!(get(address, "/readyz?verbose").await, ok);
    health.set_election_check(|| Err("stuck".to_owned()));
    assert_eq!(get(address, "/healthz/leader-election").await, (500, "stuck".to_owned()));
}

#[tokio::test]
async fn the_metrics_path_matches_as_in_go() {
    for (metrics_path, path, served) in [
        ("/m", "/m", true),
        ("/m", "/metrics", false),
        ("/m", "/m/x", false),
        ("/m/", "/m", true),
        ("/m/", "/m/x", true),
        ("/", "/metrics", true),
        ("/", "/healthz", false),
    ] {
        let (_, body) = get(start(metrics_path).await.0, path).await;
        assert_eq!(body.contains("workqueue_depth"), served, "{path} with --metrics-path={metrics_path}");
    }
}

#[tokio::test]
async fn a_taken_port_is_an_error_that_names_the_flag() {
    let (address, _) = start("/metrics").await;
    let error = Server::bind(&settings(address.port(), "/metrics")).await.err().unwrap();
    assert!(error.to_string().contains("--http-endpoint"), "{error}");
}

#[tokio::test]
async fn idle_connections_give_way_to_a_probe() {
    let (address, _) = start("/metrics").await;
    let mut idle = Vec::new();
    for _ in 0..MAX_CONNECTIONS {
        idle.push(TcpStream::connect(address).await.unwrap());
    }
    assert_eq!(get(address, "/healthz").await.0, 200);
    for (index, answered) in [(0, false), (MAX_CONNECTIONS - 1, true)] {
        idle[index].write_all(b"GET /healthz HTTP/1.0\r\n\r\n").await.unwrap();
        assert_eq!(rest(&mut idle[index]).await.ends_with("ok"), answered, "connection {index}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_unfinished_request_is_cut_off() {
    let mut stream = TcpStream::connect(start("/metrics").await.0).await.unwrap();
    stream.write_all(b"GET /healthz HTTP/1.1\r\n").await.unwrap();
    assert_eq!(rest(&mut stream).await, "");
}

#[tokio::test]
async fn an_oversized_request_is_refused() {
    let mut stream = TcpStream::connect(start("/metrics").await.0).await.unwrap();
    let endless = format!("{:x<MAX_REQUEST_HEAD$}", "GET /healthz HTTP/1.1\r\nCookie: ");
    stream.write_all(endless.as_bytes()).await.unwrap();
    assert!(rest(&mut stream).await.starts_with("HTTP/1.1 431"));
}

#[tokio::test]
async fn bucket_bounds_are_spelled_as_in_go() {
    let (_, text) = get(start("/metrics").await.0, "/metrics").await;
    for family in ["queue", "work"] {
        let prefix = format!(r#"workqueue_{family}_duration_seconds_bucket{{name="csi-attacher-va",le=""#);
        let bounds = Vec::from_iter(text.lines().filter_map(|line| line.strip_prefix(&prefix)?.split('"').next()));
        assert_eq!(
            bounds.join(" "),
            "1e-08 1e-07 1e-06 9.999999999999999e-06 9.999999999999999e-05 0.001 0.01 0.1 1 10 +Inf"
        );
    }
    for (ours, gos) in [("0", "0"), ("0.0001", "0.0001"), ("2.5", "2.5"), ("600", "600"), ("1500000", "1.5e+06")] {
        let line = |bound| format!("a_bucket{{handle=\"0.00001\",le=\"{bound}\"}} 0.00001\n");
        assert_eq!(exposition::with_go_bounds(&line(ours)), line(gos));
    }
}

#[tokio::test]
async fn metrics_are_compressed_for_a_client_that_accepts_gzip() {
    let (address, _) = start("/metrics").await;
    for (accepted, compressed) in
        [("gzip", true), ("br, GZIP; q=0.5", true), ("gzip;q=0.0", false), ("identity", false)]
    {
        let (mut stream, mut reply) = (TcpStream::connect(address).await.unwrap(), Vec::new());
        stream
            .write_all(format!("GET /metrics HTTP/1.0\r\nAccept-Encoding: {accepted}\r\n\r\n").as_bytes())
            .await
            .unwrap();
        stream.read_to_end(&mut reply).await.unwrap();
        let (head, body) = reply.split_at(reply.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap() + 4);
        assert_eq!(String::from_utf8_lossy(head).contains("content-encoding: gzip"), compressed, "{accepted}");
        let text =
            if compressed { io::read_to_string(flate2::read::GzDecoder::new(body)) } else { io::read_to_string(body) };
        assert!(text.unwrap().contains("workqueue_depth"), "{accepted}");
    }
}
