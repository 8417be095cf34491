//! A moment on the command line: a date, a time, or a distance from now such as `30d`.

use jiff::civil::{Date, DateTime};
use jiff::tz::{Offset, TimeZone};
use jiff::{Span, Timestamp};

const FORMS: &str = "expected a date such as 2027-01-31, a time such as 2027-01-31T12:00Z, or a \
                     length such as 30min, 12h, 30d, 2w or 6mo";
const AMBIGUOUS: &str = "`m` could mean two things; write `min` for minutes, or `mo` for months";

/// A length counts back from now.
pub(super) fn past(text: &str) -> Result<Timestamp, String> {
    parse(text, Timestamp::now(), Span::negate)
}

/// A length counts on from now.
pub(super) fn future(text: &str) -> Result<Timestamp, String> {
    parse(text, Timestamp::now(), |length| length)
}

/// The day in UTC of a moment in the past.
pub(super) fn past_day(text: &str) -> Result<Date, String> {
    past(text).map(|time| Offset::UTC.to_datetime(time).date())
}

/// A date or a time without an offset is in UTC.
fn parse(text: &str, now: Timestamp, direct: fn(Span) -> Span) -> Result<Timestamp, String> {
    let from_now =
        |length: Span| now.to_zoned_datetime(TimeZone::UTC).checked_add(direct(length)).ok();
    let text = text.trim();
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit.eq_ignore_ascii_case("m")) {
        return Err(AMBIGUOUS.to_owned());
    }
    (text.parse().ok())
        .or_else(|| Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok())
        .or_else(|| {
            let length = text.to_lowercase().parse::<Span>().ok().filter(|it| !it.is_negative())?;
            Some(from_now(length)?.timestamp())
        })
        .ok_or_else(|| FORMS.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_times_and_lengths_are_read_and_a_bare_number_is_not() {
        let now = "2027-03-31T12:00Z".parse().unwrap();
        let back = |text| parse(text, now, Span::negate).map(|time| time.to_string());
        for (text, expected) in [
            ("2027-01-31", "2027-01-31T00:00:00Z"),
            ("2027-01-31T12:00+02:00", "2027-01-31T10:00:00Z"),
            ("2027-01-31 08:30", "2027-01-31T08:30:00Z"),
            ("0s", "2027-03-31T12:00:00Z"),
            ("90min", "2027-03-31T10:30:00Z"),
            ("30D", "2027-03-01T12:00:00Z"),
            ("2 weeks", "2027-03-17T12:00:00Z"),
            ("1mo", "2027-02-28T12:00:00Z"),
        ] {
            assert_eq!(back(text).as_deref(), Ok(expected), "{text}");
        }
        for text in ["6m", "6M", "P6M", "1y 6 m"] {
            assert_eq!(back(text), Err(AMBIGUOUS.to_owned()), "{text}");
        }
        for text in ["30", "", "-1d", "soon", "19998y"] {
            assert_eq!(back(text), Err(FORMS.to_owned()), "{text}");
        }
    }
}
