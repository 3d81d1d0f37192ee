//! The ways to name a device.

use std::fmt;
use std::str::FromStr;

/// One entry of `-d`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Selector {
    Cpu,
    EveryGpu,
    Cuda(usize),
    OpenCl(usize),
    /// An OpenCL platform's number, and a device's there.
    OnPlatform(usize, usize),
    /// Spelled as [`super::DeviceInfo`] does.
    Pci(String),
    Uuid(String),
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_ascii_lowercase();
        let number = |prefix: &str| text.strip_prefix(prefix)?.parse().ok();
        let selector = match text.as_str() {
            "cpu" => Some(Self::Cpu),
            "gpu" => Some(Self::EveryGpu),
            _ => number("cuda:").or(number("")).map(Self::Cuda),
        };
        selector
            .or_else(|| number("opencl:").map(Self::OpenCl))
            .or_else(|| {
                let (platform, device) = text.strip_prefix("opencl:")?.split_once(':')?;
                Some(Self::OnPlatform(platform.parse().ok()?, device.parse().ok()?))
            })
            .or_else(|| parse_pci(&text).map(Self::Pci))
            .or_else(|| parse_uuid(&text).map(Self::Uuid))
            .ok_or_else(|| format!("{text:?} is not a device; use cpu, gpu, cuda:N, opencl:N, a PCI address or a UUID, as `hashloom devices` lists them"))
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu"),
            Self::EveryGpu => f.write_str("gpu"),
            Self::Cuda(number) => write!(f, "cuda:{number}"),
            Self::OpenCl(number) => write!(f, "opencl:{number}"),
            Self::OnPlatform(platform, device) => write!(f, "opencl:{platform}:{device}"),
            Self::Pci(name) | Self::Uuid(name) => f.write_str(name),
        }
    }
}

crate::input::keys::as_text!(Selector);

/// Takes the spellings of `lspci` (`01:00.0`), `lspci -D` and `nvidia-smi` (`00000000:01:00.0`).
fn parse_pci(text: &str) -> Option<String> {
    let (rest, function) = text.split_once('.')?;
    let fields = rest.split(':').chain([function]).map(|field| u32::from_str_radix(field, 16).ok());
    match *fields.collect::<Option<Vec<u32>>>()? {
        [bus, slot, function] => Some(pci_address(0, bus, slot, function)),
        [domain, bus, slot, function] => Some(pci_address(domain, bus, slot, function)),
        _ => None,
    }
}

pub(super) fn pci_address(domain: u32, bus: u32, slot: u32, function: u32) -> String {
    format!("{domain:04x}:{bus:02x}:{slot:02x}.{function:x}")
}

fn parse_uuid(text: &str) -> Option<String> {
    let digits = text.strip_prefix("gpu-").or(text.strip_prefix("mig-")).unwrap_or(text);
    Some(uuid_text(crate::input::hex::bytes(&digits.replace('-', "")).ok()?.try_into().ok()?))
}

pub(super) fn uuid_text(bytes: [u8; 16]) -> String {
    [0..4, 4..6, 6..8, 8..10, 10..16].map(|group| hex::encode(&bytes[group])).join("-")
}
