//! Keeps down the host memory that a GPU's driver and the C allocator take.

/// The driver maps some 6 MiB for each queue to a card, and by default makes many more, and far
/// longer ones, than a search fills. With fewer queues than streams, though, a new job would wait
/// behind the launches that it is to cut short.
#[cfg(target_os = "linux")]
fn cuda_settings() -> [(&'static str, String); 3] {
    [
        ("CUDA_DEVICE_MAX_CONNECTIONS", super::cuda::ALL_STREAMS.to_string()),
        ("CUDA_DEVICE_MAX_COPY_CONNECTIONS", "1".into()),
        ("CUDA_SCALE_LAUNCH_QUEUES", "0.25x".into()),
    ]
}

/// Sets up a process that is to run for long. Batch hashing is faster without this. It has to be
/// called before any thread is started. A driver setting that the user has made stays.
pub(crate) fn keep_small() {
    #[cfg(target_os = "linux")]
    for (name, value) in cuda_settings() {
        if std::env::var_os(name).is_none() {
            // SAFETY: there is no other thread yet, which could be reading the environment.
            unsafe { std::env::set_var(name, value) };
        }
    }
    // This is the size from which glibc gives a freed buffer back to the system. Unless it is set,
    // it rises to 32 MiB, and then each thread keeps the largest buffers that it has ever used.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes no pointer, and no other thread is allocating.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10);
    }
}

/// A compiler frees tens of megabytes in small pieces, which glibc would otherwise keep.
pub(super) fn release_freed() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes no pointer, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}
