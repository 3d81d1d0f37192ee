//! The `hashloom` program.

fn main() -> std::process::ExitCode {
    hashloom::run_command_line()
}
