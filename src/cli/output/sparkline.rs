//! Draws a series of amounts as one line of bars, for the usage in `explain` and the days in `savings`.

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const WIDEST: usize = 42;

/// The scale starts at zero. A bar that stands for several amounts shows the largest, so that no peak is lost.
pub fn sparkline(amounts: &[f64]) -> String {
    let largest = |amounts: &[f64]| amounts.iter().copied().fold(0.0, f64::max);
    let top = largest(amounts).max(f64::MIN_POSITIVE);
    let bar = |amounts: &[f64]| BARS[((largest(amounts) / top * 7.0).round() as usize).min(7)];
    amounts.chunks(amounts.len().div_ceil(WIDEST).max(1)).map(bar).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_series_is_squeezed_and_keeps_its_peak() {
        assert_eq!(sparkline(&[0.0, 3.0, 7.0, -1.0, f64::NAN]), "▁▄█▁▁");
        assert_eq!((sparkline(&[]), sparkline(&[0.0])), (String::new(), "▁".into()));
        let mut long = vec![0.0; 336];
        long[100] = 1.0;
        let line = sparkline(&long);
        assert_eq!((line.chars().count(), line.matches('█').count()), (WIDEST, 1));
    }
}
