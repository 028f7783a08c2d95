//! A real Prometheus, which scrapes what a test says that the kubelets export.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::sync::Arc;

use parking_lot::Mutex;
use tempfile::TempDir;

use super::{Owned, Run, closed_port, json, scratch, wait_until};

pub struct Prometheus {
    pub url: String,
    exported: Arc<Mutex<String>>,
    _process: Owned,
    _folder: TempDir,
}

/// `claim` is `NAMESPACE/NAME`, and `labels` are more, like `,node="a"`.
pub fn kubelet_series(claim: &str, labels: &str, capacity: i64, used: i64) -> String {
    let (namespace, name) = claim.split_once('/').unwrap();
    let figures = [
        ("capacity_bytes", capacity),
        ("used_bytes", used),
        ("available_bytes", capacity - used),
        ("inodes", 1000),
        ("inodes_free", 900),
    ];
    let line = |(metric, value)| {
        format!(
            "kubelet_volume_stats_{metric}{{namespace={namespace:?},persistentvolumeclaim={name:?}{labels}}} {value}\n"
        )
    };
    figures.map(line).concat()
}

impl Prometheus {
    pub fn start() -> Self {
        let exported = Arc::new(Mutex::new(String::new()));
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let scrape =
            json!({"job_name": "kubelet", "static_configs": [{"targets": [listener.local_addr().unwrap()]}]});
        let text = exported.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                BufReader::new(&stream)
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|line| !line.is_empty())
                    .for_each(drop);
                let body = text.lock().clone();
                let _ = write!(stream, "HTTP/1.0 200 OK\r\ncontent-type: text/plain\r\n\r\n{body}");
            }
        });

        let folder = scratch();
        let config = json!({"global": {"scrape_interval": "2s"}, "scrape_configs": [scrape]});
        std::fs::write(folder.path().join("config"), config.to_string()).unwrap();
        let address = format!("127.0.0.1:{}", closed_port());
        let flags =
            ["--config.file", "config", "--storage.tsdb.path", "data", "--web.listen-address", &address];
        let process =
            Command::new("prometheus").args(flags).current_dir(&folder).stderr(Stdio::null()).spawn();
        Self {
            url: format!("http://{address}"),
            exported,
            _process: Owned(process.unwrap()),
            _folder: folder,
        }
    }

    /// Returns once Prometheus has scraped it.
    pub fn export(&self, series: &[String]) {
        let mark = fastrand::u32(1..);
        *self.exported.lock() = format!("{}mark {mark}\n", series.concat());
        wait_until("the scrape", || {
            let answer = Run::of(Command::new("promtool").args(["query", "instant", &self.url, "mark"]));
            answer.stdout.contains(&format!("=> {mark} "))
        });
    }
}
