//! What a process has mapped, from `/proc/PID/maps`.
//!
//! Since Linux 6.11 the file answers a query about one address. Before, it must be read as far as
//! that address, at a cost that grows with every queue that the process has.

#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::fd::AsRawFd;
use std::path::Path;

const PROCMAP_QUERY: u32 = 0xc068_6611;
const READABLE: u64 = 1;
const WRITABLE: u64 = 1 << 1;
const SHARED: u64 = 1 << 3;

/// The start of `struct procmap_query`, which the kernel takes at any size.
#[repr(C)]
#[derive(Default)]
struct Query {
    size: u64,
    query_flags: u64,
    query_addr: u64,
    vma_start: u64,
    vma_end: u64,
    vma_flags: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Area {
    start: u64,
    pub end: u64,
    pub is_readable: bool,
    pub is_writable: bool,
    pub is_shared: bool,
}

impl Area {
    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(3, |&byte| byte == b' ');
        let (start, end) = std::str::from_utf8(fields.next()?).ok()?.split_once('-')?;
        let (start, end) =
            (u64::from_str_radix(start, 16).ok()?, u64::from_str_radix(end, 16).ok()?);
        let rights = fields.next()?;
        Some(Self {
            start,
            end,
            is_readable: rights.contains(&b'r'),
            is_writable: rights.contains(&b'w'),
            is_shared: rights.contains(&b's'),
        })
    }
}

pub struct Maps(BufReader<File>);

impl Maps {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(BufReader::new(File::open(path)?)))
    }

    /// The area that holds `address`, which must be past those asked about before.
    pub fn area_at(&mut self, address: u64) -> io::Result<Option<Area>> {
        let mut query =
            Query { size: size_of::<Query>() as u64, query_addr: address, ..Default::default() };
        // SAFETY: the kernel writes no more of the struct than its `size`.
        if unsafe { libc::ioctl(self.0.get_ref().as_raw_fd(), PROCMAP_QUERY as _, &raw mut query) }
            == 0
        {
            let Query { vma_start: start, vma_end: end, vma_flags: flags, .. } = query;
            return Ok(Some(Area {
                start,
                end,
                is_readable: flags & READABLE != 0,
                is_writable: flags & WRITABLE != 0,
                is_shared: flags & SHARED != 0,
            }));
        }
        self.scan_to(address)
    }

    fn scan_to(&mut self, address: u64) -> io::Result<Option<Area>> {
        for line in (&mut self.0).split(b'\n') {
            if let Some(area) = Area::parse(&line?).filter(|area| area.end > address) {
                return Ok(Some(area).filter(|area| area.start <= address));
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reading_the_file_agrees_with_asking_it() {
        let maps = || Maps::open(Path::new("/proc/self/maps")).unwrap();
        let rights = |area: Option<Area>| area.map(|area| (area.is_readable, area.is_writable));
        let (constant, variable) = ("constant", Box::new(0));
        for (address, expected) in [
            (constant.as_ptr() as u64, Some((true, false))),
            (&raw const *variable as u64, Some((true, true))),
            (8, None),
        ] {
            assert_eq!(rights(maps().area_at(address).unwrap()), expected);
            assert_eq!(rights(maps().scan_to(address).unwrap()), expected);
        }
    }
}
