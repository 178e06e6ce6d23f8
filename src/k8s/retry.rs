//! When to repeat a call that the API server has turned away because it is overloaded or restarting.

use std::time::Duration;

use http::{HeaderMap, StatusCode, header};

use crate::clock;

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const MOST_RETRIES: u32 = 10;
/// With no `Retry-After`, a 503 is often an extension API that stays down.
const MOST_RETRIES_UNASKED: u32 = 4;
const LONGEST_WAIT: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Retries {
    made: u32,
    waited: Duration,
}

impl Retries {
    /// How long to wait before the next try. `None` if this answer is final.
    pub fn pause_after(&mut self, status: StatusCode, headers: &HeaderMap) -> Option<Duration> {
        let seconds =
            headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.trim().parse::<u32>().ok());
        self.pause(status, seconds)
    }

    /// The same, given the `seconds` that the server has asked for.
    pub fn pause(&mut self, status: StatusCode, seconds: Option<u32>) -> Option<Duration> {
        let is_turned_away = matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE);
        let pause = match seconds {
            Some(seconds) if (is_turned_away || status.is_server_error()) && self.made < MOST_RETRIES => {
                Duration::from_secs(seconds.into()) + clock::jittered(FIRST_PAUSE)
            }
            None if is_turned_away && self.made < MOST_RETRIES_UNASKED => {
                clock::jittered(FIRST_PAUSE * (1 << self.made))
            }
            _ => return None,
        };
        self.made += 1;
        self.waited += pause;
        (self.waited <= LONGEST_WAIT).then_some(pause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pauses(code: u16, retry_after: Option<&str>) -> Vec<Duration> {
        let headers: HeaderMap =
            retry_after.map(|value| (header::RETRY_AFTER, value.parse().unwrap())).into_iter().collect();
        let mut retries = Retries::default();
        std::iter::from_fn(|| retries.pause_after(code.try_into().unwrap(), &headers)).collect()
    }

    #[test]
    fn it_waits_as_long_as_it_is_told_or_else_ever_longer_and_then_gives_up() {
        let told = pauses(429, Some("2"));
        assert!(told.len() == 10 && told.iter().all(|pause| pause.as_secs() == 2), "{told:?}");
        assert_eq!(pauses(500, Some("25")).len(), 2);
        for retry_after in [None, Some("soon")] {
            let pauses = pauses(503, retry_after);
            assert!(pauses.len() == 4 && pauses.is_sorted() && pauses[0] >= FIRST_PAUSE / 2, "{pauses:?}");
        }
        for (code, retry_after) in [(429, Some("3600")), (500, None), (403, Some("1")), (200, Some("1"))] {
            assert!(pauses(code, retry_after).is_empty(), "{code}");
        }
    }
}
