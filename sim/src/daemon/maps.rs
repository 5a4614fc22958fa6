//! What a process has mapped, from `/proc/PID/maps`.
//!
//! Since Linux 6.11 the file answers a query about one address. Before, it must be read as far as
//! that address, at a cost that grows with every queue that the process has.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use super::sys::{MapQuery, query_map};

const READABLE: u64 = 1;
const WRITABLE: u64 = 1 << 1;
const SHARED: u64 = 1 << 3;

#[derive(Debug, PartialEq, Eq)]
pub struct Area {
    start: u64,
    pub end: u64,
    pub is_readable: bool,
    pub is_writable: bool,
    pub is_shared: bool,
}

impl Area {
    fn new(start: u64, end: u64, [is_readable, is_writable, is_shared]: [bool; 3]) -> Self {
        Self { start, end, is_readable, is_writable, is_shared }
    }

    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(3, |&byte| byte == b' ');
        let (start, end) = std::str::from_utf8(fields.next()?).ok()?.split_once('-')?;
        let [start, end] = [start, end].map(|hex| u64::from_str_radix(hex, 16).ok());
        let rights = fields.next()?;
        Some(Self::new(start?, end?, b"rws".map(|letter| rights.contains(&letter))))
    }
}

pub struct Maps(BufReader<File>);

impl Maps {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(BufReader::new(File::open(path)?)))
    }

    /// The area that holds `address`, which must be past those asked about before.
    pub fn area_at(&mut self, address: u64) -> io::Result<Option<Area>> {
        let Some(MapQuery { vma_start, vma_end, vma_flags, .. }) =
            query_map(self.0.get_ref(), address)
        else {
            return self.scan_to(address);
        };
        let rights = [READABLE, WRITABLE, SHARED].map(|flag| vma_flags & flag != 0);
        Ok(Some(Area::new(vma_start, vma_end, rights)))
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
