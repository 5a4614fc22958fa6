//! Building one uverbs ioctl.

use core::marker::PhantomData;

use ferrule_abi::uverbs::DriverId;
use ferrule_abi::uverbs::ioctl::{Attr, AttrFlags, Header, Method, UHW_IN, UHW_OUT};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::DriverData;
use crate::{Result, bail};

/// More than any method takes.
const MAX_ATTRS: usize = 16;

/// An ioctl with its attributes. It borrows every buffer that they point to.
#[repr(C)]
pub struct Call<'a> {
    header: Header,
    attrs: [Attr; MAX_ATTRS],
    /// An attribute did not fit, so the call must not be made.
    overflowed: bool,
    buffers: PhantomData<&'a mut [u8]>,
}

impl<'a> Call<'a> {
    /// A call of `method` with no attributes yet.
    pub fn new(method: Method) -> Self {
        let header = Header { object_id: method.object, method_id: method.id, ..Header::default() };
        Self { header, attrs: FromZeros::new_zeroed(), overflowed: false, buffers: PhantomData }
    }

    fn push(&mut self, attr_id: u16, len: usize, data: u64) -> &mut Self {
        match (self.attrs.get_mut(usize::from(self.header.num_attrs)), u16::try_from(len)) {
            (Some(attr), Ok(len)) => {
                *attr = Attr { attr_id, len, flags: AttrFlags::MANDATORY, attr_data: 0, data };
                self.header.num_attrs += 1;
            }
            _ => self.overflowed = true,
        }
        self
    }

    /// Passes a value of up to 8 bytes.
    pub fn value<T: IntoBytes + Immutable>(&mut self, id: u16, value: T) -> &mut Self {
        const { assert!(size_of::<T>() <= 8) };
        self.push(id, size_of::<T>(), packed(value.as_bytes()))
    }

    /// Passes an enum's value, which always takes 8 bytes.
    pub fn constant(&mut self, id: u16, value: impl Into<u64>) -> &mut Self {
        self.value(id, value.into())
    }

    /// Passes a struct or an array.
    pub fn input(
        &mut self,
        id: u16,
        value: &'a (impl IntoBytes + Immutable + ?Sized),
    ) -> &mut Self {
        let bytes = value.as_bytes();
        let data = match bytes.len() {
            ..=8 => packed(bytes),
            _ => bytes.as_ptr().expose_provenance() as u64,
        };
        self.push(id, bytes.len(), data)
    }

    /// Has the kernel fill `place`.
    pub fn output<T>(&mut self, id: u16, place: &'a mut T) -> &mut Self
    where
        T: FromBytes + IntoBytes + ?Sized,
    {
        let bytes = place.as_mut_bytes();
        self.push(id, bytes.len(), bytes.as_mut_ptr().expose_provenance() as u64)
    }

    /// Names a kernel object.
    pub fn handle(&mut self, id: u16, handle: u32) -> &mut Self {
        self.push(id, 0, handle.into())
    }

    /// Asks for the handle of the object that the call creates. It must be the first attribute.
    pub fn new_handle(&mut self, id: u16) -> &mut Self {
        self.push(id, 0, 0)
    }

    /// Passes a descriptor.
    pub fn fd(&mut self, id: u16, fd: i32) -> &mut Self {
        self.push(id, 0, i64::from(fd) as u64)
    }

    /// Lets a kernel that doesn't know the last attribute ignore it.
    pub fn optional(&mut self) -> &mut Self {
        if let Some(last) = self.attrs.iter_mut().take(self.header.num_attrs.into()).next_back() {
            last.flags = AttrFlags::empty();
        }
        self
    }

    /// Adds the driver's part of the command and reply.
    pub fn driver(&mut self, data: DriverData<'a>) -> &mut Self {
        if !data.input.is_empty() {
            self.input(UHW_IN, data.input);
        }
        if !data.output.is_empty() {
            self.output(UHW_OUT, data.output);
        }
        self
    }

    /// After a successful call, the answer to [`new_handle`](Self::new_handle).
    pub fn created(&self) -> u32 {
        self.attrs[0].data as u32
    }

    pub(super) fn method(&self) -> Method {
        Method { object: self.header.object_id, id: self.header.method_id }
    }

    /// Completes the header, and returns the ioctl's argument.
    pub(super) fn seal(&mut self, driver: DriverId) -> Result<*mut Self> {
        if self.overflowed {
            bail!(EINVAL, "an argument is over the 65535 bytes that an ioctl carries");
        }
        let length = size_of::<Header>() + usize::from(self.header.num_attrs) * size_of::<Attr>();
        self.header.length = length as u16;
        self.header.driver_id = driver;
        Ok(self)
    }
}

fn packed(bytes: &[u8]) -> u64 {
    let mut word = [0; 8];
    word.iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
    u64::from_ne_bytes(word)
}
