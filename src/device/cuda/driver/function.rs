//! Compiling PTX for a card.

use std::ffi::{CString, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUjit_option as Jit};

use super::{Context, Driver, Handle, text};
use crate::device::Fault;

/// A compiled kernel.
pub(crate) struct Function {
    context: Arc<Context>,
    module: Handle<sys::CUmod_st>,
    pub(super) handle: Handle<sys::CUfunc_st>,
}

impl Function {
    pub(crate) fn compile(context: &Arc<Context>, ptx: String, entry: &str) -> Result<Self, Fault> {
        context.enter()?;
        let (image, mut module) = (assemble(context.driver, ptx)?, null_mut());
        let entry = CString::new(entry).unwrap_or_default();
        // SAFETY: the image is the driver's own work, and holds its length.
        unsafe { call!(cuModuleLoadData(&mut module, image.as_ptr().cast())) }?;
        let mut function =
            Self { context: context.clone(), module: Handle(module), handle: Handle(null_mut()) };
        // SAFETY: the module is loaded, and the name ends in a zero.
        unsafe { call!(cuModuleGetFunction(&mut function.handle.0, module, entry.as_ptr())) }?;
        Ok(function)
    }
}

/// PTX as machine code for the current context's card. Loading the PTX itself would compile it too,
/// but every launch on the card would wait for that. The linker holds none up.
fn assemble(driver: Driver, ptx: String) -> Result<Vec<u8>, Fault> {
    let version = ptx.lines().find_map(|line| line.strip_prefix(".version "));
    let versions = format!("PTX {} on {driver}", version.unwrap_or_default());
    let mut ptx = CString::new(ptx).unwrap_or_default().into_bytes_with_nul();
    let mut log = [0u8; 2048];
    let mut options = [Jit::CU_JIT_ERROR_LOG_BUFFER, Jit::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values =
        [log.as_mut_ptr().cast::<c_void>(), std::ptr::without_provenance_mut(log.len() - 1)];
    let (kind, source) = (sys::CUjitInputType::CU_JIT_INPUT_PTX, ptx.as_mut_ptr().cast());
    let (mut linker, mut image, mut bytes, name) = (null_mut(), null_mut(), 0, c"kernel".as_ptr());
    // SAFETY: there are two options, which outlive the linker, and the log has the size given. The
    // text ends in a zero. The image belongs to the linker, and is copied while that lives.
    let assembled = unsafe {
        call!(cuLinkCreate_v2(2, options.as_mut_ptr(), values.as_mut_ptr(), &mut linker))?;
        let copy = call!(cuLinkAddData_v2(
            linker,
            kind,
            source,
            ptx.len(),
            name,
            0,
            null_mut(),
            null_mut()
        ))
        .and_then(|()| call!(cuLinkComplete(linker, &mut image, &mut bytes)))
        .map(|()| std::slice::from_raw_parts(image.cast::<u8>(), bytes).to_vec());
        let _ = call!(cuLinkDestroy(linker));
        copy
    };
    assembled.map_err(|fault| match fault {
        Fault::Uncompilable(error) => {
            Fault::Uncompilable(format!("{error} ({versions}) {}", text(&log)))
        }
        other => other,
    })
}

impl Drop for Function {
    fn drop(&mut self) {
        // SAFETY: the module is ours, and whoever launches it waits for the launch while holding it.
        let _ = self.context.enter().and_then(|()| unsafe { call!(cuModuleUnload(self.module.0)) });
    }
}
