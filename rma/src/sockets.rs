//! A nap that ends when bytes come over TCP. MPI has no wait that leaves the core free, but where it uses
//! sockets, the kernel can tell when a poll is worth it. No call is collective, and none reads a socket.

use std::ffi::c_int;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::time::Duration;
use std::{fs, io, ptr};

/// Some of this process's TCP sockets, whoever owns them. One that is closed drops out.
#[derive(Debug)]
pub struct Sockets(OwnedFd);

impl Sockets {
    /// None at first.
    pub fn new() -> io::Result<Self> {
        // SAFETY: the call takes no pointer.
        match unsafe { libc::epoll_create1(libc::EPOLL_CLOEXEC) } {
            ..0 => Err(io::Error::last_os_error()),
            // SAFETY: the descriptor is new, so nothing else owns it.
            epoll => Ok(Self(unsafe { OwnedFd::from_raw_fd(epoll) })),
        }
    }

    /// Adds those that the process has now, and tells whether any was new.
    pub fn add_all(&self) -> bool {
        let names = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
        let numbers = names.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        numbers.filter(|&number| self.add(number)).count() > 0
    }

    fn add(&self, number: c_int) -> bool {
        let (mut protocol, mut len) = (0 as c_int, size_of::<c_int>() as libc::socklen_t);
        // Each arrival counts once, so bytes that their owner leaves unread do not end every nap.
        let mut event =
            libc::epoll_event { events: (libc::EPOLLIN | libc::EPOLLET).cast_unsigned(), u64: 0 };
        // SAFETY: the pointers are to live values of the given sizes. Neither call changes the descriptor,
        // so no harm is done if another thread has closed it, or its number stands for another by now.
        unsafe {
            libc::getsockopt(
                number,
                libc::SOL_SOCKET,
                libc::SO_PROTOCOL,
                (&raw mut protocol).cast(),
                &mut len,
            ) == 0
                && protocol == libc::IPPROTO_TCP
                && libc::epoll_ctl(self.0.as_raw_fd(), libc::EPOLL_CTL_ADD, number, &mut event) == 0
        }
    }

    /// Sleeps until one has new bytes that are unread, which it tells, or for `limit`.
    pub fn wait(&self, limit: Duration) -> bool {
        const EVENTS: c_int = 64;
        let exact = libc::timespec {
            tv_sec: limit.as_secs().cast_signed(),
            tv_nsec: limit.subsec_nanos().into(),
        };
        let mut epoll = libc::pollfd { fd: self.0.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        let mut events = [libc::epoll_event { events: 0, u64: 0 }; EVENTS as usize];
        // `epoll_wait` counts in whole milliseconds.
        let millis = c_int::try_from(limit.as_millis()).unwrap_or(c_int::MAX);
        // SAFETY: the pointers are to live values of the given lengths.
        unsafe {
            (millis > 0 || libc::ppoll(&mut epoll, 1, &exact, ptr::null()) > 0)
                && libc::epoll_wait(epoll.fd, events.as_mut_ptr(), EVENTS, millis) > 0
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn each_arrival_ends_one_wait_and_stays_for_its_owner() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut sender = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (mut receiver, sockets) = (listener.accept().unwrap().0, Sockets::new().unwrap());
        assert!(sockets.add_all() && !sockets.add_all());
        assert!(!sockets.wait(Duration::ZERO));
        sender.write_all(b"x").unwrap();
        assert!(sockets.wait(Duration::from_secs(30)) && !sockets.wait(Duration::ZERO));
        assert_eq!(receiver.read(&mut [0; 2]).unwrap(), 1);
    }
}
