//! One manual page for all commands, made from their definitions.

use std::io::{self, Write};

use clap::Command;
use clap_mangen::Man;

const CLOSING_SECTIONS: &str = include_str!("manual.roff");

pub(super) fn render(program: Command) -> io::Result<Vec<u8>> {
    let mut page = Vec::new();
    let top = Man::new(program.clone());
    top.render_title(&mut page)?;
    top.render_name_section(&mut page)?;
    top.render_synopsis_section(&mut page)?;
    top.render_options_section(&mut page)?;
    for command in program.get_subcommands() {
        let (name, about) = (command.get_name(), command.get_about().unwrap_or_default());
        writeln!(page, ".SH \"HASHLOOM {}\"\n{about}.", name.to_uppercase())?;
        if name == "run" {
            writeln!(page, "It takes the options above.")?;
            continue;
        }
        let mut options = Vec::new();
        Man::new(command.clone().disable_help_flag(true)).render_options_section(&mut options)?;
        // The command's heading stands in for that of its options.
        for line in String::from_utf8_lossy(&options).lines() {
            if !line.starts_with(".SH") {
                writeln!(page, "{line}")?;
            }
        }
    }
    page.write_all(CLOSING_SECTIONS.as_bytes())?;
    Ok(page)
}
