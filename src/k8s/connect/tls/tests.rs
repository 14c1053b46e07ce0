//! Handshakes in memory, with certificates that OpenSSL makes.

use std::{process::Command, time::Duration};

use rustls::{ClientConnection, Connection, ServerConfig, ServerConnection, SupportedProtocolVersion, version};
use tempfile::TempDir;

use super::*;
use crate::k8s::connect::load;

const LEAF: &str = "-addext basicConstraints=CA:FALSE";
const AUTHORITY: &str = "-addext basicConstraints=CA:TRUE";

struct Pki(TempDir);

impl Pki {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// Writes the files `name` and `name.key`, for the host `api`, valid for a day.
    fn issue(&self, name: &str, key: &str, options: &str) -> Identity {
        let key = if key.starts_with("P-") { format!("ec -pkeyopt ec_paramgen_curve:{key}") } else { key.into() };
        let arguments = format!(
            "req -config /dev/null -x509 -nodes -days 1 -subj /CN={name} -addext subjectAltName=DNS:api \
             -out {name} -keyout {name}.key -newkey {key} {options}"
        );
        let made = Command::new("openssl").args(arguments.split_whitespace()).current_dir(&self.0).output().unwrap();
        assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
        let read = |file: &str| fs::read(self.0.path().join(file)).unwrap();
        Identity { certificate: read(name), key: read(&format!("{name}.key")) }
    }

    fn leaf(&self, key: &str, hash: &str) -> Identity {
        self.issue("leaf", key, &format!("{LEAF} -CA ca -CAkey ca.key -{hash}"))
    }

    async fn client_trusting(&self, file: &str) -> Arc<ClientConfig> {
        let path = self.0.path().join("kubeconfig");
        let cluster =
            format!("clusters: [{{name: k, cluster: {{server: 'https://api', certificate-authority: {file}}}}}]");
        fs::write(&path, format!("current-context: c\ncontexts: [{{name: c, context: {{cluster: k}}}}]\n{cluster}"))
            .unwrap();
        Arc::new(client_config(&load(Some(&path)).await.unwrap(), None).unwrap())
    }
}

fn handshake(client: &Arc<ClientConfig>, server: &Identity) -> Result<(), Error> {
    handshake_in(&version::TLS13, client, certified(server).unwrap())
}

fn handshake_in(
    version: &'static SupportedProtocolVersion,
    client: &Arc<ClientConfig>,
    server: CertifiedKey,
) -> Result<(), Error> {
    let server = ServerConfig::builder_with_provider(PROVIDER.clone())
        .with_protocol_versions(&[version])?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(server)));
    let mut from = Connection::from(ClientConnection::new(client.clone(), "api".try_into().unwrap())?);
    let mut to = Connection::from(ServerConnection::new(Arc::new(server))?);
    while from.is_handshaking() || to.is_handshaking() {
        let mut bytes = Vec::new();
        from.write_tls(&mut bytes).unwrap();
        let mut unread = bytes.as_slice();
        while !unread.is_empty() {
            to.read_tls(&mut unread).unwrap();
            to.process_new_packets()?;
        }
        (from, to) = (to, from);
    }
    Ok(())
}

#[tokio::test]
async fn each_key_may_sign_with_each_hash_and_a_forgery_fails() {
    for key in ["P-256", "P-384", "P-521", "rsa:2048"] {
        let (pki, forger) = (Pki::new(), Pki::new());
        pki.issue("ca", key, AUTHORITY);
        forger.issue("ca", key, AUTHORITY);
        let client = pki.client_trusting("ca").await;
        for hash in ["sha256", "sha384", "sha512"] {
            assert_eq!(handshake(&client, &pki.leaf("P-256", hash)), Ok(()), "{key} with {hash}");
            let forged = handshake(&client, &forger.leaf("P-256", hash));
            assert_eq!(forged, Err(CertificateError::BadSignature.into()), "{key} with {hash}");
        }
    }
}

#[tokio::test]
async fn a_server_must_hold_the_key_of_its_p521_certificate() {
    let pki = Pki::new();
    let (server, other) = (pki.issue("server", "P-521", LEAF), pki.issue("other", "P-521", LEAF));
    let client = pki.client_trusting("server").await;
    for version in [&version::TLS12, &version::TLS13] {
        assert_eq!(handshake_in(version, &client, certified(&server).unwrap()), Ok(()));
        let impostor = CertifiedKey { key: certified(&other).unwrap().key, ..certified(&server).unwrap() };
        assert_eq!(handshake_in(version, &client, impostor), Err(CertificateError::BadSignature.into()));
    }
    assert!(certified(&Identity { key: other.key, ..server }).is_err());
}

#[test]
fn a_servers_own_certificate_is_an_authority_for_its_names_and_dates_only() {
    let pki = Pki::new();
    pki.issue("ca", "P-256", AUTHORITY);
    for options in [LEAF, AUTHORITY, &format!("{LEAF} -CA ca -CAkey ca.key")] {
        let [own, other] = [(); 2].map(|()| certificates(&pki.issue("own", "P-256", options).certificate).unwrap());
        let trust = Trust::Authorities { known: Mutex::new(own.clone()), file: None };
        let accepts = |server: &[u8], name: &str, hours: i64| {
            let seconds = UnixTime::now().as_secs().saturating_add_signed(hours * 3600);
            let now = UnixTime::since_unix_epoch(Duration::from_secs(seconds));
            trust.verify_server_cert(&server.into(), &[], &name.try_into().unwrap(), &[], now).is_ok()
        };
        assert!(accepts(&own[0], "api", 1), "{options}");
        for (server, name, hours) in [(&own, "other", 1), (&own, "api", -1), (&own, "api", 25), (&other, "api", 1)] {
            assert!(!accepts(&server[0], name, hours), "{options}: {name} after {hours} h");
        }
    }
}

#[tokio::test]
async fn a_kubeconfigs_authority_file_is_read_again_and_may_then_be_broken() {
    let pki = Pki::new();
    pki.issue("ca", "P-256", AUTHORITY);
    let (client, old) = (pki.client_trusting("ca").await, pki.leaf("P-256", "sha256"));
    assert_eq!(handshake(&client, &old), Ok(()));
    pki.issue("ca", "P-256", AUTHORITY);
    let new = pki.leaf("P-256", "sha256");
    assert_eq!([&old, &new].map(|server| handshake(&client, server).is_ok()), [false, true]);
    fs::write(pki.0.path().join("ca"), "-----BEGIN").unwrap();
    assert_eq!([&old, &new].map(|server| handshake(&client, server).is_ok()), [false, true]);
}
