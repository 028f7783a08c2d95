use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// A long line between a server and its clients. It has no length at first.
#[derive(Clone, Default)]
pub struct Distance {
    one_way: Arc<Mutex<Duration>>,
}

impl Distance {
    pub fn carry(&self, from: SocketAddr, to: SocketAddr) {
        let listener = TcpListener::bind(from).unwrap();
        let distance = self.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(to) else { continue };
                distance.delay(client.try_clone().unwrap(), server.try_clone().unwrap());
                distance.delay(server, client);
            }
        });
    }

    pub fn set_round_trip(&self, time: Duration) {
        *self.one_way.lock() = time / 2;
    }

    fn delay(&self, mut from: TcpStream, mut to: TcpStream) {
        let (send, receive) = mpsc::channel::<(Instant, Vec<u8>)>();
        let one_way = self.one_way.clone();
        to.set_nodelay(true).unwrap();
        thread::spawn(move || {
            let mut buffer = [0; 16 << 10];
            while let Ok(length @ 1..) = from.read(&mut buffer) {
                let _ = send.send((Instant::now() + *one_way.lock(), buffer[..length].to_vec()));
            }
        });
        thread::spawn(move || {
            for (arrival, bytes) in receive {
                thread::sleep(arrival.saturating_duration_since(Instant::now()));
                let _ = to.write_all(&bytes);
            }
            let _ = to.shutdown(Shutdown::Both);
        });
    }
}
