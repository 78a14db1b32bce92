//! Sizes as Slurm spells them and as people read them.

use std::{fmt, str::FromStr};

use super::Text;

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;
pub const TIB: u64 = 1 << 40;

/// A number of bytes. It parses from `4G`, `4000M`, `4gb` or a bare number of MiB, and prints as
/// `189 MiB` or `1.5 GiB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let refuse = || {
            let text = Text::from(text).cut(40);
            format!(
                "\"{text}\" is not a size: write a whole number with K, M, G or T, such as 4G or 4000M"
            )
        };
        let (number, unit) =
            text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
        let unit = match &*unit.to_ascii_lowercase() {
            "k" | "kb" | "kib" => KIB,
            "" | "m" | "mb" | "mib" => MIB,
            "g" | "gb" | "gib" => GIB,
            "t" | "tb" | "tib" => TIB,
            _ => return Err(refuse()),
        };
        number
            .parse()
            .ok()
            .and_then(|number: u64| number.checked_mul(unit))
            .map(Self)
            .ok_or_else(refuse)
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let bytes = self.0 as f64;
        let text = match self.0 {
            0 => "0".into(),
            1..KIB => format!("{bytes} B"),
            KIB..MIB => format!("{:.0} KiB", bytes / KIB as f64),
            MIB..GIB => format!("{:.0} MiB", bytes / MIB as f64),
            GIB..TIB => format!("{} GiB", (bytes / GIB as f64 * 10.0).round() / 10.0),
            TIB.. => format!("{} TiB", (bytes / TIB as f64 * 100.0).round() / 100.0),
        };
        f.pad(&text)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::seeded;

    #[test]
    fn sizes_are_spelled_as_slurm_spells_them() {
        for (text, bytes) in [
            ("4G", 4 * GIB),
            ("4gb", 4 * GIB),
            ("4000M", 4000 * MIB),
            ("300", 300 * MIB),
            ("512k", 512 * KIB),
        ] {
            assert_eq!(text.parse(), Ok(Size(bytes)), "{text}");
        }
        for text in ["", "G", "-1", "1.5G", "4 G", "4X", "99999999999T"] {
            assert!(text.parse::<Size>().unwrap_err().contains("is not a size"), "{text}");
        }
    }

    #[test]
    fn sizes_print_in_the_unit_that_suits_them() {
        let printed = [0, 12, 300 * KIB, 189 * MIB, 1536 * MIB, 110 * GIB, 2 * TIB]
            .map(|bytes| Size(bytes).to_string());
        assert_eq!(printed, ["0", "12 B", "300 KiB", "189 MiB", "1.5 GiB", "110 GiB", "2 TiB"]);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_size_is_exact_or_refused_and_never_wraps(number: u64, shift in 0..64_u32, unit in 0..4_usize) {
            let (number, (letter, bytes)) = (number >> shift, [("K", KIB), ("m", MIB), ("GB", GIB), ("TiB", TIB)][unit]);
            let size = format!("{number}{letter}").parse::<Size>().ok();
            prop_assert_eq!(size, number.checked_mul(bytes).map(Size));
        }

        #[test]
        fn the_refusal_of_any_text_is_short(text in "[^0-9].{0,500}") {
            prop_assert!(text.parse::<Size>().unwrap_err().len() < 300);
        }
    }
}
