//! Spaces out the queries to one store, and holds all of them back for as long as the store asks.

use std::time::Duration;

use http::StatusCode;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::exchange::Answer;
use super::history::Error;

const MOST_RETRIES: u32 = 3;
/// A query fails rather than wait longer, so that a command ends and a condition says why.
const LONGEST_WAIT: Duration = Duration::from_secs(65);
/// A store that asks for more is tried again after this.
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

pub struct Turns {
    store: &'static str,
    /// The flag that sets the rate.
    flag: &'static str,
    gap: Duration,
    next_turn: Mutex<Instant>,
    paused_until: Mutex<Instant>,
}

impl Turns {
    pub fn new(store: &'static str, flag: &'static str, per_second: u32) -> Self {
        let (gap, now) = (Duration::from_secs(1) / per_second, Instant::now());
        Self { store, flag, gap, next_turn: Mutex::new(now), paused_until: Mutex::new(now) }
    }

    pub fn pause(&self, seconds: u64) {
        let mut paused_until = self.paused_until.lock();
        *paused_until = (Instant::now() + Duration::from_secs(seconds).min(LONGEST_PAUSE)).max(*paused_until);
    }

    /// Makes a query in its turn, and again if it meets the store's rate limit.
    pub async fn take<F>(&self, query: impl Fn() -> F) -> Result<Answer, Error>
    where
        F: Future<Output = Result<Answer, Error>>,
    {
        for retries in 0..=MOST_RETRIES {
            self.wait().await?;
            let answer = query().await?;
            if answer.status != StatusCode::TOO_MANY_REQUESTS {
                return Ok(answer);
            }
            // The second header is Datadog's.
            let asked = ["retry-after", "x-ratelimit-reset"].into_iter().find_map(|name| answer.number_in_header(name));
            self.pause(asked.unwrap_or(1 << retries));
        }
        Err(Error::Failed(format!(
            "{} answered 429 Too Many Requests: its rate limit is reached; lower {}, or have the limit raised",
            self.store, self.flag
        )))
    }

    async fn wait(&self) -> Result<(), Error> {
        let paused_until = *self.paused_until.lock();
        let pause = paused_until - Instant::now();
        if pause > LONGEST_WAIT {
            let minutes = pause.as_secs().div_ceil(60);
            return Err(Error::Failed(format!("{}'s rate limit allows no more queries for {minutes} min", self.store)));
        }
        let turn = {
            let mut next_turn = self.next_turn.lock();
            let turn = Instant::now().max(*next_turn).max(paused_until);
            *next_turn = turn + self.gap;
            turn
        };
        tokio::time::sleep_until(turn).await;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second at which each query was sent, and the outcome, if the first `refusals` ask for this pause.
    async fn run(refusals: usize, pause: Option<&'static str>) -> (Vec<u64>, Result<(), String>) {
        let (turns, start, sent) = (Turns::new("Store", "--rate", 10), Instant::now(), Mutex::new(Vec::new()));
        let query = || async {
            sent.lock().push(start.elapsed().as_secs());
            let mut answer = Answer::default();
            if sent.lock().len() <= refusals {
                answer.status = StatusCode::TOO_MANY_REQUESTS;
                answer.headers.extend(pause.map(|pause| (http::header::RETRY_AFTER, pause.parse().unwrap())));
            }
            Ok(answer)
        };
        let outcome = turns.take(query).await.map(drop).map_err(|error| error.to_string());
        (sent.into_inner(), outcome)
    }

    #[tokio::test(start_paused = true)]
    async fn a_short_pause_is_waited_out_and_a_long_or_endless_one_is_an_error() {
        assert_eq!(run(2, Some("20")).await, (vec![0, 20, 40], Ok(())));
        let (sent, outcome) = run(9, None).await;
        assert!(sent == [0, 1, 3, 7] && outcome.unwrap_err().contains("lower --rate"));
        let (sent, outcome) = run(1, Some("18446744073709551615")).await;
        assert!(sent == [0] && outcome.unwrap_err().contains("for 60 min"));
    }
}
