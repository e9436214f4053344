//! Parses durations, sizes and roles, such as `30s`, `2GiB` and `reader`.

use std::ops::RangeInclusive;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use kinlog::Role;

const SHORTEST: Duration = Duration::from_millis(10);
const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);
/// What the library takes as a retention, or as a limit on history.
const AGES: RangeInclusive<Duration> =
    Duration::from_secs(60)..=Duration::from_secs(3660 * 24 * 3600);

pub(super) fn duration(text: &str) -> Result<Duration, &'static str> {
    humantime::parse_duration(text).map_err(|error| match error {
        humantime::DurationError::NumberOverflow => "that is too long: give a shorter duration",
        _ => "expected a number with a unit, such as 500ms, 30s, 2h or 7d",
    })
}

/// The time between two runs of something that repeats.
pub(super) fn period(text: &str) -> Result<Duration, String> {
    match duration(text)? {
        period if (SHORTEST..=LONGEST).contains(&period) => Ok(period),
        _ => Err("it must be from 10ms to a year".to_owned()),
    }
}

/// How long a message lasts, or is kept.
pub(super) fn age(text: &str) -> Result<Duration, &'static str> {
    let age = duration(text).ok().filter(|age| AGES.contains(age));
    age.ok_or("give a time from a minute to ten years, such as 12h, 30d, 4w, 6months or 1y")
}

/// A number of bytes, perhaps with a unit: `MB` is a power of 1,000, and `MiB` one of 1,024.
pub(super) fn bytes(text: &str) -> Result<u64, &'static str> {
    const EXPECTED: &str = "expected a number of bytes, such as 1000000, 500MB or 2GiB";
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.strip_suffix('b').unwrap_or(unit);
    let (prefix, base) = match unit.strip_suffix('i') {
        Some(prefix) if !prefix.is_empty() => (prefix, 1024u128),
        _ => (unit, 1000),
    };
    let power = ["", "k", "m", "g", "t", "p"].iter().position(|known| *known == prefix);
    let scale = base.pow(power.ok_or(EXPECTED)? as u32);
    let (whole, fraction) = number.trim().split_once('.').unwrap_or((number.trim(), ""));
    let digits: u64 = format!("{whole}{fraction}").parse().map_err(|_| EXPECTED)?;
    let divisor = 10u128.checked_pow(fraction.len() as u32).ok_or(EXPECTED)?;
    u64::try_from(u128::from(digits) * scale / divisor).map_err(|_| "that is too many bytes")
}

/// One of the roles with these names.
pub(super) fn role(names: &'static [&'static str]) -> impl TypedValueParser<Value = Role> {
    PossibleValuesParser::new(names).map(|name| match &*name {
        "admin" => Role::Admin,
        "reader" => Role::Reader,
        _ => Role::Member,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ages_are_read_as_people_type_them_and_printed_so_that_they_read_back() {
        let forms = [
            ("60s", "1 minute"),
            ("90s", "90 seconds"),
            ("1d 12h", "36 hours"),
            (" 30 days ", "30 days"),
            ("4w", "28 days"),
            ("6m", "6 minutes"),
            ("6M", "6 months"),
            ("10y", "10 years"),
            ("60500ms", "1m 500ms"),
        ];
        for (typed, printed) in forms {
            assert_eq!(crate::text::length(age(typed).unwrap()), printed);
            assert_eq!(age(printed), age(typed));
        }
        for wrong in ["", "30", "0", "59s", "11y", "-1d", "1,5d", "99999999999999999999y"] {
            assert!(age(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn sizes_take_decimal_and_binary_units() {
        let sizes = ["4096", "12B", "500MB", "2GiB", "1.5 kb", "3k"].map(bytes);
        assert_eq!(sizes, [4096, 12, 500_000_000, 2 << 30, 1500, 3000].map(Ok));
        for wrong in ["", "MB", "-1", "1iB", "1XB", "1.2.3", "1e9", "1é"] {
            assert!(bytes(wrong).unwrap_err().starts_with("expected a number"), "{wrong}");
        }
        assert_eq!(bytes("99999PiB"), Err("that is too many bytes"));
    }
}
