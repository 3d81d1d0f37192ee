#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| hashloom::fuzzing::pool_messages("tari", bytes));
