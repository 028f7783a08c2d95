use std::sync::LazyLock;

use kube::config::Kubeconfig;
use serde_json::{Value, json};

use super::lab::Lab;
use super::{block_on, unique};

/// A control plane. Paths without a leading slash are under `/api/v1/`.
pub struct Kube {
    pub lab: Lab,
    pub config: String,
    pub client: kube::Client,
}

impl Kube {
    pub const DEFAULT: &str = "1.30.3";

    /// With an unmodified controller manager, which has no `rbd`.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Kube> = LazyLock::new(|| Kube::of(Lab::shared()));
        &SHARED
    }

    /// With the controller manager's expander off, so that every change to a claim is ours.
    pub fn without_expander() -> &'static Self {
        static SHARED: LazyLock<Kube> = LazyLock::new(|| Kube::private(Kube::DEFAULT, "LAB_EXPANDER=off"));
        &SHARED
    }

    /// A claim that is created just after its volume is bound only at the binder's next pass, so those are frequent.
    pub fn private(version: &str, settings: &str) -> Self {
        Self::with_flags(
            version,
            &format!("LAB_AUDIT=on {settings}"),
            "--kube-api-qps 200 --kube-api-burst 400 --pvclaimbinder-sync-period 1s",
        )
    }

    pub fn with_flags(version: &str, settings: &str, manager_flags: &str) -> Self {
        let lab = Lab::private(settings);
        lab.run(&format!("kube-up {version} {manager_flags}"));
        Self::of(lab)
    }

    fn of(lab: Lab) -> Self {
        let config = format!("{}/kube/kubeconfig", lab.state.display());
        let client =
            block_on(async { kube::Client::try_from(Kubeconfig::read_from(&config).unwrap()).unwrap() });
        Self { lab, config, client }
    }

    /// A kubeconfig whose requests the audit log attributes to `user`.
    pub fn config_as(&self, user: &str, group: &str) -> String {
        let path = format!("{}-{user}-{group}", self.config);
        let admin = std::fs::read_to_string(&self.config).unwrap();
        std::fs::write(
            &path,
            admin.replace("{token:", &format!("{{as: {user}, as-groups: [\"{group}\"], token:")),
        )
        .unwrap();
        path
    }

    /// Gives `user` these rules of a ClusterRole.
    pub fn grant(&self, user: &str, rules: Value) {
        let api = "/apis/rbac.authorization.k8s.io/v1";
        let role = unique();
        self.create(&format!("{api}/clusterroles"), json!({"metadata": {"name": role}, "rules": rules}));
        let binding = json!({"metadata": {"name": role}, "roleRef": {"kind": "ClusterRole", "name": role}, "subjects": [{"kind": "User", "name": user}]});
        self.create(&format!("{api}/clusterrolebindings"), binding);
    }

    /// What `user` has asked of a private API server, like `patch persistentvolumeclaims/status a`.
    pub fn requests_by(&self, user: &str) -> Vec<String> {
        let log = std::fs::read_to_string(self.lab.state.join("kube/audit.log")).unwrap();
        let entries = log
            .lines()
            .filter(|line| line.contains(user))
            .filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let describe = |entry: Value| {
            let field = |name| entry["objectRef"][name].as_str().unwrap_or_default();
            let resource = format!("{}/{}", field("resource"), field("subresource"));
            format!(
                "{} {} {}",
                entry["verb"].as_str().unwrap(),
                resource.trim_end_matches('/'),
                field("name")
            )
        };
        entries.filter(|entry| entry["impersonatedUser"]["username"] == user).map(describe).collect()
    }

    pub fn writes_by(&self, user: &str) -> Vec<String> {
        self.requests_by(user)
            .into_iter()
            .filter(|request| !["get", "list", "watch"].iter().any(|verb| request.starts_with(verb)))
            .collect()
    }

    pub async fn send(&self, method: &str, path: &str, body: &Value) -> kube::Result<Value> {
        let uri = if path.starts_with('/') { path.to_owned() } else { format!("/api/v1/{path}") };
        let kind = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        self.client
            .request(
                http::Request::builder()
                    .method(method)
                    .uri(uri)
                    .header("content-type", kind)
                    .body(body)
                    .unwrap(),
            )
            .await
    }

    pub fn request(&self, method: &str, path: &str, body: &Value) -> kube::Result<Value> {
        block_on(self.send(method, path, body))
    }

    /// Null if there is no such object.
    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        match self.request("GET", path, &Value::Null) {
            Err(kube::Error::Api(status)) if status.code == 404 => Value::Null,
            found => found.unwrap(),
        }
    }

    #[track_caller]
    pub fn create(&self, path: &str, object: Value) -> Value {
        self.request("POST", path, &object).unwrap()
    }

    #[track_caller]
    pub fn patch(&self, path: &str, patch: Value) -> Value {
        self.request("PATCH", path, &patch).unwrap()
    }

    #[track_caller]
    pub fn delete(&self, path: &str) {
        self.request("DELETE", path, &Value::Null).unwrap();
    }
}
