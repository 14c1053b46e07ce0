use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

const SECOND: i64 = 1_000_000_000;

#[test]
fn durations_mean_what_they_mean_to_go() {
    for (text, nanos) in [
        ("0", 0),
        ("-0", 0),
        ("+5s", 5 * SECOND),
        ("-1m30s", -90 * SECOND),
        ("1.5h", 5400 * SECOND),
        ("30s1m", 90 * SECOND),
        ("1h1h", 7200 * SECOND),
        (".5s", SECOND / 2),
        ("5.s", 5 * SECOND),
        ("1us1\u{b5}s1\u{3bc}s1ns", 3001),
        ("1.9ns", 1),
        ("0.3333333333333333333333333333333333333333333334h", 1200 * SECOND),
        ("2562047h47m16.854775807s", i64::MAX),
        ("-2562047h47m16.854775808s", i64::MIN),
    ] {
        assert_eq!(duration(text), Ok(SignedDuration::from_nanos(nanos)), "{text}");
    }
    for text in ["", "15", "0.0", "-", "s", ".s", "1d", "1S", "1e3s", "1m30", "1m 30s", "1m-30s", "1.2.3s", "--1s"] {
        assert!(duration(text).is_err_and(|error| error.contains("unit")), "{text}");
    }
    for text in ["2562047h47m16.854775808s", &format!("{0}h{0}h", "9".repeat(60))] {
        assert_eq!(duration(text), Err(OUT_OF_RANGE), "{text}");
    }
}

#[test]
fn integers_are_gos_literals() {
    for (text, value) in [("00", 0), ("017", 15), ("0_7", 7), ("1_0", 10), ("0X_1F", 31), ("+5", 5), ("-0x1", -1)] {
        assert_eq!(signed(text), Ok(value), "{text}");
    }
    for text in ["", "08", "0x", "0b2", "_1", "1_", "1__0", "0_x1", "+-1", "0x+1", "1.0", " 1", "9223372036854775808"] {
        assert!(signed(text).is_err(), "{text}");
    }
    assert!(unsigned("+5").is_err() && unsigned("-1").is_err());
    assert_eq!(verbosity("010"), Ok(10));
    assert!(["+1", "-1", "0x1", ""].iter().all(|text| verbosity(text).is_err()));
}

#[test]
fn floats_are_gos_literals() {
    for (text, value) in
        [("20.5", 20.5), (".5", 0.5), ("-1", -1.0), ("1E3", 1e3), ("1_0.5", 10.5), ("0x1p4", 16.0), ("0x.8p1", 1.0)]
    {
        assert_eq!(float(text), Ok(value), "{text}");
    }
    assert!(["", "0x10", "--1", "1,5", "1_.5", "5qps"].iter().all(|text| float(text).is_err()));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_duration_is_the_sum_of_its_terms(
        terms in prop::collection::vec((0..100_000_i64, 0..1000_i64, 0..5_usize), 1..6),
        negative: bool,
    ) {
        let units = [("us", 1_000), ("ms", 1_000_000), ("s", SECOND), ("m", 60 * SECOND), ("h", 3600 * SECOND)];
        let (mut text, mut nanos) = (String::from(if negative { "-" } else { "" }), 0);
        for (whole, thousandths, unit) in terms {
            let (name, length) = units[unit];
            text += &format!("{whole}.{thousandths:03}{name}");
            nanos += whole * length + thousandths * (length / 1000);
        }
        prop_assert_eq!(duration(&text), Ok(SignedDuration::from_nanos(if negative { -nanos } else { nanos })));
    }

    #[test]
    fn a_number_without_a_unit_is_no_duration(text in "([0-9]{1,3}[smh])?[1-9][0-9]{0,5}(\\.[0-9]{0,3})?") {
        prop_assert!(duration(&text).is_err());
    }

    #[test]
    fn an_integer_reads_back_in_every_base(value: i64) {
        let (sign, n) = (if value < 0 { "-" } else { "+" }, value.unsigned_abs());
        for digits in [format!("{n}"), format!("{n:#x}"), format!("0X_{n:X}"), format!("{n:#o}"), format!("0{n:o}"), format!("{n:#b}")] {
            prop_assert_eq!(signed(&format!("{sign}{digits}")), Ok(value));
        }
    }
}
