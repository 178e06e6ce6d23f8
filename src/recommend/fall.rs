//! Notices that usage has clearly fallen, as after a release that needs less. Older history is then left out, and not deleted,
//! so it counts again if usage comes back.

/// Of the quietest earlier day, so that a weekend is no fall.
const CLEARLY_LOWER: f64 = 0.6;
/// A whole day and today.
const LEAST_DAYS_SINCE: usize = 2;
/// With fewer, the earlier days may hold no weekend.
const LEAST_DAYS_KNOWN: usize = 9;

/// How many of the latest `highs` are from after the fall. There is one for each day, and the last is today's. They are held
/// against the `usual` amounts of the earlier days.
pub fn days_since(highs: &[f64], usual: &[f64]) -> Option<usize> {
    if highs.len() < LEAST_DAYS_KNOWN {
        return None;
    }
    let has_fallen = |days: &usize| {
        let (before, since) = (highs.len() - days, &highs[highs.len() - days..]);
        // The day of the fall itself has some of both.
        let earlier = &usual[..(before - 1).max(1)];
        let quietest = earlier.iter().copied().fold(f64::INFINITY, f64::min);
        since.iter().all(|high| *high < CLEARLY_LOWER * quietest)
    };
    let latest = (LEAST_DAYS_SINCE..highs.len()).find(has_fallen)?;
    (latest..highs.len()).take_while(has_fallen).last()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fall_takes_a_whole_day_and_is_no_weekend() {
        let week = [9.0, 9.0, 3.0, 3.0, 9.0, 9.0, 9.0, 9.0];
        for (later, expected) in [
            (&[3.0, 3.0][..], None),
            (&[1.0], None),
            (&[1.0, 1.0], Some(2)),
            (&[2.0, 1.0, 1.0], Some(2)),
            (&[1.0, 1.0, 1.0, 1.0], Some(4)),
            (&[1.0, 1.0, 9.0], None),
        ] {
            let highs = [&week, later].concat();
            assert_eq!(days_since(&highs, &highs), expected, "{later:?}");
        }
        let first_week = [9.0, 9.0, 9.0, 9.0, 9.0, 3.0, 3.0];
        assert_eq!(days_since(&first_week, &first_week), None);
    }
}
