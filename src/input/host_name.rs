//! This machine's name.

/// Stands in for the system's name, which in a container is not the machine's.
const VARIABLE: &str = "HASHLOOM_HOSTNAME";

/// Linux has it in a file, and Windows in a variable.
pub(crate) fn host_name() -> Option<String> {
    let name = std::env::var(VARIABLE)
        .or_else(|_| std::fs::read_to_string("/proc/sys/kernel/hostname"))
        .or_else(|_| std::env::var("COMPUTERNAME"));
    Some(name.ok()?.trim().to_owned()).filter(|name| !name.is_empty())
}

/// `text` with each `{hostname}` filled in. The name stops at its first dot, since pools take a dot
/// for the start of the worker.
pub(crate) fn with_host_name(text: &str) -> Result<String, String> {
    const MARK: &str = "{hostname}";
    let lower = text.to_ascii_lowercase();
    let mut filled = text.to_owned();
    for (start, _) in lower.rmatch_indices(MARK) {
        let name = host_name().ok_or(format!("this host's name is unknown; set {VARIABLE}"))?;
        filled.replace_range(start..start + MARK.len(), name.split('.').next().unwrap_or(&name));
    }
    Ok(filled)
}
