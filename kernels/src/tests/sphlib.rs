//! Thomas Pornin's Luffa, which the `x16rs-sys` crate compiles.

use std::ffi::c_void;

use x16rs_sys as _;

pub(super) fn luffa(bits: usize, message: &[u8]) -> Vec<u8> {
    // Larger than any of the library's contexts, and aligned for them.
    let mut context = [0u64; 64];
    let mut digest = vec![0u8; bits / 8];
    macro_rules! hash {
        ($init:ident, $update:ident, $close:ident) => {{
            unsafe extern "C" {
                fn $init(context: *mut c_void);
                fn $update(context: *mut c_void, data: *const c_void, length: usize);
                fn $close(context: *mut c_void, digest: *mut c_void);
            }
            // SAFETY: these are the signatures in `sph_luffa.h`, and each buffer is large enough.
            unsafe {
                $init(context.as_mut_ptr().cast());
                $update(context.as_mut_ptr().cast(), message.as_ptr().cast(), message.len());
                $close(context.as_mut_ptr().cast(), digest.as_mut_ptr().cast());
            }
        }};
    }
    match bits {
        224 => hash!(sph_luffa224_init, sph_luffa224, sph_luffa224_close),
        256 => hash!(sph_luffa256_init, sph_luffa256, sph_luffa256_close),
        384 => hash!(sph_luffa384_init, sph_luffa384, sph_luffa384_close),
        _ => hash!(sph_luffa512_init, sph_luffa512, sph_luffa512_close),
    }
    digest
}
