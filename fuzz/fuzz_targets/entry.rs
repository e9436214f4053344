//! Fuzzes entries.

#![no_main]

use kinlog_fuzz::entry::TARGET;

libfuzzer_sys::fuzz_target!(init: TARGET.sow(), |input: &[u8]| TARGET.execute(input));
