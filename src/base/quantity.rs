//! Exact Kubernetes quantities: parsing, arithmetic and printing, with no floats in between. A quantity such as `250m`
//! or `512Mi` is held as a whole number of thousandths, so two spellings of one amount compare equal.

use std::borrow::Cow;
use std::fmt;
use std::iter::Sum;
use std::num::NonZeroU64;
use std::ops::{Add, Sub};
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A non-negative amount, in thousandths of a core or of a byte. Arithmetic saturates.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Quantity(NonZeroU64);

/// Set in every quantity, so that an `Option` of one takes no more room.
const PRESENT: u64 = 1 << 63;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseError {
    #[error("{0:?} is not a quantity; write one like 250m, 2 or 512Mi")]
    Malformed(String),
    #[error("the quantity {0:?} is negative")]
    Negative(String),
    #[error("the quantity {0:?} is out of range; the most is 1Pi")]
    TooLarge(String),
}

/// Digits beyond these only round up, which keeps every product inside 128 bits.
const SIGNIFICANT_DIGITS: usize = 19;

impl Quantity {
    pub const ZERO: Self = Self::from_millis(0);
    pub const MILLI: Self = Self::from_millis(1);
    pub const ONE: Self = Self::from_millis(1000);
    pub const MIB: Self = Self::from_millis(1000 << 20);
    pub const GIB: Self = Self::from_millis(1000 << 30);
    /// The most that parses. No machine has this much, and sums of a few still fit in 64 bits.
    pub const LARGEST: Self = Self::from_millis(1000 << 50);
    pub const UNBOUNDED: Self = Self::from_millis(i64::MAX);

    pub const fn from_millis(millis: i64) -> Self {
        match NonZeroU64::new(if millis < 0 { PRESENT } else { PRESENT | millis as u64 }) {
            Some(bits) => Self(bits),
            None => unreachable!(),
        }
    }

    pub const fn millis(self) -> i64 {
        (self.0.get() & !PRESENT) as i64
    }

    /// Rounds measured cores or bytes up to the next thousandth.
    pub fn from_units(units: f64) -> Self {
        Self::from_millis((units * 1000.0).ceil() as i64).min(Self::LARGEST)
    }

    pub fn units(self) -> f64 {
        self.millis() as f64 / 1000.0
    }

    /// Reads a ceiling, for which "too large to hold" means that nothing reaches it.
    pub fn parse_ceiling(text: &str) -> Result<Self, ParseError> {
        match text.parse() {
            Err(ParseError::TooLarge(_)) => Ok(Self::UNBOUNDED),
            other => other,
        }
    }

    pub fn round_up(self, unit: Self) -> Self {
        (self + (unit - Self::MILLI)).round_down(unit)
    }

    pub fn round_down(self, unit: Self) -> Self {
        Self::from_millis(self.millis() - self.millis() % unit.millis().max(1))
    }

    pub fn is_multiple_of(self, unit: Self) -> bool {
        self.round_down(unit) == self
    }

    /// `self * numerator / denominator`, rounded down.
    pub fn scale_down(self, numerator: i64, denominator: i64) -> Self {
        self.scale(numerator, denominator, 0)
    }

    /// `self * numerator / denominator`, rounded up.
    pub fn scale_up(self, numerator: i64, denominator: i64) -> Self {
        self.scale(numerator, denominator, denominator.max(1) - 1)
    }

    pub fn times(self, factor: i64) -> Self {
        self.scale_down(factor, 1)
    }

    pub fn distance(self, other: Self) -> Self {
        self.max(other) - self.min(other)
    }

    fn scale(self, numerator: i64, denominator: i64, bias: i64) -> Self {
        let product = i128::from(self.millis()) * i128::from(numerator.max(0)) + i128::from(bias);
        Self::from_millis(i64::try_from(product / i128::from(denominator.max(1))).unwrap_or(i64::MAX))
    }
}

impl Default for Quantity {
    fn default() -> Self {
        Self::ZERO
    }
}

impl Add for Quantity {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self::from_millis(self.millis().saturating_add(other.millis()))
    }
}

impl Sub for Quantity {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self::from_millis(self.millis() - other.millis())
    }
}

impl Sum for Quantity {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Add::add)
    }
}

impl FromStr for Quantity {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let excerpt = || text.chars().take(40).collect::<String>();
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let number_end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.');
        let (number, suffix) = unsigned.split_at(number_end.unwrap_or(unsigned.len()));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let has_digits = whole.len() + fraction.len() > 0 && !fraction.contains('.');
        if !has_digits {
            return Err(ParseError::Malformed(excerpt()));
        }
        let (power_of_ten, power_of_two) = suffix_powers(suffix).ok_or_else(|| ParseError::Malformed(excerpt()))?;

