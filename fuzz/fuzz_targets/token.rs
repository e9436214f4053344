//! Fuzzes tokens and other Bech32 text.

#![no_main]

use kinlog_fuzz::token::TARGET;

libfuzzer_sys::fuzz_target!(init: TARGET.sow(), |input: &[u8]| TARGET.execute(input));
