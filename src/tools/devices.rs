//! `hashloom devices`: what `-d` takes.

use serde::Serialize;

use super::{Context, Listing, print, print_json};
use crate::device::{self, DeviceInfo};
use crate::failure::Failure;

#[derive(Serialize)]
struct Entry<'a> {
    #[serde(flatten)]
    info: &'a DeviceInfo,
    /// Whether the settings in force choose it.
    used: bool,
}

pub(super) fn run(listing: &Listing, context: &Context) -> Result<(), Failure> {
    let devices = device::list(&context.devices)?;
    if listing.json {
        let entries = devices.iter().map(|(info, used)| Entry { info, used: *used });
        return print_json(&Vec::from_iter(entries));
    }
    let widest = devices.iter().map(|(info, _)| info.name.len()).max().unwrap_or(0).max(4);
    let row = |[id, used, name, pci, uuid, driver]: [&str; 6]| {
        print(format_args!("{id:9} {used:4} {name:widest$}  {pci:12}  {uuid:36}  {driver}"))
    };
    row(["DEVICE", "USED", "NAME", "PCI", "UUID", "DRIVER"])?;
    for (info, used) in devices {
        let (pci, uuid) = (info.pci.as_deref().unwrap_or("-"), info.uuid.as_deref().unwrap_or("-"));
        row([&info.id, if used { "yes" } else { "no" }, &info.name, pci, uuid, &info.driver])?;
    }
    Ok(())
}
