//! The syntax of flag values, as Go's `strconv`, `time` and Kubernetes' flag types read them.

use jiff::SignedDuration;

pub type Parsed<T> = Result<T, &'static str>;

const OUT_OF_RANGE: &str = "out of range";

pub fn boolean(text: &str) -> Parsed<bool> {
    match text {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Ok(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Ok(false),
        _ => Err("expected true or false"),
    }
}

/// An integer literal of Go: `16`, `0x10`, `0o20`, `020`, `0b1_0000`.
pub fn unsigned(text: &str) -> Parsed<u64> {
    const EXPECTED: &str = "expected a whole number";
    let text = without_underscores(text).ok_or(EXPECTED)?;
    let (radix, digits) = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8)]
        .into_iter()
        .find_map(|(prefix, radix)| Some((radix, text.strip_prefix(prefix).filter(|digits| !digits.is_empty())?)))
        .unwrap_or((10, &text));
    if digits.is_empty() || !digits.chars().all(|digit| digit.is_digit(radix)) {
        return Err(EXPECTED);
    }
    u64::from_str_radix(digits, radix).map_err(|_| OUT_OF_RANGE)
}

pub fn signed(text: &str) -> Parsed<i64> {
    let (sign, digits) = split_sign(text);
    i64::try_from(i128::from(sign) * i128::from(unsigned(digits)?)).map_err(|_| OUT_OF_RANGE)
}

pub fn float(text: &str) -> Parsed<f64> {
    const EXPECTED: &str = "expected a number";
    let (sign, magnitude) = split_sign(text);
    let magnitude = without_underscores(magnitude).filter(|rest| !rest.starts_with(['+', '-'])).ok_or(EXPECTED)?;
    let value = magnitude.strip_prefix("0x").map_or_else(|| magnitude.parse().ok(), hexadecimal_float);
    Ok(f64::from(sign) * value.ok_or(EXPECTED)?)
}

fn hexadecimal_float(text: &str) -> Option<f64> {
    let (mantissa, exponent) = text.split_once('p')?;
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = unsigned(&format!("0x{whole}{fraction}")).ok()?;
    Some(digits as f64 * (f64::from(exponent.parse::<i32>().ok()?) - 4.0 * fraction.len() as f64).exp2())
}

/// Lowers a number's case and drops its underscores, each of which must lie between a digit or prefix and a digit.
fn without_underscores(text: &str) -> Option<String> {
    let text = text.to_ascii_lowercase();
    let radix = if text.starts_with("0x") { 16 } else { 10 };
    let is_digit = |c: char| c.is_digit(radix);
    let well_placed = text.match_indices('_').all(|(at, _)| {
        let (before, after) = (&text[..at], &text[at + 1..]);
        (before.ends_with(is_digit) || matches!(before, "0x" | "0o" | "0b")) && after.starts_with(is_digit)
    });
    well_placed.then(|| text.replace('_', ""))
}

fn split_sign(text: &str) -> (i8, &str) {
    text.strip_prefix('-').map_or((1, text.strip_prefix('+').unwrap_or(text)), |rest| (-1, rest))
}

/// A duration of Go: a sign, then numbers with units in any order, within ±292 years.
pub fn duration(text: &str) -> Parsed<SignedDuration> {
    const EXPECTED: &str = "expected a duration with a unit, such as 15s, 1m30s or 500ms";
    let (sign, mut rest) = split_sign(text);
    if rest == "0" {
        return Ok(SignedDuration::ZERO);
    }
    let in_number = |c: char| c.is_ascii_digit() || c == '.';
    let mut nanos = 0_i128;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !in_number(c)).ok_or(EXPECTED)?);
        let (unit, tail) = tail.split_at(tail.find(in_number).unwrap_or(tail.len()));
        let term = nanos_of(unit).and_then(|unit| scale(number, unit)).ok_or(EXPECTED)?;
        nanos = nanos.saturating_add(term);
        rest = tail;
        if rest.is_empty() {
            return i64::try_from(i128::from(sign) * nanos).map(SignedDuration::from_nanos).map_err(|_| OUT_OF_RANGE);
        }
    }
}

fn nanos_of(unit: &str) -> Option<i128> {
    Some(match unit {
        "ns" => 1,
        "us" | "\u{b5}s" | "\u{3bc}s" => 1_000,
        "ms" => 1_000_000,
        "s" => 1_000_000_000,
        "m" => 60_000_000_000,
        "h" => 3_600_000_000_000,
        _ => return None,
    })
}

/// A decimal number times `unit`, rounded down and saturating.
fn scale(number: &str, unit: i128) -> Option<i128> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if fraction.contains('.') || (whole.is_empty() && fraction.is_empty()) {
        return None;
    }
    let digit = |byte: u8| i128::from(byte - b'0');
    let whole = whole.bytes().fold(0_i128, |sum, byte| sum.saturating_mul(10).saturating_add(digit(byte)));
    let fraction = fraction.bytes().rfold(0, |sum, byte| (sum + digit(byte) * unit) / 10);
    Some(whole.saturating_mul(unit).saturating_add(fraction))
}

/// A log level: unlike other integers, only decimal and unsigned.
pub fn verbosity(text: &str) -> Parsed<u32> {
    text.parse().ok().filter(|_| !text.starts_with('+')).ok_or("expected a level of 0 or more")
}

/// The pairs of one occurrence of a flag that accumulates.
#[derive(Clone, Debug)]
pub struct Pairs<T>(pub Vec<(String, T)>);

pub fn gates(text: &str) -> Parsed<Pairs<bool>> {
    let gate = |item: &str| {
        let (name, value) = item.split_once('=').ok_or("expected Name=true or Name=false, separated by commas")?;
        Ok((name.trim().to_owned(), boolean(value.trim())?))
    };
    text.split(',').filter(|item| !item.is_empty()).map(gate).collect::<Parsed<_>>().map(Pairs)
}

pub fn labels(text: &str) -> Parsed<Pairs<String>> {
    let label = |item: &str| match item.split_once(':') {
        Some((key, value)) if !value.contains(':') => Ok((key.to_owned(), value.to_owned())),
        _ => Err("expected key:value, separated by commas"),
    };
    text.split(',').map(label).collect::<Parsed<_>>().map(Pairs)
}

#[cfg(test)]
mod tests;
