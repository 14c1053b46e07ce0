use crate::k8s::connect::{client, load};

const SECRET: &str = "hunter2";

async fn loaded(cluster: &str, user: &str) -> anyhow::Result<kube::Config> {
    let file = tempfile::NamedTempFile::new()?;
    let text = format!(
        "current-context: c\ncontexts: [{{name: c, context: {{cluster: k, user: u, namespace: storage}}}}]\n\
         clusters: [{{name: k, cluster: {{{cluster}}}}}]\nusers: [{{name: u, user: {{{user}}}}}]\n"
    );
    std::fs::write(&file, text)?;
    load(Some(file.path())).await
}

#[tokio::test]
async fn credentials_never_go_to_a_plain_http_server() {
    for server in ["http://127.0.0.1:8001", "127.0.0.1:8001"] {
        let config = loaded(&format!("server: '{server}'"), "token: hunter2, as: someone").await.unwrap();
        assert_eq!(config.cluster_url, "http://127.0.0.1:8001/");
        assert_eq!(config.default_namespace, "storage");
        assert!(config.auth_info.token.is_none());
        assert_eq!(config.auth_info.impersonate.unwrap(), "someone");
    }
}

#[tokio::test]
async fn an_error_is_one_line_that_names_the_cause_and_quotes_no_credential() {
    let server = "server: 'https://127.0.0.1:1', insecure-skip-tls-verify: true";
    for (cluster, user, cause) in [
        (server, "token: [hunter2", "line "),
        (server, "exec: hunter2", "users[0].user.exec"),
        (server, r#"token: "hunter2\nx""#, "control characters"),
        (server, "tokenFile: absent", "cannot read the token file"),
        (server, "client-certificate-data: AAAA, client-key-data: hunter2!", "client-key: the data is not base64"),
        (server, "client-certificate-data: AAAA", "without client-key"),
        (server, "client-certificate-data: AAAA, client-key-data: AAAA", "client-certificate: no certificate"),
        (server, "auth-provider: {name: azure, config: {access-token: hunter2}}", "use an exec plugin"),
        ("", "", "server is not set"),
        ("server: 'https://me:hunter2@'", "", "server: not a valid URL"),
        ("server: 'ftp://127.0.0.1'", "", "https://"),
        ("server: 'https://127.0.0.1', certificate-authority: absent", "", "certificate-authority: cannot read"),
        (&format!("{server}, certificate-authority-data: AAAA"), "", "contradicts"),
        (&format!("{server}, proxy-url: 'ftp://me:hunter2@127.0.0.1'"), "", "socks5://"),
    ] {
        let error = loaded(cluster, user).await.and_then(client).err().unwrap_or_else(|| panic!("no {cause}"));
        let message = format!("{error:#}");
        assert!(message.contains(cause) && !message.contains(SECRET) && !message.contains('\n'), "{message}");
    }
}
