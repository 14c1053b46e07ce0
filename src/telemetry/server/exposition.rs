//! The text of the metrics as Go's Prometheus client sends it.

use std::io::{self, Write};

use flate2::{Compression, write::GzEncoder};
use http::{HeaderMap, header::ACCEPT_ENCODING};

/// Spells each bucket's bound as Go does. A label is text, so another spelling would be another series.
pub fn with_go_bounds(text: &str) -> String {
    let respell = |line: &str| {
        let (before, rest) = line.rsplit_once("le=\"").filter(|(before, _)| before.ends_with([',', '{']))?;
        let (bound, after) = rest.split_once('"')?;
        // Go uses an exponent outside this range only, and gives it a sign and at least two digits.
        let bound = bound.parse::<f64>().ok().filter(|bound| !(1e-4..1e6).contains(bound) && bound.is_normal())?;
        let scientific = format!("{bound:e}");
        let (digits, exponent) = scientific.split_once('e')?;
        Some(format!("{before}le=\"{digits}e{:+03}\"{after}", exponent.parse::<i32>().ok()?))
    };
    text.split_inclusive('\n').map(|line| respell(line).unwrap_or_else(|| line.to_owned())).collect()
}

pub fn accepts_gzip(headers: &HeaderMap) -> bool {
    let lists = headers.get_all(ACCEPT_ENCODING).iter().filter_map(|list| list.to_str().ok());
    lists.flat_map(|list| list.split(',')).any(|item| {
        let (coding, weight) = item.split_once(';').unwrap_or((item, ""));
        let refused = weight.trim().strip_prefix("q=").is_some_and(|weight| weight.parse() == Ok(0.0));
        coding.trim().eq_ignore_ascii_case("gzip") && !refused
    })
}

pub fn gzip(text: &str) -> io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes())?;
    encoder.finish()
}
