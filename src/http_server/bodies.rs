//! Reads request bodies within limits on the size of one, the time that it takes, and the bytes of all together.

use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::http::StatusCode;
use http_body_util::BodyExt;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

/// An object can be 3 MiB, and JSON escaping can make its admission request six times that.
const LARGEST_BODY: usize = 20 << 20;
/// A body up to this size never competes for room. The limit on connections bounds these.
pub const SMALL_BODY: usize = 64 << 10;
const MOST_BYTES_IN_FLIGHT: usize = 64 << 20;
/// The API server gives up on an admission request after two seconds.
const BODY_DEADLINE: Duration = Duration::from_secs(5);

pub struct Bodies(Semaphore);

/// Its room is given back when it is dropped.
pub struct Received<'a> {
    pub bytes: Bytes,
    _room: Option<SemaphorePermit<'a>>,
}

pub type Refusal = (StatusCode, String);

impl Default for Bodies {
    fn default() -> Self {
        Self(Semaphore::new(MOST_BYTES_IN_FLIGHT))
    }
}

impl Bodies {
    pub async fn read(&self, body: Body) -> Result<Received<'_>, Refusal> {
        let late = |_| (StatusCode::REQUEST_TIMEOUT, format!("the body took more than {} s", BODY_DEADLINE.as_secs()));
        timeout(BODY_DEADLINE, self.gather(body)).await.map_err(late)?
    }

    /// Room is taken as bytes arrive, so a length that is only claimed holds none.
    async fn gather(&self, mut body: Body) -> Result<Received<'_>, Refusal> {
        let too_large = || (StatusCode::PAYLOAD_TOO_LARGE, format!("the body is above {} MiB", LARGEST_BODY >> 20));
        let length = body.size_hint().exact().map(|length| usize::try_from(length).unwrap_or(usize::MAX));
        if length > Some(LARGEST_BODY) {
            return Err(too_large());
        }
        let (mut bytes, mut room) = (Vec::new(), None::<SemaphorePermit<'_>>);
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|error| (StatusCode::BAD_REQUEST, format!("the body was cut short: {error}")))?;
            let data = frame.into_data().unwrap_or_default();
            if length == Some(data.len()) && bytes.is_empty() {
                return Ok(Received { bytes: data, _room: None });
            }
            let needed = bytes.len() + data.len();
            if needed > LARGEST_BODY {
                return Err(too_large());
            }
            if needed > bytes.capacity() {
                let capacity = needed.next_power_of_two().min(length.unwrap_or(LARGEST_BODY)).max(needed);
                if capacity > SMALL_BODY {
                    self.take_room(&mut room, capacity)?;
                }
                bytes.reserve_exact(capacity - bytes.len());
            }
            bytes.extend_from_slice(&data);
        }
        Ok(Received { bytes: bytes.into(), _room: room })
    }

    fn take_room<'a>(&'a self, room: &mut Option<SemaphorePermit<'a>>, total: usize) -> Result<(), Refusal> {
        let missing = total - room.as_ref().map_or(0, SemaphorePermit::num_permits);
        let more = u32::try_from(missing).ok().and_then(|missing| self.0.try_acquire_many(missing).ok());
        let more = more.ok_or_else(|| {
            let cause = format!("more than {} MiB of large bodies are in flight", MOST_BYTES_IN_FLIGHT >> 20);
            (StatusCode::SERVICE_UNAVAILABLE, cause)
        })?;
        match room {
            Some(room) => room.merge(more),
            None => *room = Some(more),
        }
        Ok(())
    }
}
