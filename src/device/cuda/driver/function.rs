//! Compiling PTX for a card.

use std::ffi::{CString, c_void};
use std::ptr::{null_mut, without_provenance_mut};
use std::sync::Arc;

use cudarc::driver::sys::{self, CUjit_option as Jit};

use super::{Context, Handle, text};
use crate::device::Fault;
use crate::device::memory::in_turn;

/// Machine code for a context's card.
pub(crate) struct Image {
    context: Arc<Context>,
    bytes: Vec<u8>,
}

impl Image {
    /// Loading the PTX itself would compile it too, but every launch on the card would wait for
    /// that. The linker holds none up.
    pub(crate) fn assemble(
        context: &Arc<Context>,
        modules: impl IntoIterator<Item = String>,
        max_registers: Option<u32>,
    ) -> Result<Self, Fault> {
        context.enter()?;
        let mut modules = modules.into_iter().peekable();
        let version = |ptx: &String| {
            ptx.lines().find_map(|line| line.strip_prefix(".version ")).map(String::from)
        };
        let version = modules.peek().and_then(version).unwrap_or_default();
        let mut log = [0u8; 2048];
        let mut options =
            vec![Jit::CU_JIT_ERROR_LOG_BUFFER, Jit::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values: Vec<*mut c_void> =
            vec![log.as_mut_ptr().cast(), without_provenance_mut(log.len() - 1)];
        if let Some(registers) = max_registers {
            options.push(Jit::CU_JIT_MAX_REGISTERS);
            values.push(without_provenance_mut(registers as usize));
        }
        let (mut linker, mut image, mut length) = (null_mut(), null_mut(), 0);
        // SAFETY: each option has its value, both outlive the linker, and the log has the size
        // given. The image belongs to the linker, and is copied while that lives.
        let assembled = unsafe {
            let count = options.len() as u32;
            call!(cuLinkCreate_v2(count, options.as_mut_ptr(), values.as_mut_ptr(), &mut linker))?;
            let copy = modules
                .try_for_each(|ptx| in_turn(|| add_module(linker, ptx)))
                .and_then(|()| in_turn(|| call!(cuLinkComplete(linker, &mut image, &mut length))))
                .map(|()| std::slice::from_raw_parts(image.cast::<u8>(), length).to_vec());
            let _ = call!(cuLinkDestroy(linker));
            copy
        };
        let bytes = assembled.map_err(|fault| match fault {
            Fault::Uncompilable(error) => {
                let (driver, log) = (context.driver, text(&log));
                Fault::Uncompilable(format!("{error} (PTX {version} on {driver}) {log}"))
            }
            other => other,
        })?;
        Ok(Self { context: context.clone(), bytes })
    }

    /// This waits for the card.
    pub(crate) fn load(self, entry: &str) -> Result<Function, Fault> {
        self.context.enter()?;
        let (entry, mut module) = (CString::new(entry).unwrap_or_default(), null_mut());
        // SAFETY: the image is the driver's own work, and holds its length.
        unsafe { call!(cuModuleLoadData(&mut module, self.bytes.as_ptr().cast())) }?;
        let mut function =
            Function { context: self.context, module: Handle(module), handle: Handle(null_mut()) };
        // SAFETY: the module is loaded, and the name ends in a zero.
        unsafe { call!(cuModuleGetFunction(&mut function.handle.0, module, entry.as_ptr())) }?;
        Ok(function)
    }
}

/// # Safety
/// The linker must be alive.
unsafe fn add_module(linker: sys::CUlinkState, ptx: String) -> Result<(), Fault> {
    let mut ptx = CString::new(ptx).unwrap_or_default().into_bytes_with_nul();
    let (kind, name) = (sys::CUjitInputType::CU_JIT_INPUT_PTX, c"kernel".as_ptr());
    let (source, length) = (ptx.as_mut_ptr().cast(), ptx.len());
    // SAFETY: the text ends in a zero, and the driver keeps no pointer to it.
    unsafe {
        call!(cuLinkAddData_v2(linker, kind, source, length, name, 0, null_mut(), null_mut()))
    }
}

/// A compiled kernel.
pub(crate) struct Function {
    context: Arc<Context>,
    module: Handle<sys::CUmod_st>,
    pub(super) handle: Handle<sys::CUfunc_st>,
}

impl Drop for Function {
    fn drop(&mut self) {
        // SAFETY: the module is ours, and whoever launches it waits for the launch while holding it.
        let _ = self.context.enter().and_then(|()| unsafe { call!(cuModuleUnload(self.module.0)) });
    }
}
