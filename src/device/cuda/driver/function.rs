//! Compiling PTX for a card.

use std::ffi::{CString, c_void};
use std::ptr::{null_mut, without_provenance_mut};
use std::sync::Arc;

use cudarc::driver::sys::{self, CUjit_option as Jit};

use super::{Context, Handle, USUAL_SHARED_BYTES, text};
use crate::device::Fault;

/// A compiled kernel.
pub(crate) struct Function {
    context: Arc<Context>,
    module: Handle<sys::CUmod_st>,
    pub(super) handle: Handle<sys::CUfunc_st>,
    /// The shared memory for each of its blocks.
    pub(super) shared_bytes: u32,
}

impl Function {
    /// This waits for the card, but only once the machine code is made.
    pub(crate) fn compile(
        context: &Arc<Context>,
        ptx: &str,
        entry: &str,
        shared_bytes: u32,
    ) -> Result<Self, Fault> {
        context.enter()?;
        let image = assemble(context, ptx)?;
        let (entry, mut module) = (CString::new(entry).unwrap_or_default(), null_mut());
        // SAFETY: the image is the driver's own work, and holds its length.
        unsafe { call!(cuModuleLoadData(&mut module, image.as_ptr().cast())) }?;
        let (context, handle) = (context.clone(), Handle(null_mut()));
        let mut function = Self { context, module: Handle(module), handle, shared_bytes };
        // SAFETY: the module is loaded, and the name ends in a zero.
        unsafe { call!(cuModuleGetFunction(&mut function.handle.0, module, entry.as_ptr())) }?;
        if shared_bytes > USUAL_SHARED_BYTES {
            let most = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            // SAFETY: the function is alive.
            unsafe { call!(cuFuncSetAttribute(function.handle.0, most, shared_bytes as i32)) }?;
        }
        Ok(function)
    }
}

/// Machine code for the context's card. Loading the PTX itself would compile it too, but every launch
/// on the card would wait for that. The linker holds none up.
fn assemble(context: &Context, ptx: &str) -> Result<Vec<u8>, Fault> {
    let mut source = CString::new(ptx).unwrap_or_default().into_bytes_with_nul();
    let mut log = [0u8; 2048];
    let mut options = [Jit::CU_JIT_ERROR_LOG_BUFFER, Jit::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values: [*mut c_void; 2] =
        [log.as_mut_ptr().cast(), without_provenance_mut(log.len() - 1)];
    let (mut linker, mut image, mut length) = (null_mut(), null_mut(), 0);
    let (kind, name) = (sys::CUjitInputType::CU_JIT_INPUT_PTX, c"kernel".as_ptr());
    // SAFETY: each option has its value, both outlive the linker, and the log has the size given. The
    // source ends in a zero. The image belongs to the linker, and is copied while that lives.
    let assembled = unsafe {
        call!(cuLinkCreate_v2(2, options.as_mut_ptr(), values.as_mut_ptr(), &mut linker))?;
        let (start, bytes) = (source.as_mut_ptr().cast(), source.len());
        let copy =
            call!(cuLinkAddData_v2(linker, kind, start, bytes, name, 0, null_mut(), null_mut()))
                .and_then(|()| call!(cuLinkComplete(linker, &mut image, &mut length)))
                .map(|()| std::slice::from_raw_parts(image.cast::<u8>(), length).to_vec());
        let _ = call!(cuLinkDestroy(linker));
        copy
    };
    assembled.map_err(|fault| match fault {
        Fault::Uncompilable(error) => {
            let version =
                ptx.lines().find_map(|line| line.strip_prefix(".version ")).unwrap_or_default();
            Fault::Uncompilable(format!(
                "{error} (PTX {version} on {}) {}",
                context.driver,
                text(&log)
            ))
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
