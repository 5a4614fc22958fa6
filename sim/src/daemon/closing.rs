//! What holds a file open after its descriptor has been closed.
//!
//! In the kernel a mapping holds its file open too, so a context's queues go on working until they
//! have been unmapped.

use std::fs;
use std::rc::Rc;

use super::process::Client;
use crate::base::ids::FileId;

/// One process's hold on an open file.
pub struct Hold {
    pub file: FileId,
    pub client: Rc<Client>,
    /// The inode of the memory that it has mapped through the file, if any.
    pub queues: Option<u64>,
}

impl Hold {
    /// A process that has ended, or has become another program, has lost its mappings already.
    pub fn is_mapped(&self) -> bool {
        self.queues.is_some_and(|inode| {
            let maps = fs::read(self.client.proc("maps")).unwrap_or_default();
            let inode = inode.to_string();
            String::from_utf8_lossy(&maps).lines().any(|line| {
                let mut fields = line.split_whitespace().skip(4);
                fields.next() == Some(&inode)
                    && fields.next().is_some_and(|it| it.starts_with("/memfd:"))
            })
        })
    }
}
