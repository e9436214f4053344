//! Fuzzes log records.

#![no_main]

use kinlog_fuzz::log::TARGET;

libfuzzer_sys::fuzz_target!(init: TARGET.sow(), |input: &[u8]| TARGET.execute(input));
