//! Ids, addresses, durations and counts. Ids cross as the text that the command line prints.

use std::time::Duration;

use kinlog::{Address, Card, Cursor, EpochId, GroupId, IdentityId, InvitationId, MessageId};

use crate::error::{KinlogError, Result};

/// Text that does not parse makes the call fail with `InvalidArgument`.
macro_rules! as_text {
    ($($name:ident),*) => {$(
        uniffi::custom_type!($name, String, {
            remote,
            lower: |value| value.to_string(),
            try_lift: |text| Ok(text.parse::<$name>().map_err(KinlogError::invalid)?),
        });
    )*};
}

as_text!(Address, Card, Cursor, EpochId, GroupId, IdentityId, InvitationId, MessageId);

/// It has a name of its own so that Kotlin can map it to its own duration, and not to Java's.
pub(crate) struct TimeSpan(pub(crate) Duration);

/// A peer can sign a retention of any length, and Python's `timedelta` ends at 999,999,999 days.
const LONGEST_SPAN: Duration = Duration::from_secs(999_999_999 * 24 * 3600);

uniffi::custom_type!(TimeSpan, Duration, {
    lower: |span| span.0.min(LONGEST_SPAN),
    try_lift: |duration| Ok(TimeSpan(duration)),
});

/// Reads a device's id or its card.
pub(crate) fn newcomer(text: &str) -> Result<kinlog::Newcomer> {
    let is_card = text.trim_start().to_ascii_lowercase().starts_with("kincard1");
    let parsed = match is_card {
        true => text.parse().map(kinlog::Newcomer::Card),
        false => text.parse().map(kinlog::Newcomer::Id),
    };
    parsed.map_err(KinlogError::invalid)
}

/// A count on its way out.
pub(crate) fn count(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

/// A count on its way in, as the argument called `name`.
pub(crate) fn unsigned<T: TryFrom<i64>>(name: &str, number: impl Into<i64>) -> Result<T> {
    let number = number.into();
    let problem = if number < 0 { "give none below 0" } else { "give a smaller one" };
    T::try_from(number).map_err(|_| {
        KinlogError::invalid(format!("{number} is out of range for {name}: {problem}"))
    })
}

/// Converts each item of a list.
pub(crate) fn each<T, U: From<T>>(items: Vec<T>) -> Vec<U> {
    items.into_iter().map(U::from).collect()
}
