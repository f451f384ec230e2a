//! Reads a table in `/proc` with as few calls as possible.
//!
//! The kernel searches for its place again in each read of a table, even in the one that only reports the end.
//! `fs::read_to_string` begins with 32 bytes, and so makes it search many times.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

const BUFFER: usize = 8 * 1024;
/// The kernel fills a page with whole rows, and no row is half as long. So a shorter read is the last.
const SHORTEST_FULL_READ: usize = 2 * 1024;

pub fn read(path: impl AsRef<Path>) -> io::Result<String> {
    let (mut file, mut buffer, mut text) = (File::open(path)?, [0; BUFFER], Vec::new());
    loop {
        let length = file.read(&mut buffer)?;
        text.extend_from_slice(&buffer[..length]);
        if length < SHORTEST_FULL_READ {
            // A link's name may be any bytes.
            return Ok(String::from_utf8_lossy(&text).into_owned());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, process::Command};

    use nix::sched::{CloneFlags, unshare};

    #[test]
    #[ignore = "needs root: run tests/run"]
    fn tables_of_any_length_are_read_whole() {
        unshare(CloneFlags::CLONE_NEWNET).expect("this test makes a network namespace: run it as root");
        for routes in [1, 15, 31, 32, 250] {
            let add = format!("ip link set lo up; seq -f 'route replace 10.%g.0.0/16 dev lo' {routes} | ip -batch -");
            assert!(Command::new("sh").args(["-ec", &add]).status().unwrap().success());
            for table in ["route", "fib_trie"].map(|name| format!("/proc/thread-self/net/{name}")) {
                assert_eq!(super::read(&table).unwrap(), fs::read_to_string(&table).unwrap());
            }
        }
    }
}
