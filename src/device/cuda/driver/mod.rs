//! The few CUDA driver calls that hashloom makes, each handle owned by a type.
//!
//! cudarc's raw layer is used because its safe one returns no compiler log, tracks events that
//! are not needed, and formats error codes, which is undefined for a code that it does not know.

use std::ffi::{CStr, c_char};
use std::ptr::{null, null_mut};
use std::sync::Arc;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute};
use hashloom_kernels::Chip;
use tracing::error;

pub(super) use self::function::Function;
pub(super) use self::memory::{Buffer, Pinned};
pub(super) use self::stream::{Event, Stream, argument};
use crate::device::Fault;
use crate::device::selector::{pci_address, uuid_text};

/// The first version with every call made here.
const OLDEST_DRIVER: i32 = 11_000;
/// The shared memory that a block has on any card, without asking for it.
const USUAL_SHARED_BYTES: u32 = 48 << 10;

/// Calls the driver. Every caller holds a [`Driver`] or something made from one, so the library is
/// loaded and has the function; each use says why its pointers are good.
macro_rules! call {
    ($name:ident($($argument:expr),*)) => {
        $crate::device::cuda::driver::check(
            stringify!($name),
            cudarc::driver::sys::$name($($argument),*) as u32,
        )
    };
}

// After the macro, so that they can use it.
mod function;
mod memory;
mod stream;

/// A function that a driver may lack. cudarc would panic instead.
///
/// # Safety
/// The library must be present, and `F` must be the function's type.
unsafe fn optional<F: Copy>(name: &CStr) -> Option<F> {
    // SAFETY: the caller vouches for both, and the library is never unloaded.
    unsafe { sys::culib().get::<F>(name.to_bytes_with_nul()) }.ok().map(|function| *function)
}

fn check(call: &str, code: u32) -> Result<(), Fault> {
    type Describe = unsafe extern "C" fn(u32, *mut *const c_char) -> u32;
    if code == 0 {
        return Ok(());
    }
    let mut words = null();
    // SAFETY: a call has been made, so the library is there. This is the type in `cuda.h`, and
    // on success the pointer is to static text that ends in a zero.
    let words = unsafe {
        let described = optional::<Describe>(c"cuGetErrorString").map(|it| it(code, &mut words));
        (described == Some(0) && !words.is_null()).then(|| CStr::from_ptr(words).to_string_lossy())
    };
    let words = words.unwrap_or("the driver does not say what that is".into());
    Err(fault(code, format!("CUDA error {code} in {call}: {words}")))
}

fn fault(code: u32, message: String) -> Fault {
    match code {
        // The PTX is refused, or the driver's compiler is missing.
        200 | 209 | 218 | 221..=223 => Fault::Uncompilable(message),
        // The driver is shutting down, a stub, without a card, or at odds with its kernel module.
        4 | 34 | 100 | 803 | 804 => Fault::Fatal(message),
        // After these faults of the card, `cuda.h` says that the process has to be restarted.
        214 | 226 | 700 | 702 | 714..=719 | 721 | 810 | 911 | 918 => Fault::Fatal(message),
        _ => Fault::Passing(message),
    }
}

/// Proof that the library is loaded, recent enough and initialised.
#[derive(Clone, Copy)]
pub(super) struct Driver {
    version: i32,
}

#[derive(Clone)]
pub(super) struct Card {
    pub driver: Driver,
    handle: sys::CUdevice,
    pub name: String,
    pub pci: String,
    pub uuid: String,
    pub chip: Chip,
    pub multiprocessors: u32,
}

impl Driver {
    pub(super) fn load() -> Result<Self, String> {
        // SAFETY: this loads NVIDIA's library, whose initialisers we have to trust.
        if !unsafe { sys::is_culib_present() } {
            return Err("no NVIDIA driver".into());
        }
        let mut version = 0;
        // SAFETY: every version has this function, and it writes one integer.
        unsafe { call!(cuDriverGetVersion(&mut version)) }.map_err(|fault| fault.to_string())?;
        let driver = Self { version };
        if version < OLDEST_DRIVER {
            let oldest = Self { version: OLDEST_DRIVER };
            let needed = format!("{oldest} (driver 450 or later) is needed");
            return Err(format!("the NVIDIA driver offers {driver}, and {needed}"));
        }
        // SAFETY: it takes no pointer.
        unsafe { call!(cuInit(0)) }.map_err(|fault| fault.to_string())?;
        Ok(driver)
    }

