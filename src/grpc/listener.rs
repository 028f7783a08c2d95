use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use socket2::{Domain, SockAddr, Socket, Type};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};

use crate::model::Address;

pub enum Listener {
    /// The file is dropped first: while we still listen, nobody takes it for stale and replaces it.
    Unix(SocketFile, UnixListener),
    Tcp(TcpListener),
}

pub enum Stream {
    Unix(UnixStream),
    Tcp(TcpStream),
}

impl Listener {
    pub async fn bind(address: &Address, socket_mode: u32) -> io::Result<Self> {
        match address {
            Address::Unix(path) => bind_unix(path, socket_mode),
            Address::Tcp(address) => TcpListener::bind(address).await.map(Self::Tcp),
        }
    }

    /// With the port that the system chose, if port 0 was asked for.
    pub fn address(&self) -> io::Result<Address> {
        match self {
            Self::Unix(file, _) => Ok(Address::Unix(file.path.clone())),
            Self::Tcp(listener) => Ok(Address::Tcp(listener.local_addr()?.to_string())),
        }
    }

    /// The next connection, and who made it.
    pub async fn accept(&self) -> io::Result<(Stream, String)> {
        match self {
            Self::Unix(_, listener) => {
                let (stream, _) = listener.accept().await?;
                let peer = stream.peer_cred()?;
                Ok((Stream::Unix(stream), format!("uid {} pid {}", peer.uid(), peer.pid().unwrap_or(0))))
            }
            Self::Tcp(listener) => {
                let (stream, peer) = listener.accept().await?;
                stream.set_nodelay(true)?;
                Ok((Stream::Tcp(stream), peer.to_string()))
            }
        }
    }
}

fn bind_unix(path: &Path, mode: u32) -> io::Result<Listener> {
    if let Some(folder) = path.parent() {
        DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
    }
    let address = SockAddr::unix(path)?;
    remove_if_stale(path, &address)?;
    let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
    // Linux gives the file the socket's own mode, so it is private from the moment it appears.
    fs::File::from(std::os::fd::OwnedFd::from(socket.try_clone()?))
        .set_permissions(Permissions::from_mode(0o600))?;
    socket.bind(&address)?;
    let file = SocketFile { path: path.to_owned(), inode: fs::symlink_metadata(path)?.ino() };
    fs::set_permissions(path, Permissions::from_mode(mode))?;
    socket.listen(1024)?;
    Ok(Listener::Unix(file, UnixListener::from_std(socket.into())?))
}

fn remove_if_stale(path: &Path, address: &SockAddr) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        Ok(found) if !found.file_type().is_socket() => {
            return Err(io::Error::other(
                "something other than a socket is at that path; remove it or choose another",
            ));
        }
        found => found?,
    };
    match Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?.connect(address) {
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => fs::remove_file(path),
        Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error),
        _ => Err(io::Error::other("another process is listening there; stop it or choose another path")),
    }
}

/// Removes the socket's file when dropped, unless a successor has replaced it.
pub struct SocketFile {
    path: PathBuf,
    inode: u64,
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if fs::symlink_metadata(&self.path).is_ok_and(|found| found.ino() == self.inode) {
            let _ = fs::remove_file(&self.path);
        }
    }
}
