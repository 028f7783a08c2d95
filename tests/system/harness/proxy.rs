use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::Kube;

/// The network between a sidecar and the API server. It carries TLS as it is, and knows nothing of requests.
pub struct Proxy {
    /// A kubeconfig that leads through it.
    pub config: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    links: Vec<Arc<Link>>,
    is_cut: bool,
}

struct Link {
    ends: [TcpStream; 2],
    is_frozen: AtomicBool,
}

impl Proxy {
    pub fn to(kube: &Kube) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let ours = listener.local_addr().unwrap();
        let server = SocketAddr::from(([127, 0, 0, 1], kube.lab.port + 8));
        let config = format!("{}-{}", kube.config, ours.port());
        let direct = std::fs::read_to_string(&kube.config).unwrap();
        super::assert_has(&direct, server.to_string());
        std::fs::write(&config, direct.replace(&server.to_string(), &ours.to_string())).unwrap();

        let state = Arc::new(Mutex::new(State::default()));
        let proxy = Self { config, state: state.clone() };
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let mut state = state.lock();
                if !state.is_cut {
                    state.links.push(Link::open([client, TcpStream::connect(server).unwrap()]));
                }
            }
        });
        proxy
    }

    /// The open connections stay open and carry nothing more, as when a firewall forgets them. New ones work.
    pub fn freeze(&self) {
        self.state.lock().links.iter().for_each(|link| link.is_frozen.store(true, Ordering::SeqCst));
    }

    /// Closes the open connections, and each new one until `mend`.
    pub fn cut(&self) {
        let mut state = self.state.lock();
        state.is_cut = true;
        state.links.drain(..).for_each(|link| link.close());
    }

    pub fn mend(&self) {
        self.state.lock().is_cut = false;
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.cut();
    }
}

impl Link {
    fn open(ends: [TcpStream; 2]) -> Arc<Self> {
        let link = Arc::new(Self { ends, is_frozen: AtomicBool::new(false) });
        for from in [0, 1] {
            let link = link.clone();
            std::thread::spawn(move || link.carry(&link.ends[from], &link.ends[1 - from]));
        }
        link
    }

    fn carry(&self, mut from: &TcpStream, mut to: &TcpStream) {
        let mut buffer = [0; 16 << 10];
        loop {
            let length = from.read(&mut buffer).unwrap_or(0);
            if self.is_frozen.load(Ordering::SeqCst) {
                return;
            }
            if length == 0 || to.write_all(&buffer[..length]).is_err() {
                return self.close();
            }
        }
    }

    fn close(&self) {
        for end in &self.ends {
            let _ = end.shutdown(Shutdown::Both);
        }
    }
}
