//! The vfio-user side. Each message is handed to the device's thread and answered once it has
//! been acted on, so a register read never times out because this host is busy.

use std::error::Error;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;

use ferrule_sim::base::host::monotonic_now;
use ferrule_sim::base::shared::SharedMemory;
use vfio_bindings::bindings::vfio::{
    VFIO_IRQ_INFO_EVENTFD, VFIO_PCI_CONFIG_REGION_INDEX, VFIO_PCI_MSIX_IRQ_INDEX,
    VFIO_PCI_NUM_IRQS, VFIO_PCI_NUM_REGIONS, VFIO_REGION_INFO_FLAG_MMAP,
    VFIO_REGION_INFO_FLAG_READ, VFIO_REGION_INFO_FLAG_WRITE, vfio_region_info,
    vfio_region_sparse_mmap_area,
};
use vfio_user::{
    DmaMapFlags, DmaUnmapFlags, IrqInfo, Server, ServerBackend, ServerRegion, SparseArea,
};

use crate::function::{Function, Interrupts};
use crate::pci;

type Job = Box<dyn FnOnce(&mut Function) + Send>;

/// Serves `function` on a new socket until the one client disconnects.
pub fn serve(socket: &Path, mut function: Function) -> Result<(), Box<dyn Error>> {
    let regions = (0..VFIO_PCI_NUM_REGIONS).map(|index| region(index, &function.llq)).collect();
    let server =
        Server::new(socket, true, (0..VFIO_PCI_NUM_IRQS).map(interrupt).collect(), regions)
            .map_err(|error| format!("can't listen on {}: {error}", socket.display()))?;
    println!("listening");

    let (sender, jobs) = mpsc::channel::<Job>();
    let protocol = thread::spawn(move || server.run(&mut Relay(sender)));
    loop {
        match jobs.recv_timeout(function.step().saturating_sub(monotonic_now())) {
            Ok(job) => job(&mut function),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    Ok(protocol.join().map_err(|_| "QEMU sent a message that could not be parsed")??)
}

fn interrupt(index: u32) -> IrqInfo {
    let count = if index == VFIO_PCI_MSIX_IRQ_INDEX { pci::VECTORS } else { 0 };
    IrqInfo { index, flags: VFIO_IRQ_INFO_EVENTFD, count }
}

fn region(index: u32, llq: &SharedMemory) -> ServerRegion {
    let size = match index {
        pci::REGISTER_BAR => pci::REGISTER_BAR_SIZE,
        pci::LLQ_BAR => llq.len() as u64,
        pci::DOORBELL_BAR => pci::DOORBELL_BAR_SIZE as u64,
        VFIO_PCI_CONFIG_REGION_INDEX => pci::CONFIG_SIZE as u64,
        _ => 0,
    };
    let flags = if size > 0 { VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE } else { 0 };
    let argsz = size_of::<vfio_region_info>() as u32;
    let region_info = vfio_region_info { argsz, flags, index, size, ..Default::default() };
    let mut region = ServerRegion { region_info, sparse_areas: Vec::new(), mmap_fd: None };
    if let Some((file, offset)) = llq.backing().filter(|_| index == pci::LLQ_BAR) {
        region.region_info.flags |= VFIO_REGION_INFO_FLAG_MMAP;
        region.region_info.offset = offset;
        region.mmap_fd = Some(file.as_fd().as_raw_fd());
        // The library passes the descriptor only along with a sparse area.
        let area = vfio_region_sparse_mmap_area { offset: 0, size };
        region.sparse_areas.push(SparseArea { area });
    }
    region
}

struct Relay(Sender<Job>);

impl Relay {
    fn call<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Function) -> T + Send + 'static,
    ) -> io::Result<T> {
        let (sender, result) = mpsc::channel();
        // A job that is not taken is dropped, and its sender with it.
        let _ = self.0.send(Box::new(move |function| drop(sender.send(job(function)))));
        result.recv().map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

impl ServerBackend for Relay {
    /// Only configuration space is readable; BARs read as zero.
    fn region_read(&mut self, region: u32, offset: u64, data: &mut [u8]) -> io::Result<()> {
        let mut bytes = vec![0; data.len()];
        data.copy_from_slice(&self.call(move |function| {
            if region == VFIO_PCI_CONFIG_REGION_INDEX {
                function.config.read(offset as usize, &mut bytes);
            }
            bytes
        })?);
        Ok(())
    }

    fn region_write(&mut self, region: u32, offset: u64, data: &[u8]) -> io::Result<()> {
        let bytes = data.to_vec();
        self.call(move |function| match region {
            VFIO_PCI_CONFIG_REGION_INDEX => function.config.write(offset as usize, &bytes),
            bar => function.write_bar(bar, offset, &bytes),
        })
    }

    fn dma_map(
        &mut self,
        flags: DmaMapFlags,
        offset: u64,
        address: u64,
        size: u64,
        file: Option<File>,
    ) -> io::Result<()> {
        // ROMs and BARs come without a descriptor, or read-only. The device has no use for them.
        let Some(file) = file.filter(|_| flags.contains(DmaMapFlags::WRITE)) else { return Ok(()) };
        self.call(move |function| {
            function.guest.add(address, SharedMemory::map(file.as_fd(), offset, size as usize)?);
            Ok(())
        })?
    }

    fn dma_unmap(&mut self, flags: DmaUnmapFlags, address: u64, size: u64) -> io::Result<()> {
        let (address, size) =
            if flags.contains(DmaUnmapFlags::UNMAP_ALL) { (0, u64::MAX) } else { (address, size) };
        self.call(move |function| function.guest.remove(address, size))
    }

    fn reset(&mut self) -> io::Result<()> {
        self.call(Function::reset)
    }

    /// A count of zero turns every vector off; a vector that comes without a descriptor is off too.
    fn set_irqs(
        &mut self,
        index: u32,
        _: u32,
        start: u32,
        count: u32,
        files: Vec<File>,
    ) -> io::Result<()> {
        if index != VFIO_PCI_MSIX_IRQ_INDEX {
            return Ok(());
        }
        self.call(move |function| {
            if count == 0 {
                function.interrupts = Interrupts::default();
            }
            let mut files = files.into_iter();
            for vector in function.interrupts.0.iter_mut().skip(start as usize).take(count as usize)
            {
                *vector = files.next();
            }
        })
    }
}
