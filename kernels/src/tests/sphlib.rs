//! Thomas Pornin's hashes, which the `x16rs-sys` crate compiles.

use std::ffi::c_void;

use x16rs_sys as _;

/// `None` if the crate lacks that stage.
pub(super) fn digest(stage: &str, message: &[u8]) -> Option<Vec<u8>> {
    // Larger than any of the library's contexts, and aligned for them.
    let mut context = [0u64; 128];
    let mut digest = vec![0u8; stage.parse::<crate::Chain>().ok()?.digest_bytes()];
    macro_rules! hash {
        ($init:ident, $update:ident, $close:ident) => {{
            unsafe extern "C" {
                fn $init(context: *mut c_void);
                fn $update(context: *mut c_void, data: *const c_void, length: usize);
                fn $close(context: *mut c_void, digest: *mut c_void);
            }
            // SAFETY: these are the signatures in the library's headers, and each buffer is large enough.
            unsafe {
                $init(context.as_mut_ptr().cast());
                $update(context.as_mut_ptr().cast(), message.as_ptr().cast(), message.len());
                $close(context.as_mut_ptr().cast(), digest.as_mut_ptr().cast());
            }
        }};
    }
    match stage {
        "luffa-224" => hash!(sph_luffa224_init, sph_luffa224, sph_luffa224_close),
        "luffa-256" => hash!(sph_luffa256_init, sph_luffa256, sph_luffa256_close),
        "luffa-384" => hash!(sph_luffa384_init, sph_luffa384, sph_luffa384_close),
        "luffa-512" => hash!(sph_luffa512_init, sph_luffa512, sph_luffa512_close),
        "blake-512" => hash!(sph_blake512_init, sph_blake512, sph_blake512_close),
        "bmw-512" => hash!(sph_bmw512_init, sph_bmw512, sph_bmw512_close),
        "groestl-512" => hash!(sph_groestl512_init, sph_groestl512, sph_groestl512_close),
        "jh-512" => hash!(sph_jh512_init, sph_jh512, sph_jh512_close),
        "skein-512" => hash!(sph_skein512_init, sph_skein512, sph_skein512_close),
        "cubehash-512" => hash!(sph_cubehash512_init, sph_cubehash512, sph_cubehash512_close),
        "shavite-512" => hash!(sph_shavite512_init, sph_shavite512, sph_shavite512_close),
        "simd-512" => hash!(sph_simd512_init, sph_simd512, sph_simd512_close),
        "echo-512" => hash!(sph_echo512_init, sph_echo512, sph_echo512_close),
        "hamsi-512" => hash!(sph_hamsi512_init, sph_hamsi512, sph_hamsi512_close),
        "fugue-512" => hash!(sph_fugue512_init, sph_fugue512, sph_fugue512_close),
        "shabal-512" => hash!(sph_shabal512_init, sph_shabal512, sph_shabal512_close),
        "whirlpool" => hash!(sph_whirlpool_init, sph_whirlpool, sph_whirlpool_close),
        _ => return None,
    }
    Some(digest)
}
