//! A kubeconfig that kubectl takes works here too, or its fault is named.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tempfile::TempDir;

use crate::harness::*;

/// Connections to it stay on this machine, but neither kubectl nor we take it for loopback.
const REMOTE: &str = "0.0.0.0";

/// A folder for kubeconfigs of the shared lab.
struct Configs {
    folder: TempDir,
    token: String,
}

impl Configs {
    fn new() -> Self {
        let tokens = std::fs::read_to_string(Kube::shared().lab.state.join("kube/tokens.csv")).unwrap();
        Self { folder: scratch(), token: tokens.split(',').next().unwrap().into() }
    }

    fn file(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        let path = self.folder.path().join(name);
        std::fs::write(&path, contents).unwrap();
        path.display().to_string()
    }

    fn write(&self, host: &str, proxy: &str, user: Value) -> String {
        let lab = &Kube::shared().lab;
        let cluster = json!({
            "server": format!("https://{host}:{}", lab.port + 8),
            "tls-server-name": "127.0.0.1",
            "certificate-authority": lab.state.join("kube/apiserver.crt"),
            "proxy-url": proxy,
        });
        let config = json!({
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a", "namespace": unique()}}],
            "clusters": [{"name": "a", "cluster": cluster}],
            "users": [{"name": "a", "user": user}],
        });
        self.file(&unique(), config.to_string())
    }

    /// A user whose credential plugin gives out whatever is in the file `issued`.
    fn plugin(&self) -> Value {
        let arguments = [self.issue(&self.token)];
        json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never", "command": "/bin/cat", "args": arguments}})
    }

    fn issue(&self, token: &str) -> String {
        let status = json!({"token": token, "expirationTimestamp": "2100-01-01T00:00:00Z"});
        let credential = json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status});
        self.file("issued", credential.to_string())
    }
}

fn volumes(config: &str, variables: &str) -> Run {
    Run::of(&mut Sidecar::command(&format!("{variables} volumes --kubeconfig {config}")))
}

fn kubectl(config: &str, variables: &str) -> Run {
    let mut command = Command::new(Kube::shared().lab.state.join("bin/kubectl"));
    command.env_clear().envs(variables.split_whitespace().map(|word| word.split_once('=').unwrap()));
    Run::of(command.args(["--kubeconfig", config, "get", "--raw", "/api/v1/namespaces/default"]))
}

/// An HTTP proxy that leads only to the lab. Returns its address, and its count of tunnels.
fn tunnel() -> (String, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let count = Arc::new(AtomicUsize::new(0));
    let made = (listener.local_addr().unwrap().to_string(), count.clone());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let head = Vec::from_iter(
                BufReader::new(&client).lines().map_while(Result::ok).take_while(|line| !line.is_empty()),
            );
            assert!(head[0].starts_with("CONNECT "), "{head:?}");
            count.fetch_add(1, Ordering::SeqCst);
            let server = TcpStream::connect(("127.0.0.1", Kube::shared().lab.port + 8)).unwrap();
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            for ends in [[&client, &server], [&server, &client]] {
                let [mut from, mut to] = ends.map(|end| end.try_clone().unwrap());
                std::thread::spawn(move || std::io::copy(&mut from, &mut to));
            }
        }
    });
    made
}

#[test]
fn a_proxy_is_used_when_kubectl_uses_it() {
    let configs = Configs::new();
    let (proxy, tunnels) = tunnel();
    for (host, own_proxy, variables, is_proxied) in [
        (REMOTE, "", "HTTPS_PROXY=http://@", true),
        (REMOTE, "", "HTTPS_PROXY=@ NO_PROXY=,.example.com,10.0.0.0/8,", true),
        (REMOTE, "", "HTTPS_PROXY=http://@ NO_PROXY=a,,0.0.0.0", false),
        (REMOTE, "", "HTTPS_PROXY=http://@ NO_PROXY=*", false),
        ("127.0.0.1", "", "HTTPS_PROXY=http://@", false),
        ("127.0.0.1", "http://@", "", true),
        (REMOTE, "http://me:secret@@", "HTTPS_PROXY=http://127.0.0.1:1 NO_PROXY=*", true),
    ] {
        let fill = |text: &str| {
            text.rsplit_once('@').map_or(text.into(), |(start, end)| format!("{start}{proxy}{end}"))
        };
        let config = configs.write(host, &fill(own_proxy), json!({"token": configs.token}));
        for program in [kubectl, volumes] {
            let run = program(&config, &fill(variables));
            let outcome = (run.code, tunnels.swap(0, Ordering::SeqCst) > 0);
            assert_eq!(outcome, (0, is_proxied), "{host} {own_proxy} {variables}: {run:?}");
        }
    }
    let said =
        volumes(&configs.write(REMOTE, "ftp://me:secret@127.0.0.1:1", json!({})), "").fails(2, "socks5 URL");
    assert!(!said.contains("secret"));
}

#[test]
fn a_token_file_may_end_in_a_newline_and_outranks_a_token() {
    let configs = Configs::new();
    let path = configs.file("token", format!("{}\r\n", configs.token));
    for user in
        [json!({"tokenFile": path}), json!({"tokenFile": "token", "token": "expired"}), configs.plugin()]
    {
        let config = configs.write("127.0.0.1", "", user);
        kubectl(&config, "").ok();
        volumes(&config, "").ok();
    }
    volumes(&configs.write("127.0.0.1", "", json!({"tokenFile": "absent"})), "").fails(2, "tokenFile");
    assert_has(
        volumes(&configs.write("127.0.0.1", "", json!({"token": "expired"})), "").stderr,
        "Unauthorized",
    );
}

#[test]
fn refused_credentials_are_fetched_again() {
    let configs = Configs::new();
    let scene = Scene::new(Kube::shared());
    let name = scene.volume();
    let config = configs.write("127.0.0.1", "", configs.plugin());
    configs.issue("revoked");
    let watcher =
        Sidecar::launch(&format!("--watch-claims --storage-class {} --kubeconfig {config}", scene.id));
    watcher.await_log("Unauthorized");
    configs.issue(&configs.token);
    scene.request(&name, "2Gi");
    scene.await_grown(&name, "2Gi", 2 * GIB);
    assert!(!watcher.log().contains(&configs.token));
}

#[test]
fn a_certificate_that_rustls_cannot_take_is_named() {
    let configs = Configs::new();
    for (key, cause) in [("ed25519", "X.509 v1"), ("rsa:1024", "RSA of 2048")] {
        // Unlike the `openssl` command of any one release, this file is v1 for certain.
        let certificate = configs.file("v1.crt", include_str!("v1.crt"));
        let line = format!("req -new -newkey {key} -nodes -subj /CN=a -keyout key -out request");
        Run::of(Command::new("openssl").args(line.split(' ')).current_dir(&configs.folder)).ok();
        let user = json!({"client-certificate": certificate, "client-key": "key"});
        volumes(&configs.write("127.0.0.1", "", user), "").fails(2, cause);
    }
}
