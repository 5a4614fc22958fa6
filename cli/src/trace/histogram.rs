//! Percentiles in bounded memory.

use std::collections::BTreeMap;

/// Values keep this many leading bits, so a percentile is less than 1% below the true one.
const PRECISION: u32 = 8;

/// How often each rounded value was seen.
#[derive(Default)]
pub struct Histogram {
    counts: BTreeMap<u64, u64>,
    total: u64,
    max: Option<u64>,
}

impl Histogram {
    /// Counts a value.
    pub fn add(&mut self, value: u64) {
        let dropped = (u64::BITS - value.leading_zeros()).saturating_sub(PRECISION);
        *self.counts.entry(value >> dropped << dropped).or_default() += 1;
        self.total += 1;
        self.max = self.max.max(Some(value));
    }

    /// The smallest value that `percent` of all are no greater than.
    pub fn percentile(&self, percent: u64) -> Option<u64> {
        let (rank, mut seen) = ((self.total * percent).div_ceil(100), 0);
        self.counts.iter().find_map(|(&value, count)| {
            seen += count;
            (seen >= rank).then_some(value)
        })
    }

    /// The greatest value, exactly.
    pub fn max(&self) -> Option<u64> {
        self.max
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_within_one_percent() {
        let mut histogram = Histogram::default();
        assert_eq!(histogram.percentile(50), None);
        (1..=100_000).for_each(|value| histogram.add(value));
        for percent in [1, 50, 90, 99] {
            let found = histogram.percentile(percent).unwrap();
            assert!((percent * 990..=percent * 1000).contains(&found), "p{percent} is {found}");
        }
        assert_eq!(histogram.max(), Some(100_000));
    }
}