    pub(super) fn cards(self) -> Result<Vec<Card>, Fault> {
        let mut count = 0;
        // SAFETY: it writes one integer.
        unsafe { call!(cuDeviceGetCount(&mut count)) }?;
        let usable = |ordinal: i32| {
            self.card(ordinal).inspect_err(|fault| error!("a card is left out: {fault}")).ok()
        };
        Ok((0..count).filter_map(usable).collect())
    }

    fn card(self, ordinal: i32) -> Result<Card, Fault> {
        type GetUuid = unsafe extern "C" fn(*mut sys::CUuuid, sys::CUdevice) -> u32;
        let (mut handle, mut name, mut uuid) = (0, [0u8; 256], sys::CUuuid { bytes: [0; 16] });
        // SAFETY: each call writes to a local of the size that it is told or expects, and
        // `GetUuid` is the type in `cuda.h`.
        unsafe {
            call!(cuDeviceGet(&mut handle, ordinal))?;
            call!(cuDeviceGetName(name.as_mut_ptr().cast(), 255, handle))?;
            // Only the newer call tells a MIG slice from its card.
            match optional::<GetUuid>(c"cuDeviceGetUuid_v2") {
                Some(get_uuid) => check("cuDeviceGetUuid_v2", get_uuid(&mut uuid, handle))?,
                None => call!(cuDeviceGetUuid(&mut uuid, handle))?,
            }
        }
        let attribute = |which: Attribute| {
            let mut value = 0;
            // SAFETY: it writes one integer.
            unsafe { call!(cuDeviceGetAttribute(&mut value, which, handle)) }.map(|()| value as u32)
        };
        let arch = 10 * attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
            + attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let shared_bytes =
            attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?;
        Ok(Card {
            driver: self,
            handle,
            name: text(&name),
            pci: pci_address(
                attribute(Attribute::CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID)?,
                attribute(Attribute::CU_DEVICE_ATTRIBUTE_PCI_BUS_ID)?,
                attribute(Attribute::CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID)?,
                0,
            ),
            uuid: uuid_text(uuid.bytes.map(|byte| byte.to_ne_bytes()[0])),
            chip: Chip { arch, shared_bytes: shared_bytes.max(USUAL_SHARED_BYTES) as usize },
            multiprocessors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?.max(1),
        })
    }
}

impl std::fmt::Display for Driver {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "CUDA {}.{}", self.version / 1000, self.version % 1000 / 10)
    }
}

fn text(buffer: &[u8]) -> String {
    CStr::from_bytes_until_nul(buffer).unwrap_or_default().to_string_lossy().into_owned()
}

/// One of the driver's opaque pointers.
struct Handle<T>(*mut T);

// SAFETY: the driver's interface is thread-safe, and nothing here looks behind a handle.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

/// A card's primary context. It is never released, since that waits for the card.
pub(super) struct Context {
    handle: Handle<sys::CUctx_st>,
    driver: Driver,
}

impl Context {
    pub(super) fn new(card: &Card) -> Result<Arc<Self>, Fault> {
        let mut handle = null_mut();
        // Left to itself the driver spins while it waits, which takes a core for each thread.
        let flags = sys::CUctx_flags::CU_CTX_SCHED_BLOCKING_SYNC as u32;
        // SAFETY: the card's handle came from the driver, and the second call writes one pointer.
        unsafe {
            call!(cuDevicePrimaryCtxSetFlags_v2(card.handle, flags))?;
            call!(cuDevicePrimaryCtxRetain(&mut handle, card.handle))?;
        }
        Ok(Arc::new(Self { handle: Handle(handle), driver: card.driver }))
    }

    /// Makes this the calling thread's context.
    fn enter(&self) -> Result<(), Fault> {
        // SAFETY: the context stays retained for the life of the process.
        unsafe { call!(cuCtxSetCurrent(self.handle.0)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sticky_errors_are_fatal_and_unknown_ones_may_pass() {
        for code in [700, 702, 714, 719, 226, 721, 810, 911, 918] {
            assert!(matches!(fault(code, String::new()), Fault::Fatal(_)), "{code}");
        }
        assert!(matches!(fault(31337, String::new()), Fault::Passing(_)));
        assert_eq!(Driver { version: 13020 }.to_string(), "CUDA 13.2");
    }
}
