use super::*;

fn chosen(server: &str, variables: &[(&str, &str)]) -> anyhow::Result<Option<String>> {
    let environment = |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| (*value).to_owned());
    Ok(choose(&server.parse()?, environment)?.map(|proxy| proxy.to_string()))
}

#[test]
fn no_proxy_exempts_what_it_does_in_go() {
    for (server, no_proxy, exempt) in [
        ("localhost:6443", "", true),
        ("127.8.8.8", "", true),
        ("[::1]", "", true),
        ("10.96.0.1", "", false),
        ("10.96.0.1", "a.example, ,10.96.0.0/12,", true),
        ("10.96.0.1", "10.96.5.5/16", true),
        ("10.96.0.1", "10.0.0.0/12", false),
        ("10.96.0.1", "10.96.0.1:443", true),
        ("10.96.0.1", "10.96.0.1:80", false),
        ("10.96.0.1", ".0.1,10.96.*,<local>,/", false),
        ("10.96.0.1", "a.example,*", true),
        ("[fd00::1]:6443", "fd00::/8", true),
        ("[fd00::1]:6443", "FD00:0::1", true),
        ("[fd00::1]:6443", "[fd00::1]:6443", true),
        ("[fd00::1]:6443", "[fd00::1]:443", false),
        ("api.k8s.example", "k8s.example", true),
        ("api.k8s.example", "*.k8s.example", true),
        ("API.k8s.example", "api.K8S.example:443", true),
        ("api.k8s.example", ".api.k8s.example", false),
        ("api.k8s.example", "8s.example", false),
    ] {
        let proxy = chosen(&format!("https://{server}"), &[("HTTPS_PROXY", "http://p:3128"), ("no_proxy", no_proxy)]);
        assert_eq!(proxy.unwrap().is_none(), exempt, "{server} with NO_PROXY={no_proxy}");
    }
}

#[test]
fn the_servers_scheme_picks_the_variable() {
    let variables =
        [("HTTPS_PROXY", ""), ("https_proxy", "secure:1"), ("HTTP_PROXY", "upper:2"), ("http_proxy", "lower")];
    assert_eq!(chosen("https://api", &variables).unwrap().unwrap(), "http://secure:1/");
    assert_eq!(chosen("http://api", &variables).unwrap().unwrap(), "http://upper:2/");
}

#[test]
fn a_bad_proxy_is_named_but_not_quoted() {
    let error = chosen("https://api", &[("HTTPS_PROXY", "http://me:hunter 2@p")]).unwrap_err();
    assert_eq!(format!("{error:#}"), "HTTPS_PROXY: not a valid URL");
}