        let mut digits = whole.bytes().chain(fraction.bytes()).skip_while(|&d| d == b'0');
        let kept = digits.by_ref().take(SIGNIFICANT_DIGITS);
        let mantissa = kept.fold(0, |sum, digit| sum * 10 + u128::from(digit - b'0'));
        if mantissa == 0 {
            return Ok(Self::ZERO);
        }
        if text.starts_with('-') {
            return Err(ParseError::Negative(excerpt()));
        }
        let dropped = digits.clone().count() as i64;
        let mantissa = (mantissa + u128::from(digits.any(|d| d != b'0'))) << power_of_two;
        let exponent = power_of_ten.saturating_add(3 + dropped - fraction.len() as i64);
        let scale = u32::try_from(exponent.unsigned_abs()).ok().and_then(|e| 10u128.checked_pow(e));
        let millis = if exponent >= 0 {
            scale.and_then(|scale| mantissa.checked_mul(scale))
        } else {
            Some(scale.map_or(1, |scale| mantissa.div_ceil(scale)))
        };
        millis
            .and_then(|millis| i64::try_from(millis).ok().map(Self::from_millis))
            .filter(|quantity| *quantity <= Self::LARGEST)
            .ok_or_else(|| ParseError::TooLarge(excerpt()))
    }
}

/// The powers of ten and of two that a suffix stands for.
fn suffix_powers(suffix: &str) -> Option<(i64, u32)> {
    const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
    const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    if let Some(position) = DECIMAL.iter().position(|known| *known == suffix) {
        return Some((3 * position as i64 - 9, 0));
    }
    if let Some(position) = BINARY.iter().position(|known| *known == suffix) {
        return Some((0, 10 * (position as u32 + 1)));
    }
    Some((suffix.strip_prefix(['e', 'E'])?.parse().ok()?, 0))
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(Self::GIB, "Gi"), (Self::MIB, "Mi"), (Self::ONE, "")];
        let (count, suffix) = match units.iter().find(|(unit, _)| self >= unit && self.is_multiple_of(*unit)) {
            Some((unit, suffix)) => (self.millis() / unit.millis(), *suffix),
            None => (self.millis(), if self.millis() == 0 { "" } else { "m" }),
        };
        f.write_str(itoa::Buffer::new().format(count))?;
        f.write_str(suffix)
    }
}

impl fmt::Debug for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&(*self).min(Self::LARGEST))
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(QuantityVisitor)
    }
}

/// In custom resources a quantity may be a JSON number.
struct QuantityVisitor;

impl de::Visitor<'_> for QuantityVisitor {
    type Value = Quantity;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a quantity such as 250m, 2 or 512Mi")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Quantity, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Quantity, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Quantity, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Quantity, E> {
        self.visit_str(&number.to_string())
    }
}

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        // The short exponent keeps the API server's own CEL parser away from 1e4294967297.
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "maxLength": 32,
            "pattern": r"^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn millis(text: &str) -> i64 {
        text.parse::<Quantity>().unwrap().millis()
    }

    #[test]
    fn every_spelling_that_the_server_echoes_parses_to_its_value() {
        for (text, expected) in [
            ("1000m", 1000),
            ("+1", 1000),
            ("01", 1000),
            ("5.", 5000),
            (".5", 500),
            ("1E3", 1_000_000),
            ("12e-1", 1200),
            ("1k", 1_000_000),
            ("1.5Ki", 1_536_000),
            ("0.1Gi", 107_374_182_400),
            ("107374182400m", 107_374_182_400),
            ("1Pi", 1000 << 50),
            ("-0", 0),
            ("0e4294967297", 0),
        ] {
            assert_eq!(millis(text), expected, "{text}");
        }
    }

    #[test]
    fn fractions_of_a_thousandth_round_up() {
        assert_eq!(millis("1n"), 1);
        assert_eq!(millis("1001u"), 2);
        assert_eq!(millis("1e-4294967297"), 1);
        assert_eq!(millis("1.00000000000000000000000000001"), 1001);
    }

    #[test]
    fn huge_values_are_out_of_range_and_unbounded_as_ceilings() {
        for text in ["100E", "1E", "1e30", "1e4294967297", "8Ei", &"9".repeat(100_000)] {
            assert!(matches!(text.parse::<Quantity>(), Err(ParseError::TooLarge(_))));
            assert_eq!(Quantity::parse_ceiling(text), Ok(Quantity::UNBOUNDED));
        }
    }

    #[test]
    fn bad_text_is_refused_with_its_cause() {
        for text in ["", ".", "Mi", "1.2.3", "1 Gi", "1GB", "1e", "1e99999999999999999999", "１"] {
            assert_eq!(text.parse::<Quantity>(), Err(ParseError::Malformed(text.into())));
        }
        assert_eq!("-1".parse::<Quantity>(), Err(ParseError::Negative("-1".into())));
    }

    #[test]
    fn printing_keeps_the_value_in_its_shortest_whole_unit() {
        for (text, printed) in
            [("0.25", "250m"), ("2000m", "2"), ("1536Mi", "1536Mi"), ("2048Mi", "2Gi"), ("1M", "1000000"), ("0", "0")]
        {
            assert_eq!(text.parse::<Quantity>().unwrap().to_string(), printed);
        }
    }

    #[test]
    fn json_numbers_are_quantities() {
        let read = |json| serde_json::from_str::<Quantity>(json).map(Quantity::millis).ok();
        assert_eq!([read("2"), read("0.1"), read("-1"), read("1e300")], [Some(2000), Some(100), None, None]);
    }

    #[test]
    fn arithmetic_saturates() {
        assert_eq!(Quantity::LARGEST.times(100), Quantity::UNBOUNDED);
        assert_eq!(Quantity::UNBOUNDED + Quantity::ONE, Quantity::UNBOUNDED);
        assert_eq!(Quantity::ONE - Quantity::MIB, Quantity::ZERO);
    }
}
